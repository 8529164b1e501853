"""A stack of layers over consecutive steps of one stream, forward and backward, in one call each.

A policy acts one step at a time, where calling each layer from Python would cost many times its arithmetic.
Each layer is a `LAYER` record of sizes and addresses. Its arrays have one row per step, and weights are
(inputs, outputs), so that a spike selects one row. `marks` says of each row whether it starts from REST, and
whether it is a CUT across which no gradient goes back.
"""

import math
from typing import Any

import numpy as np

from neurodyn.acceleration import neuron_kernels
from neurodyn.acceleration.addresses import (
    FLOAT_BYTES,
    LANES,
    Address,
    Lanes,
    above,
    load,
    multiply_add,
    peek,
    poke,
    splat,
    store,
)
from neurodyn.acceleration.product_kernels import (
    add_transposed_product,
    compress,
    dense_product,
    sparse_product,
)
from neurodyn.baselines.kernels import lstm_step, lstm_step_back
from neurodyn_exporters.lanes import inlined, kernel
from neurodyn_exporters.ops import Array

DENSE, NEURONS, LSTM, NORM = range(4)
REST, CUT = 1, 2

# `weight` and `bias` are the feedback of NEURONS and LSTM, and the gain and shift of NORM. `state` is the
# voltage, the cell or the standardised input, and `extra` the cell's tanh or the inverse deviation. `rule` is
# the neurons' reset, or whether a ReLU follows NORM. `constant` is the surrogate's slope or NORM's epsilon.
_ARRAYS = ("x", "y", "weight", "bias", "table")
_FIELDS = ("kind", "fan_in", "width", "rule", "surrogate", "state", "extra", "scratch", "transposed")
LAYER = np.dtype(
    [(name, np.int64) for name in (*_FIELDS, *_ARRAYS, *(f"d_{name}" for name in _ARRAYS))]
    + [("constant", np.float64)]
)
Layer = Any

BLOCK_ROWS = 256  # worked on at a time, so that they stay in the second-level cache
FEW_ROWS = 6  # up to here, copying the weights into a dense product's panels costs more than it saves
CACHED_WEIGHTS = 100_000  # more come from the third-level cache, which is quick only in order
# The share of non-zero inputs up to which skipping zeros is quicker.
SPARSE_FORWARD, SPARSE_GRADIENT = 0.3, 0.15


@inlined
def _row(base: Address, row: int, width: int) -> Address:
    return base + row * width * FLOAT_BYTES


@inlined
def _clear(base: Address, size: int) -> None:
    for n in range(0, size, LANES):
        store(base, n, size - n, splat(0.0))


@inlined
def _add(base: Address, at: int, count: int, term: Lanes) -> None:
    store(base, at, count, load(base, at, count) + term)


@inlined
def _stream(x: Address, weight: Address, bias: Address, y: Address, fan_in: int, width: int) -> None:
    """One row's product, reading the weights in their order in memory. `fan_in` is a multiple of 4."""
    _clear(y, width)
    for k in range(0, fan_in, 4):
        a, b, c, d = splat(peek(x, k)), splat(peek(x, k + 1)), splat(peek(x, k + 2)), splat(peek(x, k + 3))
        for n in range(0, width, LANES):
            at, count = k * width + n, width - n
            total = multiply_add(a, load(weight, at, count), load(y, n, count))
            total = multiply_add(b, load(weight, at + width, count), total)
            total = multiply_add(c, load(weight, at + 2 * width, count), total)
            store(y, n, count, multiply_add(d, load(weight, at + 3 * width, count), total))
    _add_rows(bias, y if bias else 0, 1, width)


@kernel
def _multiply(
    x: Address, weight: Address, bias: Address, y: Address, rows: int, fan_in: int, width: int, room: Array
) -> None:
    """y = x @ weight + bias. `room` is three rows of workspace for compressed inputs."""
    for first in range(0, rows, BLOCK_ROWS):
        count, a, out = min(BLOCK_ROWS, rows - first), _row(x, first, fan_in), _row(y, first, width)
        most = count * fan_in if count <= FEW_ROWS else int(SPARSE_FORWARD * count * fan_in) + fan_in
        starts, indices, values = room[0, : count + 1], room[1, :most], room[2].view(np.float32)
        if not compress(a, fan_in, starts, indices, values):
            dense_product(a, fan_in, 1, weight, width, 1, bias, out, count, fan_in, width)
        elif count == 1 and starts[1] * width > CACHED_WEIGHTS and fan_in % 4 == 0:
            _stream(a, weight, bias, out, fan_in, width)
        else:
            sparse_product(starts, indices, values, weight, bias, out, width)


