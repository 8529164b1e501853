"""A study's settings: overrides parsed by field type, and the view of them that a trial gets."""

import copy
import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

import numpy as np

from neurodyn.studies.study import Settings
from neurodyn_exporters.errors import InputError

MAX_SEEDS = 10_000
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    Path: "a path",
    NoneType: "none",
}


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Replace fields. A value is text, as on a command line ("1e-3", "0,2,10"), or of the field's type."""
    names, kinds = list(values_of(settings)), get_type_hints(type(settings))
    parsed = {}
    for name, value in changes.items():
        field = name.replace("-", "_")
        if field not in names:
            close = difflib.get_close_matches(field, names, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(names)}"
            raise InputError(f"the study has no setting {name!r}; {advice}")
        try:
            parsed[field] = _parse(value, kinds[field])
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"setting {field!r} is {value!r}; give {_describe(kinds[field])}") from None
    if not 1 <= parsed.get("seeds", 1) <= MAX_SEEDS:
        raise InputError(f"setting 'seeds' is {parsed['seeds']}; give from 1 to {MAX_SEEDS:,}")
    return dataclasses.replace(settings, **parsed)  # type: ignore[type-var]


def values_of(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def differences(settings: Any, defaults: Any, ignored: Collection[str] = ()) -> dict[str, str]:
    """The settings that differ from `defaults`, as text."""
    values = values_of(settings).items()
    return {k: as_text(v) for k, v in values if k not in ignored and v != getattr(defaults, k)}


def as_text(value: Any) -> str:
    """The text that `override` reads back as `value`."""
    if isinstance(value, tuple):
        return ",".join(map(as_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def withhold(settings: Settings, names: Collection[str]) -> Settings:
    """A copy in which any use of the named fields raises."""
    view = copy.copy(settings)
    for name in names:
        object.__setattr__(view, name, _Withheld(name))
    return view


class _Withheld:
    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"the trial uses {self._name!r}, which is not in its key; "
            "make it a parameter of the trial, or take it out of the study's grid_settings"
        )

    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = __str__ = __fspath__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __index__ = __float__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


def _parse(value: Any, kind: Any) -> Any:
    origin, members = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _first_that_fits(value, sorted(members, key=lambda member: member is not NoneType))
    if origin is tuple:
        return _parse_tuple(value, members)
    if origin is Literal:
        return members[[as_text(member) for member in members].index(as_text(value))]
    if isinstance(value, str) and kind not in (str, Path):
        return _from_text(value.strip().lower(), kind)
    return _from_value(value.item() if isinstance(value, np.generic) else value, kind)


def _first_that_fits(value: Any, kinds: Iterable[Any]) -> Any:
    for kind in kinds:
        try:
            return _parse(value, kind)
        except (ValueError, TypeError):
            continue
    raise ValueError(value)


def _parse_tuple(value: Any, members: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [item.strip() for item in value.strip().strip("()[]").split(",") if item.strip()]
    items = list(value) if isinstance(value, Iterable) else [value]
    kinds = members[:1] * len(items) if members[-1] is Ellipsis else members
    return tuple(_parse(item, kind) for item, kind in zip(items, kinds, strict=True))


def _from_text(text: str, kind: Any) -> Any:
    if kind is bool:
        return _from_value(_TRUTH.get(text), bool)
    if kind is NoneType:
        return _from_value(None if text == "none" else text, NoneType)
    return _from_value(int(text) if text.lstrip("+-").isdigit() else float(text), kind)


def _from_value(value: Any, kind: Any) -> Any:
    if kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        if is_number and (kind is float or int(value) == value):
            return kind(value)
    elif kind in (str, Path):
        return kind(os.fspath(value))
    elif isinstance(value, kind):
        return value
    raise ValueError(value)


def _describe(kind: Any) -> str:
    origin, members = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, members))
    if origin is Literal:
        return f"one of {', '.join(map(as_text, members))}"
    if origin is tuple:
        count = "values" if members[-1] is Ellipsis else f"{len(members)} values"
        each = dict.fromkeys(_describe(member) for member in members if member is not Ellipsis)
        return f"{count} separated by commas ({'; '.join(each)})"
    return _NOUNS.get(kind, f"a value of type {kind}")
