"""A finished trial as the bytes of an .npz file: its arrays, and its rows as JSON. Nothing is pickled."""

import io
import json
import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from neurodyn.studies.plan import plain
from neurodyn.studies.study import Outcome, Row, Trial
from neurodyn_exporters.errors import InputError

_ARRAY_PREFIX = "arrays/"
_LIBRARIES = ("neurodyn", "numpy", "torch", "snntorch")


@dataclass(frozen=True)
class Record:
    """`versions` are those of the process that ran the trial."""

    outcome: Outcome
    seconds: float
    versions: dict[str, str]


@dataclass(frozen=True)
class Failure:
    """Why a trial gave no result: one line, and the traceback if there is one."""

    message: str
    traceback: str = ""


def encode(trial: Trial, outcome: Outcome, seconds: float) -> bytes:
    if not isinstance(outcome, Outcome):
        raise InputError(f"the trial returned a {type(outcome).__name__}; return Outcome(rows, arrays)")
    columns = {**trial.parameters, "seed": trial.seed}
    rows = [_checked(row, columns) for row in outcome.rows]
    header = {"trial": columns, "seconds": seconds, "versions": _versions(), "rows": rows}
    entries: dict[str, Any] = {"header": np.frombuffer(json.dumps(header, default=plain).encode(), np.uint8)}
    for name, value in outcome.arrays.items():
        array = entries[_ARRAY_PREFIX + name] = np.asarray(value)
        if array.dtype.hasobject:
            raise InputError(f"the trial's array {name!r} holds Python objects; use numbers or text")
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **entries)
    return buffer.getvalue()


def decode(content: bytes) -> Record:
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        header = json.loads(file["header"].tobytes())
        arrays = {name.removeprefix(_ARRAY_PREFIX): file[name] for name in file if name != "header"}
    return Record(Outcome(header["rows"], arrays), header["seconds"], header["versions"])


@cache
def _versions() -> dict[str, str]:
    return {**{name: version(name) for name in _LIBRARIES}, "Python": platform.python_version()}


def _checked(row: Row, columns: Row) -> Row:
    for name, value in row.items():
        if isinstance(value, list | tuple | dict) or np.ndim(value):
            raise InputError(f"column {name!r} holds several values; give each a row, or return an array")
        if name in columns and value != columns[name]:
            raise InputError(f"column {name!r} contradicts the trial's own {name}; rename the column")
    return dict(row)
