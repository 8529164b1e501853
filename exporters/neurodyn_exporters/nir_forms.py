"""Each op as a chain of standard NIR nodes that passes `nir`'s type check and computes the same thing.

`nir` 1.0.8 infers a convolution's shapes as if its kernel were square and ungrouped, pads only
symmetrically, and has no node that adds a constant or splits an axis. Such ops are spelled out here.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurodyn_exporters.nir_file import MAX_FILE_VALUES, Record, require_within
from neurodyn_exporters.nir_linear import Padding, same_padding
from neurodyn_exporters.nir_neurons import neuron_records
from neurodyn_exporters.ops import Array, Conv, Dense, Neuron, Op, Pool, Reshape, Scale, Shape

_MAX_DIAGONAL_SIDE = 2048


def standard_form(op: Op, shape: Shape, dt: float) -> list[Record]:
    """The chain for `op` on input of `shape`."""
    match op:
        case Neuron():
            return neuron_records(op, shape, dt)
        case Dense():
            return [_dense(op, shape)]
        case Conv():
            return _conv(op, shape)
        case Pool():
            return _pool(op, shape)
        case Scale():
            return _scale(op, shape, dt)
        case Reshape():
            return list(_merges(shape, op.shape) or _splits(shape, op.shape))


def _zeros(*shape: int) -> Array:
    require_within(math.prod(shape), MAX_FILE_VALUES, "values in its standard NIR form")
    return np.zeros(shape, np.float32)


def _channelwise(channels: int, window: Array) -> Array:
    """The kernel that applies `window` to each channel alone."""
    weight = _zeros(channels, channels, *window.shape)
    weight[range(channels), range(channels)] = window
    return weight


def _dense(op: Dense, shape: Shape) -> Record:
    weight = np.broadcast_to(op.weight, (*shape[:-1], *op.weight.shape[-2:]))
    require_within(weight.size, MAX_FILE_VALUES, "values in its standard NIR form")
    if not op.bias.any():
        return {"type": "Linear", "weight": weight}
    return {"type": "Affine", "weight": weight, "bias": np.broadcast_to(op.bias, weight.shape[:-1])}


def _conv(op: Conv, shape: Shape) -> list[Record]:
    op, kernel = _ungrouped(op), op.weight.shape[2:]
    if len(set(kernel)) == 1 and not any(_lopsided(op.padding)):
        return [_conv_record(op, shape)]
    if set(op.stride) == {1} and op.padding == same_padding(kernel, op.dilation):
        return [_conv_record(op, shape) | {"padding": "same"}]
    op = _squared(op)
    if not any(_lopsided(op.padding)):
        return [_conv_record(op, shape)]
    padder = _padder(shape[0], op.padding)
    unpadded = replace(op, padding=((0, 0),) * len(kernel))
    return [_conv_record(padder, shape), _conv_record(unpadded, padder.output_shape(shape))]


def _lopsided(padding: Padding) -> list[bool]:
    return [before != after for before, after in padding]


def _ungrouped(op: Conv) -> Conv:
    if op.groups == 1:
        return op
    outputs, inputs, *kernel = op.weight.shape
    weight = _zeros(op.groups, outputs // op.groups, op.groups, inputs, *kernel)
    weight[range(op.groups), :, range(op.groups)] = op.weight.reshape(op.groups, -1, inputs, *kernel)
    return replace(op, weight=weight.reshape(outputs, -1, *kernel), groups=1)


def _squared(op: Conv) -> Conv:
    """The same map with zero taps that make the kernel square, padded unevenly on every axis or on none."""
    kernel = op.weight.shape[2:]
    centred = _widened(op, max(kernel), tuple((max(kernel) - width) // 2 for width in kernel))
    if len(set(_lopsided(centred.padding))) == 1:
        return centred
    return _widened(centred, max(kernel) + 1, tuple(int(before > after) for before, after in centred.padding))


def _widened(op: Conv, width: int, leading: Shape) -> Conv:
    """With `leading` zero taps before the kernel on each axis, and the rest of `width` after it."""
    axes = list(zip(op.weight.shape[2:], leading, op.padding, op.dilation, strict=True))
    weight = _zeros(*op.weight.shape[:2], *[width] * len(axes))
    taps = [slice(lead, lead + own) for own, lead, _, _ in axes]
    weight[:, :, *taps] = op.weight
    padding = tuple(
        (before + lead * gap, after + (width - own - lead) * gap) for own, lead, (before, after), gap in axes
    )
    return replace(op, weight=weight, padding=padding)


def _padder(channels: int, padding: Padding) -> Conv:
    """Pads every axis unevenly: both ends get the larger amount, and an idle tap uses up the excess."""
    window = np.zeros((2,) * len(padding))
    window[tuple(int(before < after) for before, after in padding)] = 1
    even = tuple((max(pair), max(pair)) for pair in padding)
    gaps = tuple(abs(before - after) for before, after in padding)
    return Conv(_channelwise(channels, window), (1,) * len(padding), even, gaps)


def _conv_record(op: Conv, shape: Shape) -> Record:
    sides = {"input_shape": shape[1:], "stride": op.stride, "dilation": op.dilation}
    sides["padding"] = tuple(before for before, _ in op.padding)
    return {
        "type": "Conv1d" if len(shape) == 2 else "Conv2d",
        "weight": op.weight,
        "bias": np.broadcast_to(op.bias, len(op.weight)),
        "groups": 1,
        **{name: values[0] if len(shape) == 2 else values for name, values in sides.items()},
    }


def _pool(op: Pool, shape: Shape) -> list[Record]:
    if len(op.kernel) == 2 and not any(_lopsided(op.padding)):
        sides = {"kernel_size": op.kernel, "stride": op.stride, "padding": [pair[0] for pair in op.padding]}
        kind = "AvgPool2d" if op.average else "SumPool2d"
        return [{"type": kind, **{name: np.array(values) for name, values in sides.items()}}]
    window = _zeros(*op.kernel) + (1 / math.prod(op.kernel) if op.average else 1)
    return _conv(Conv(_channelwise(shape[0], window), op.stride, op.padding, (1,) * len(op.kernel)), shape)


def _scale(op: Scale, shape: Shape, dt: float) -> list[Record]:
    scale, offset = (np.broadcast_to(values, shape) for values in (op.scale, op.offset))
    if not op.offset.any():
        return [{"type": "Scale", "scale": scale}]
    rows = [values.reshape(shape[0], -1) for values in (scale, offset)]
    if len(shape) > 3 or shape[0] > _MAX_DIAGONAL_SIDE or any((row != row[:, :1]).any() for row in rows):
        # With tau = dt, a leaky integrator's voltage is v_leak + r * x.
        return neuron_records(Neuron(np.zeros(()), gain=scale, drift=offset, emits="voltage"), shape, dt)
    weight, bias, ones = np.diag(rows[0][:, 0]), rows[1][:, 0], (1,) * (len(shape) - 1)
    if not ones:
        return [_dense(Dense(weight, bias), shape)]
    return _conv(
        Conv(weight.reshape(*weight.shape, *ones), ones, ((0, 0),) * len(ones), ones, 1, bias), shape
    )


def _flatten(shape: Shape, start: int, stop: int) -> Record:
    """Merges the axes from `start` to before `stop`; if there are none, it inserts an axis of 1."""
    last = -1 if stop == len(shape) else stop - 1 if stop else -len(shape) - 1
    return {"type": "Flatten", "input_type": np.array(shape), "start_dim": start, "end_dim": last}


def _merges(shape: Shape, target: Shape) -> list[Record]:
    """Flatten nodes that give `target`; none if it does not only merge neighbouring axes."""
    records = []
    for axis, side in enumerate(target):
        stops = range(axis + 1, len(shape) + 1) if axis < len(target) - 1 else [max(len(shape), axis + 1)]
        stop = next((n for n in stops if n <= len(shape) and math.prod(shape[axis:n]) == side), None)
        if stop is None:
            return []
        if stop > axis + 1:
            records.append(_flatten(shape, axis, stop))
            shape = (*shape[:axis], side, *shape[stop:])
    return records or [_flatten(shape, 0, 1)]


def _splits(shape: Shape, target: Shape) -> Iterator[Record]:
    """Flatten, then split the last axis again and again: insert an axis of 1 and deal values along it."""
    if len(shape) > 1:
        yield _flatten(shape, 0, len(shape))
    for axis, side in enumerate(target[:-1]):
        rest = math.prod(target[axis + 1 :])
        yield _flatten((*target[:axis], side * rest), axis, axis)
        if side > 1:
            yield from _conv(_dealer(target[:axis], side, rest), (*target[:axis], 1, side * rest))


def _dealer(leading: Shape, rows: int, columns: int) -> Conv:
    """The one-hot convolution from (*leading, 1, rows * columns) to (*leading, rows, columns)."""
    if not leading:
        weight = _zeros(rows, 1, rows)
        weight[range(rows), 0, range(rows)] = 1
        return Conv(weight, (1,), ((0, 0),), (columns,))
    idle = len(leading) - 1
    window = _zeros(*[1] * idle, rows, rows)
    window[..., range(rows)[::-1], range(rows)] = 1
    padding = (*[(0, 0)] * idle, (rows - 1, rows - 1), (0, 0))
    return Conv(_channelwise(leading[0], window), (1,) * (idle + 2), padding, (*[1] * (idle + 1), columns))
