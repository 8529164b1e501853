"""What neurodyn adds to a NIR file's `metadata`, and how far it is believed on reading.

A node's exact op is believed only if writing it again gives the standard fields that the file holds, so
another tool's edits always win.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, get_args

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import MAX_VALUES_PER_NODE, Network, Node
from neurodyn_exporters.nir_file import (
    MAX_AXES,
    Record,
    integers,
    numbers,
    require_within,
    text,
)
from neurodyn_exporters.nir_forms import standard_form
from neurodyn_exporters.ops import RESETS, Neuron, Op, Reset, Shape

FORMAT_VERSION = 1
_OPS = {kind.__name__: kind for kind in get_args(Op)}
# What parsing and rebuilding a damaged description can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Header:
    """A graph's metadata. `ours` says that neurodyn wrote it."""

    ours: bool = False
    dt: float | None = None
    steps: int | None = None
    readout: Any = None
    output: str | None = None
    assumptions: tuple[str, ...] = ()


class Exact(NamedTuple):
    """The node of a network that the chain of NIR nodes `parts` spells out, and its place in the order."""

    name: str
    position: int
    op: Op
    parts: tuple[str, ...]


def graph_metadata(network: Network, output: str) -> Record:
    optional = {"neurodyn_steps": network.steps, "neurodyn_readout": network.readout}
    return {
        "dt": float(network.dt),
        "neurodyn_format": FORMAT_VERSION,
        "neurodyn_output": output,
        "neurodyn_assumptions": json.dumps(network.assumptions),
        **{key: value for key, value in optional.items() if value is not None},
    }


def read_header(metadata: Record) -> Header:
    if "neurodyn_format" not in metadata:
        with suppress(ValueError):  # Another tool's "dt" may be anything.
            return Header(dt=_positive(metadata, "dt"))
        return Header()
    try:
        (version,) = integers(metadata, "neurodyn_format", 1)
        if version != FORMAT_VERSION:
            raise InputError(
                f"its format is {version} and this neurodyn reads {FORMAT_VERSION}; upgrade neurodyn"
            )
        steps, readout = _positive(metadata, "neurodyn_steps"), text(metadata, "neurodyn_readout")
        dt, notes = _positive(metadata, "dt"), json.loads(text(metadata, "neurodyn_assumptions") or "[]")
        if readout not in (None, "sum", "mean", "last") or not isinstance(notes, list) or (steps or 1) % 1:
            raise ValueError("the readout, steps or assumptions are not valid")
    except (ValueError, RecursionError) as error:
        raise InputError(f"the graph's metadata: {error}") from None
    output = text(metadata, "neurodyn_output")
    return Header(True, dt, int(steps) if steps else None, readout, output, tuple(map(str, notes)))


def _positive(metadata: Record, key: str) -> float | None:
    if key not in metadata:
        return None
    value = numbers(metadata, key)
    if value.size != 1 or value.item() <= 0:
        raise ValueError(f"{key} must be one positive number")
    return float(value.item())


def reset_metadata(op: Neuron) -> Record:
    return {"neurodyn_reset": op.reset, "neurodyn_emits": op.emits}


def recorded_reset(record: Record) -> Reset | None:
    value = record.get("metadata", {}).get("neurodyn_reset")
    if value is not None and not (isinstance(value, str) and value in RESETS):
        raise ValueError(f"its metadata names no known reset rule; the rules are {', '.join(RESETS)}")
    return next((rule for rule in RESETS if rule == value), None)


def emits_voltage(record: Record) -> bool:
    return text(record.get("metadata", {}), "neurodyn_emits") == "voltage"


def exact_metadata(node: Node, position: int, shape: Shape, parts: Sequence[str], main: Record) -> Record:
    """Describes `node`. Arrays are stored flat, unless the NIR node `main` holds them as they are."""
    arrays = node.op.arrays()
    description = {
        "name": node.name,
        "position": position,
        **({"parts": parts} if len(parts) > 1 else {}),
        "input_shape": shape,
        "op": type(node.op).__name__,
        "settings": {f.name: getattr(node.op, f.name) for f in fields(node.op) if f.name not in arrays},
        "shapes": {name: values.shape for name, values in arrays.items()},
    }
    own = {name: values for name, values in arrays.items() if not _same_bits(main.get(name), values)}
    return {
        "neurodyn_node": json.dumps(description, default=lambda number: number.item()),
        **{f"neurodyn_{name}": values.ravel() for name, values in own.items()},
    }


def _same_bits(field: Any, values: Any) -> bool:
    if not isinstance(field, np.ndarray) or field.dtype != values.dtype:
        return False
    return np.array_equal(field.view(np.uint32), values.view(np.uint32))


def read_exact(name: str, records: dict[str, Record], dt: float) -> Exact | None:
    """The op that the NIR node `name` describes, if the standard fields still agree with it."""
    record = records[name]
    try:
        description = json.loads(record["metadata"]["neurodyn_node"])
        op, shape = _described_op(description, record), _tuples(description["input_shape"])
        parts = tuple(description.get("parts", [name]))
        require_within(len(shape), MAX_AXES, "axes")
        require_within(int(np.prod(shape, dtype=object)), MAX_VALUES_PER_NODE, "values")
        op.output_shape(shape)
        with np.errstate(all="ignore"):
            chain = zip(standard_form(op, shape, dt), parts, strict=True)
        if name in parts and all(_agrees(expected, records[part]) for expected, part in chain):
            return Exact(str(description["name"]), int(description["position"]), op, parts)
    except _MALFORMED:
        pass
    return None


def _described_op(description: Record, record: Record) -> Op:
    arrays = {
        name: np.reshape(record["metadata"].get(f"neurodyn_{name}", record.get(name)), shape)
        for name, shape in description["shapes"].items()
    }
    op: Op = _OPS[description["op"]](**arrays, **{k: _tuples(v) for k, v in description["settings"].items()})
    return op


def _tuples(value: Any) -> Any:
    if not isinstance(value, list | int | str):
        raise TypeError(value)
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _agrees(expected: Record, found: Record) -> bool:
    return all(np.array_equal(value, found[field]) for field, value in expected.items())
