"""Shapes in NIR files, where tools disagree about axes of length 1."""

import math

import numpy as np

from neurodyn_exporters.nir_file import Record, integers, numbers
from neurodyn_exporters.ops import Array, Shape

_PER_NEURON_FIELDS = ("r", "threshold", "scale", "delay")


def alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes differ only by axes of length 1."""
    return [side for side in first if side != 1] == [side for side in second if side != 1]


def fitted(values: Array, shape: Shape, field: str) -> Array:
    """A per-neuron field in a form that broadcasts to `shape`."""
    if alike(values.shape, shape):
        return values.reshape(shape)
    own = with_rank(values.shape, len(shape))
    if len(own) != len(shape) or any(a not in (1, b) for a, b in zip(own, shape, strict=True)):
        raise ValueError(f"{field} has shape {values.shape}, but the node's input has shape {shape}")
    return values.reshape(own)


def with_rank(shape: Shape, rank: int) -> Shape:
    """`shape` with leading axes of 1 added or dropped, to get as near to `rank` axes as that can."""
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return (1,) * (rank - len(shape)) + shape


def declared_input(record: Record) -> Shape | None:
    """The shape that a node says it takes, if it says."""
    kind = record["type"]
    if kind in ("Affine", "Linear"):
        weight = numbers(record, "weight")
        return (*weight.shape[:-2], *weight.shape[-1:])
    if kind in ("Conv1d", "Conv2d") and "input_shape" in record:
        channels = math.prod(numbers(record, "weight").shape[1:2]) * integers(record, "groups", 1, 1)[0]
        return (channels, *integers(record, "input_shape"))
    for field in ("shape", "input_type"):
        if field in record:
            return integers(record, field) if np.size(record[field]) else (1,)
    return next((numbers(record, field).shape for field in _PER_NEURON_FIELDS if field in record), None)


def sees_batch_axis(record: Record, shape: Shape) -> bool:
    """Whether the first axis of `shape`, of length 1, is one that this node does not compute over."""
    kind = record["type"]
    if kind in ("Conv1d", "Conv2d"):
        return len(shape) >= numbers(record, "weight").ndim
    if kind in ("SumPool2d", "AvgPool2d"):
        return len(shape) > 3
    if kind == "Flatten" and (integers(record, "start_dim", 1, 1)[0] > 0 or len(shape) > 3):
        return True
    declared = declared_input(record)
    return declared is not None and len(declared) < len(shape) and alike(declared, shape)
