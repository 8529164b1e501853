"""Features and labels from the columns of a table."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodyn.data.delimited import LABEL_NAMES, MISSING, Row, Sheet
from neurodyn.data.stored import StoredArray, spool
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

INDEX_NAMES = ("", "unnamed: 0", "id", "index", "#")
FEW_CLASSES = 20
FLOAT32_MAX = float(np.finfo(np.float32).max)

Label = str | int | None


@dataclass(frozen=True)
class Columns:
    """Where a table's features and label are. Positions leave out a leading column of row numbers."""

    feature_count: int
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    label_position: int | None = None


def read_table(
    path: Path, label: Label = None, like: Columns | None = None
) -> tuple[Array | StoredArray, Array | None, Columns]:
    """The features, the labels as text, and their columns. With `like`, find the same features again."""
    sheet = Sheet(path)
    features, target = _choose_columns(sheet, label, like)
    if not features:
        raise InputError(f"{path} has no feature columns; separate them with commas, semicolons or tabs")
    labels: list[str] = []

    def packed_rows() -> Iterator[bytes]:
        for row in sheet.rows():
            yield _values(sheet, row, features).tobytes()
            if target is not None:
                labels.append(_label(sheet, row, target))

    file, size = spool(packed_rows())
    x = StoredArray(file, (size // (4 * len(features)), len(features)), np.dtype(np.float32))
    return x.loaded_if_small(), None if target is None else np.array(labels), _record(sheet, features, target)


def class_name(value: object) -> str:
    """One spelling for each class: 1, 1.0 and "1.0" are all "1"."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    try:
        return text if text.lstrip("-").isdigit() or not float(text).is_integer() else str(int(float(text)))
    except ValueError:
        return text.lower() if text.lower() in ("true", "false") else text


def _choose_columns(sheet: Sheet, label: Label, like: Columns | None) -> tuple[list[int], int | None]:
    target = None if label is None else _find(sheet, label)
    if like and like.feature_names and sheet.names:
        features = _by_name(sheet, like.feature_names)
        rest = sorted(set(_data_columns(sheet)) - set(features))
        return features, _label_among(sheet, rest, like) if target is None else target
    columns = _data_columns(sheet)
    target = _default_label(sheet, columns, like) if target is None else target
    features = [column for column in columns if column != target]
    if like and len(features) != like.feature_count:
        raise InputError(
            f"{sheet.path} has {len(features)} feature columns; it needs {like.feature_count} features, "
            "with or without a label"
        )
    return features, target


def _default_label(sheet: Sheet, columns: list[int], like: Columns | None) -> int | None:
    named = _named(sheet, columns, LABEL_NAMES[:-1])
    if like is None or named is not None:
        return _guess_label(sheet, columns)
    if len(columns) != like.feature_count + 1:
        return None
    return _guess_label(sheet, columns) if like.label_position is None else columns[like.label_position]


def _data_columns(sheet: Sheet) -> list[int]:
    """All but empty columns, and leading row numbers or ids, which would give sorted labels away."""
    first = 0
    while sheet.names and first < sheet.width - 1 and _key(sheet.names[first]) in INDEX_NAMES:
        first += 1
    filled = [column for column in range(first, sheet.width) if any(row.cells[column] for row in sheet.head)]
    return filled or [first]


def _key(name: str) -> str:
    return class_name(name).casefold()


def _find(sheet: Sheet, label: str | int) -> int:
    """A column by name, or else by position from 0 (negative from the end)."""
    is_name = isinstance(label, str) and _key(label) in map(_key, sheet.names or ())
    if not is_name and str(label).removeprefix("-").isdecimal() and -sheet.width <= int(label) < sheet.width:
        return int(label) % sheet.width
    return _by_name(sheet, [str(label)])[0]


def _by_name(sheet: Sheet, wanted: Iterable[str]) -> list[int]:
    """Names match exactly, or failing that in any case."""
    names, matches, found = sheet.names or [], defaultdict(list), []
    for column, name in enumerate(names):
        matches[_key(name)].append(column)
    for name in wanted:
        columns = [column for column in matches[_key(name)] if names[column] == name] or matches[_key(name)]
        if len(columns) > 1:
            raise InputError(f"{sheet.path} has {len(columns)} columns named {name!r}; rename all but one")
        if not columns:
            has = f"it has {listing(names)}" if names else f"give a position from 0 to {sheet.width - 1}"
            raise InputError(f"{sheet.path} has no column {name!r}; {has}")
        found += columns
    return found


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")


def _named(sheet: Sheet, columns: list[int], names: tuple[str, ...]) -> int | None:
    keys = {_key(sheet.names[column]): column for column in columns} if sheet.names else {}
    return next((keys[name] for name in names if name in keys), None)


def _label_among(sheet: Sheet, rest: list[int], like: Columns) -> int | None:
    target = _named(sheet, rest, (_key(like.label_name or "label"), *LABEL_NAMES))
    if target is None and rest:
        raise InputError(
            f"{sheet.path} has no column {like.label_name!r} but has {sheet.title(rest[-1])}; "
            "name the label with --label, or remove the columns that training did not have"
        )
    return target


def _guess_label(sheet: Sheet, columns: list[int]) -> int:
    """A column named like a label, the only text column, or the last or first if it holds a few integers."""
    has_x = _named(sheet, columns, ("x",)) is not None and _named(sheet, columns, ("y",)) != columns[-1]
    if (named := _named(sheet, columns, LABEL_NAMES[:-1] if has_x else LABEL_NAMES)) is not None:
        return named
    if len(text := [column for column in columns if sheet.is_text(column)]) > 1:
        raise InputError(
            f"{sheet.path}: {sheet.title(text[0])} and {sheet.title(text[1])} both hold text, which only the "
            "label may; remove the other, or write it as numbers like 1234.5"
        )
    if text:
        return text[0]
    first, last = _class_counts(sheet, (columns[0], columns[-1]))
    if last and (not first or last <= max(first, FEW_CLASSES)):
        return columns[-1]
    if first and not last:
        return columns[0]
    raise InputError(
        f"{sheet.path}: cannot tell which column holds the classes; give its name or position with --label"
    )


def _class_counts(sheet: Sheet, columns: tuple[int, ...]) -> list[int]:
    """Each column's number of distinct values, or 0 if they do not look like classes."""
    seen: list[set[float | None]] = [set() for _ in columns]
    count = 0
    for row in sheet.rows():
        count += 1
        for values, column in zip(seen, columns, strict=True):
            if row.cells[column].lower() not in MISSING and len(values) <= 1 << 16:
                values.add(sheet.number(row.cells[column]))
    whole = [all(value is None or value.is_integer() for value in values) for values in seen]
    most = max(count // 2, min(count, FEW_CLASSES))
    return [len(values) * (ok and 2 <= len(values) <= most) for values, ok in zip(seen, whole, strict=True)]


def _values(sheet: Sheet, row: Row, features: list[int]) -> Array:
    values = np.array(sheet.numbers([row.cells[column] for column in features]), float)
    if (usable := np.abs(values) <= FLOAT32_MAX).all():
        return values.astype(np.float32)
    column = features[int(usable.argmin())]
    cell = row.cells[column]
    problem = (
        "the value is missing; fill it in or remove the row"
        if cell.lower() in MISSING
        else f"{cell[:30]!r} is not a plain finite number; write it like 1234.5, or remove the column"
    )
    raise InputError(f"{sheet.path}, line {row.line}, {sheet.title(column)}: {problem}")


def _label(sheet: Sheet, row: Row, column: int) -> str:
    cell = row.cells[column]
    # "none" and "-" can be classes.
    if cell.lower() in MISSING - {"none", "-"}:
        raise InputError(
            f"{sheet.path}, line {row.line}, {sheet.title(column)}: the label is missing ({cell!r}); "
            "fill it in or remove the row"
        )
    value = sheet.number(cell) if "," in cell else None
    return class_name(cell if value is None or not math.isfinite(value) else value)


def _record(sheet: Sheet, features: list[int], target: int | None) -> Columns:
    position = None if target is None else sum(column < target for column in features)
    if not sheet.names:
        return Columns(len(features), None, None, position)
    names = tuple(sheet.names[column] for column in features)
    usable = all(names) and len(set(names)) == len(names)
    return Columns(
        len(names), names if usable else None, None if target is None else sheet.names[target], position
    )
