"""NIR's stateless nodes as ops."""

import math

from neurodyn_exporters.nir_file import Record, integers, numbers, text
from neurodyn_exporters.nir_shapes import alike, declared_input, fitted, with_rank
from neurodyn_exporters.ops import Conv, Dense, Op, Pool, Reshape, Scale, Shape

Padding = tuple[tuple[int, int], ...]


def read_linear(record: Record, arriving: Shape, *, batched: bool) -> tuple[Op, Shape]:
    """The node's op and the shape that it takes, which is `arriving` but for axes of length 1.

    `batched` says that the file's shapes start with a batch axis, which `arriving` lacks.
    """
    match record["type"]:
        case "Affine" | "Linear":
            return _dense(record, arriving)
        case "Conv1d" | "Conv2d":
            return _conv(record, arriving)
        case "SumPool2d" | "AvgPool2d":
            return _pool(record), with_rank(arriving, 3)
        case "Flatten":
            return _flatten(record, arriving, batched), arriving
        case "Scale":
            return Scale(fitted(numbers(record, "scale"), arriving, "scale")), arriving
    raise ValueError(f"its type {record['type']!r} is not one of NIR 1.0's")


def same_padding(kernel: Shape, dilation: Shape) -> Padding:
    """Torch's "same": an odd total leaves the extra zero at the end."""
    totals = [gap * (width - 1) for width, gap in zip(kernel, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _dense(record: Record, arriving: Shape) -> tuple[Op, Shape]:
    weight = numbers(record, "weight")
    if weight.ndim < 2:
        raise ValueError(f"weight has shape {weight.shape}, but needs two axes or more")
    declared = (*weight.shape[:-2], weight.shape[-1])
    shape = declared if alike(declared, arriving) else arriving
    bias = numbers(record, "bias", None if record["type"] == "Affine" else 0)
    if bias.ndim:
        bias = fitted(bias, Dense(weight).output_shape(shape), "bias")
    return Dense(weight, bias), shape


def _conv(record: Record, arriving: Shape) -> tuple[Op, Shape]:
    weight = numbers(record, "weight")
    kernel, (groups,) = weight.shape[2:], integers(record, "groups", 1, 1)
    if not kernel or groups < 1:
        raise ValueError(f"a weight of shape {weight.shape} in {groups} groups is no convolution")
    stride, dilation = (integers(record, field, len(kernel), 1) for field in ("stride", "dilation"))
    if text(record, "padding") == "same":
        if set(stride) != {1}:
            raise ValueError(f"padding 'same' is undefined for stride {stride}; give the padding as numbers")
        padding = same_padding(kernel, dilation)
    else:
        padding = _padding(record, len(kernel))
    bias = numbers(record, "bias", 0)
    op = Conv(weight, stride, padding, dilation, groups, bias.ravel() if bias.ndim else bias)
    declared = declared_input(record)
    return op, declared if declared and alike(declared, arriving) else with_rank(arriving, len(kernel) + 1)


def _padding(record: Record, axes: int) -> Padding:
    sizes = (0,) * axes if text(record, "padding") == "valid" else integers(record, "padding", axes, 0)
    return tuple((size, size) for size in sizes)


def _pool(record: Record) -> Pool:
    kernel = integers(record, "kernel_size", 2)
    stride = integers(record, "stride", 2) if "stride" in record else kernel
    return Pool(kernel, stride, _padding(record, 2), average=record["type"] == "AvgPool2d")


def _flatten(record: Record, arriving: Shape, batched: bool) -> Reshape:
    """As in `nir`, the axes count from the declared input, and merging no axes inserts one of length 1."""
    declared = declared_input(record) or (1,) * batched + arriving
    shape = declared if alike(declared, arriving) else arriving
    (first,), (last,) = integers(record, "start_dim", 1, 1), integers(record, "end_dim", 1, -1)
    start, stop = first + len(shape) * (first < 0), last + len(shape) * (last < 0) + 1
    if not 0 <= start <= stop <= len(shape):
        raise ValueError(f"start_dim {first} and end_dim {last} do not fit the shape {shape}")
    merged = (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])
    kept_batch = batched and len(shape) > len(arriving) and start > 0 and merged[0] == 1
    return Reshape(merged[1:] if kept_batch else merged)
