"""Tables of text, made once and shown in the terminal or in a page."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


class Table(NamedTuple):
    """The first column is a name, and so are the `text` last ones. The others are figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text: int = 0

    def is_text(self, column: int) -> bool:
        return column == 0 or column >= len(self.header) - self.text

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(len(line[column]) for line in lines) for column in range(len(self.header))]
        aligns = [str.ljust if self.is_text(column) else str.rjust for column in range(len(widths))]
        cells = (zip(aligns, line, widths, strict=True) for line in lines)
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in cells
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quantity(value: float, unit: str) -> str:
    """Three figures under an SI prefix, such as 12.3 uJ."""
    power = min(max(math.floor(math.log10(value) / 3), -4), 3) if value > 0 else 0
    return f"{value / 1000**power:.3g} {('p', 'n', 'u', 'm', '', 'k', 'M', 'G')[power + 4]}{unit}"


def jsonable(value: Any) -> Any:
    """Replace infinities and NaN, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