@kernel
def _add_outer(
    x: Address,
    d_y: Address,
    d_weight: Address,
    rows: int,
    fan_in: int,
    width: int,
    room: Array,
    term: Address,
) -> None:
    """d_weight += x.T @ d_y. `term` is workspace of the weight's size."""
    for first in range(0, rows, BLOCK_ROWS):
        count, a, b = min(BLOCK_ROWS, rows - first), _row(x, first, fan_in), _row(d_y, first, width)
        most = int(SPARSE_GRADIENT * count * fan_in) + fan_in
        starts, indices, values = room[0, : count + 1], room[1, :most], room[2].view(np.float32)
        if compress(a, fan_in, starts, indices, values):
            add_transposed_product(starts, indices, values, b, d_weight, width)
            continue
        dense_product(a, 1, fan_in, b, width, 1, 0, term, fan_in, count, width)
        for n in range(0, fan_in * width, LANES):
            _add(d_weight, n, fan_in * width - n, load(term, n, fan_in * width - n))


@inlined
def _add_rows(d_y: Address, total: Address, rows: int, width: int) -> None:
    for row in range(rows if total else 0):
        for n in range(0, width, LANES):
            _add(total, n, width - n, load(d_y, row * width + n, width - n))


@inlined
def _transpose(source: Address, target: Address, rows: int, columns: int) -> None:
    """In strips of eight rows, which one set of the first-level cache holds whatever their stride."""
    for first in range(0, rows, 8):
        for column in range(columns):
            for row in range(first, min(first + 8, rows)):
                poke(target, column * rows + row, peek(source, row * columns + column))


@inlined
def _total(lanes: Lanes, scratch: Address) -> np.float32:
    store(scratch, 0, LANES, lanes)
    a = b = c = d = np.float32(0)
    for n in range(0, LANES, 4):
        a, b = a + peek(scratch, n), b + peek(scratch, n + 1)
        c, d = c + peek(scratch, n + 2), d + peek(scratch, n + 3)
    return (a + b) + (c + d)


@inlined
def _norm_step(layer: Layer, row: int) -> None:
    width, total, squares = layer.width, splat(0.0), splat(0.0)
    x, z, y = _row(layer.x, row, width), _row(layer.state, row, width), _row(layer.y, row, width)
    for n in range(0, width, LANES):
        total = total + load(x, n, width - n)
    mean = _total(total, layer.scratch) / width
    for n in range(0, width, LANES):
        store(z, n, width - n, load(x, n, width - n) - mean)
        squares = squares + load(z, n, width - n) * load(z, n, width - n)
    inverse = 1 / math.sqrt(_total(squares, layer.scratch) / width + layer.constant)
    poke(layer.extra, row, inverse)
    for n in range(0, width, LANES):
        count = width - n
        standard = load(z, n, count) * inverse
        out = standard * load(layer.weight, n, count) + load(layer.bias, n, count)
        store(z, n, count, standard)
        store(y, n, count, out * above(out, splat(0.0)) if layer.rule else out)


@inlined
def _norm_step_back(layer: Layer, row: int) -> None:
    width, total, along = layer.width, splat(0.0), splat(0.0)
    z, d_x = _row(layer.state, row, width), _row(layer.d_x, row, width)
    for n in range(0, width, LANES):
        count, at = width - n, row * width + n
        d_out = load(layer.d_y, at, count)
        if layer.rule:
            d_out = d_out * above(load(layer.y, at, count), splat(0.0))
        _add(layer.d_weight, n, count, d_out * load(z, n, count))
        _add(layer.d_bias, n, count, d_out)
        d_z = d_out * load(layer.weight, n, count)
        total, along = total + d_z, along + d_z * load(z, n, count)
        store(d_x, n, count, d_z)
    mean, slope = _total(total, layer.scratch) / width, _total(along, layer.scratch) / width
    for n in range(0, width, LANES):
        centred = load(d_x, n, width - n) - mean - load(z, n, width - n) * slope
        store(d_x, n, width - n, centred * peek(layer.extra, row))


@inlined
def _cell_step(layer: Layer, row: int, rested: bool, room: Array) -> None:
    width, drives, answer = layer.width, layer.fan_in, layer.scratch if layer.weight else 0
    if answer and rested:
        for n in range(0, drives, LANES):
            store(answer, n, drives - n, load(layer.bias, n, drives - n))
    elif answer:
        _multiply(_row(layer.y, row - 1, width), layer.weight, layer.bias, answer, 1, width, drives, room)
    step = 0 if rested else 1
    at = (row - step) * width * FLOAT_BYTES
    if layer.kind == NEURONS:
        x, y, voltage = layer.x + at, layer.y + at, layer.state + at
        neuron_kernels.forward(layer.rule, layer.table, x, y, 0, 0, voltage, answer, step, step + 1, 1, width)
        return
    last, now = 0 if rested else layer.state + at, row * width * FLOAT_BYTES
    lstm_step(
        _row(layer.x, row, drives), answer, last, layer.state + now, layer.extra + now, layer.y + now, width
    )


