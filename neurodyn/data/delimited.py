"""Delimited text as rows of cells: the delimiter, the header and the spelling of numbers."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from neurodyn_exporters.errors import InputError

HEAD_LINES = 200
DELIMITERS = "\t;,| "
LABEL_NAMES = ("label", "labels", "class", "target", "y")
MISSING = frozenset({"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet:
    """A table in a text file, understood from its first lines.

    Attributes:
        names: The header's cells, if there is a header.
        head: The first rows of data.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = list(islice(self._lines(), HEAD_LINES))
        self._delimiter = _delimiter(lines)
        rows = list(islice(self._split(self._lines()), HEAD_LINES))
        if not rows:
            raise InputError(f"{path} holds no rows")
        self.width = _usual(_filled_width(row.cells) for row in rows)
        rows = _without_titles(rows, self.width)
        self._decimal_comma = any(
            DECIMAL_COMMA.fullmatch(cell) and not THOUSANDS_COMMA.fullmatch(cell)
            for row in rows
            for cell in row.cells
            if "," in cell
        )
        self.names = self._header(rows[0])
        self.head = [self._fitted(row) for row in rows[self.names is not None :] if not _is_comment(row)]
        if not self.head:
            raise InputError(f"{path} has a header but no rows of data")

    def rows(self) -> Iterator[Row]:
        """Every row of data, `width` cells wide, without empty rows, comments or repeats of the header."""
        for row in self._split(self._lines()):
            if (
                row.line >= self.head[0].line
                and not _is_comment(row)
                and row.cells[: self.width] != self.names
            ):
                yield self._fitted(row)

    def number(self, cell: str) -> float | None:
        """The cell's value, or None if it is not a number in this file's spelling."""
        if self._decimal_comma:
            if "." in cell:
                return None
            cell = cell.replace(",", ".")
        try:
            return float(cell.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return {"true": 1.0, "false": 0.0}.get(cell.lower())

    def numbers(self, cells: list[str]) -> list[float | None]:
        if not self._decimal_comma:
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        return list(map(self.number, cells))

    def is_text(self, column: int) -> bool:
        cells = [row.cells[column] for row in self.head if row.cells[column].lower() not in MISSING]
        return 2 * sum(self.number(cell) is None for cell in cells) > len(cells)

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names and self.names[column] else f"column {column}"

    def _is_header(self, cells: list[str]) -> bool:
        """Mostly words, or a label's name among numbers, or the numbers from 0 that pandas writes."""
        present = [cell for cell in cells if cell.lower() not in MISSING]
        numbers = [cell for cell in present if self.number(cell) is not None]
        words = [cell for cell in present if self.number(cell) is None]
        numbered = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
        named = any(word.lower() in LABEL_NAMES for word in words if len(word) > 1)
        return (
            numbered
            or named
            or len(words) > max(len(numbers), 1)
            or (len(words) == 1 and not numbers and len(cells) <= 2)
        )

    def _header(self, row: Row) -> list[str] | None:
        first = [row.cells[0].lstrip("# "), *row.cells[1:]]
        if not self._is_header(first):
            return None
        self.width = max(self.width, _filled_width(first))
        if _filled_width(first) < self.width:
            raise InputError(
                f"{self.path}, line {row.line}: the header names {_filled_width(first)} columns but the "
                f"rows have {self.width}; name every column, and keep the delimiter out of numbers"
            )
        return first[: self.width]

    def _fitted(self, row: Row) -> Row:
        if len(row.cells) == self.width:
            return row
        if len(row.cells) < self.width or any(row.cells[self.width :]):
            raise InputError(
                f"{self.path}, line {row.line}: {len(row.cells)} cell(s) where the table has {self.width} "
                f"columns, starting {row.cells[0][:30]!r}; complete the row or remove it"
            )
        return Row(row.line, row.cells[: self.width])

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}; check its quotes") from None

    def _lines(self) -> Iterator[str]:
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig") as file:
                for line in file:
                    if "\0" in line:
                        raise UnicodeError
                    yield line
        except UnicodeError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as 'CSV UTF-8', or as .npz") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {getattr(error, 'strerror', '') or error}") from None


def _delimiter(lines: list[str]) -> str:
    """The first candidate that most lines hold. Commas come late, since they can be decimal marks."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip("\n ") for line in lines if not line.startswith("#")]
    bare = [line for line in bare if line]
    return next((mark for mark in DELIMITERS if 2 * sum(mark in line for line in bare) > len(bare)), ",")


def _usual(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _filled_width(cells: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i]), 0)


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("# ") or (row.cells[0].startswith("#") and not any(row.cells[1:]))


def _without_titles(rows: list[Row], width: int) -> list[Row]:
    """Drop the lines above the table: any short ones above a header, or else comments and lone phrases."""
    filled = [[cell for cell in row.cells if cell] for row in rows]
    full = next(
        (i for i, row in enumerate(rows) if len(filled[i]) > 1 and _filled_width(row.cells) == width), 0
    )
    if all(any(map(str.isalpha, cell.replace("e", ""))) for cell in filled[full]):
        return rows[full:]
    is_title = [
        len(cells) != width if cells[0].startswith("#") else len(cells) == 1 < width and cells[0][0].isalpha()
        for cells in filled
    ]
    return rows[is_title.index(False) if False in is_title else 0 :]