@inlined
def _cell_step_back(layer: Layer, row: int, rested: bool) -> None:
    """`scratch` carries what the next step sends back."""
    width, carry, step = layer.width, layer.scratch, 0 if rested else 1
    at = (row - step) * width * FLOAT_BYTES
    if layer.kind == NEURONS:
        neuron_kernels.backward(
            layer.rule, layer.surrogate, layer.constant, layer.table, layer.y + at, 0, 0, layer.state + at,
            layer.d_y + at, 0, 0, carry, layer.d_x + at, layer.d_table, width, step, step + 1, 1, width,
        )  # fmt: skip
        return
    last, now = 0 if rested else layer.state + at, row * width * FLOAT_BYTES
    gates, d_gates = _row(layer.x, row, layer.fan_in), _row(layer.d_x, row, layer.fan_in)
    lstm_step_back(
        gates, last, layer.extra + now, layer.d_y + now, carry, _row(carry, 1, width), d_gates, width
    )


@inlined
def _cells_back(layer: Layer, marks: Array, rows: int, room: Array, term: Address) -> None:
    width, drives, end = layer.width, layer.fan_in, rows
    _clear(layer.scratch, 2 * width)
    for row in range(rows - 1, -1, -1):
        _cell_step_back(layer, row, marks[row] & REST != 0)
        d_x = _row(layer.d_x, row, drives)
        if marks[row]:
            _clear(layer.scratch, 2 * width)
        elif layer.weight:
            _multiply(d_x, layer.transposed, 0, layer.scratch, 1, drives, width, room)
        if layer.weight and marks[row] & REST:
            last_y, d_next = _row(layer.y, row, width), _row(d_x, 1, drives)
            _add_outer(last_y, d_next, layer.d_weight, end - row - 1, width, drives, room, term)
            end = row
    _add_rows(layer.d_x, layer.d_bias, rows, drives)


@kernel
def forward(layers: Array, marks: Array, first: int, rows: int, room: Array) -> None:
    """Fill `rows` rows of every layer from row `first`."""
    for index in range(len(layers)):
        layer = layers[index]
        if layer.kind == DENSE:
            x, y = _row(layer.x, first, layer.fan_in), _row(layer.y, first, layer.width)
            _multiply(x, layer.weight, layer.bias, y, rows, layer.fan_in, layer.width, room)
            continue
        for row in range(first, first + rows):
            if layer.kind == NORM:
                _norm_step(layer, row)
            else:
                _cell_step(layer, row, marks[row] & REST != 0, room)


@kernel
def transpose_weights(layers: Array, with_feedback: bool) -> None:
    """`backward` needs this after each change of the weights."""
    for index in range(1, len(layers)):
        layer = layers[index]
        if layer.kind == DENSE:
            _transpose(layer.weight, layer.transposed, layer.fan_in, layer.width)
        elif layer.kind != NORM and layer.weight and with_feedback:
            _transpose(layer.weight, layer.transposed, layer.width, layer.fan_in)


@kernel
def backward(layers: Array, marks: Array, rows: int, room: Array, term: Address) -> None:
    """Add to every parameter's gradient, from the last layer's `d_y`."""
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        if layer.kind == DENSE:
            _add_outer(layer.x, layer.d_y, layer.d_weight, rows, layer.fan_in, layer.width, room, term)
            _add_rows(layer.d_y, layer.d_bias, rows, layer.width)
            if index:
                _multiply(layer.d_y, layer.transposed, 0, layer.d_x, rows, layer.width, layer.fan_in, room)
        elif layer.kind == NORM:
            for row in range(rows):
                _norm_step_back(layer, row)
        else:
            _cells_back(layer, marks, rows, room, term)


@kernel
def act(
    layers: Array, marks: Array, room: Array, frames: Array, move: int, latency_steps: int, noise: Array
) -> int:
    """Run one move's frames, and choose by the summed output that is out by then, plus the move's `noise`.

    Returns -1 for frames that are not finite.
    """
    steps, head, last = len(frames), layers[0], layers[len(layers) - 1]
    first, values = move * steps, frames.flat
    for n in range(frames.size):
        if not math.isfinite(values[n]):
            return -1
        poke(head.x, first * head.fan_in + n, values[n])
    forward(layers, marks, first, steps, room)
    chosen, best = 0, -math.inf
    for action in range(last.width):
        score = np.float32(0)
        for row in range(max(first - latency_steps, 0), first + steps - latency_steps):
            score += peek(last.y, row * last.width + action)
        if score + noise[move % len(noise), action] > best:
            chosen, best = action, score + noise[move % len(noise), action]
    return chosen
