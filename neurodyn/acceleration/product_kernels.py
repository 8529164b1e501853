"""Matrix products: dense in register tiles, and sparse for spikes.

Both add their terms in the order of the inner index and the bias last, so they agree bit for bit, and a
sample's result does not depend on the rest of its batch.
"""

import numpy as np
import numpy.typing as npt

from neurodyn.acceleration.addresses import (
    FLOAT_BYTES,
    LANES,
    PANEL_ROWS,
    SQUARE,
    Address,
    float_array,
    int_array,
    load,
    multiply_add,
    nonzero_bits,
    peek,
    poke,
    splat,
    stack_panel,
    store,
    transpose_square,
)
from neurodyn.acceleration.threads import Words, take
from neurodyn_exporters.lanes import inlined, kernel, lowest_one

Indices = npt.NDArray[np.int32]
Values = npt.NDArray[np.float32]

TILE_ROWS = 6  # twelve registers of sums, of the sixteen that AVX2 has
_BLOCK_ROWS = 32 * TILE_ROWS  # which stay in the second-level cache
_PROBED_ROWS = 8


@kernel
def transpose(
    source: Address, stride: int, target: Address, new_stride: int, rows: int, columns: int
) -> None:
    """target (columns, rows) = source (rows, columns).T. Strides are those of the rows, in floats."""
    for first in range(0, rows, 4 * SQUARE):
        for column in range(0, columns, SQUARE):
            for row in range(first, min(first + 4 * SQUARE, rows), SQUARE):
                old = source + (row * stride + column) * FLOAT_BYTES
                new = target + (column * new_stride + row) * FLOAT_BYTES
                if row + SQUARE <= rows and column + SQUARE <= columns:
                    transpose_square(old, stride, new, new_stride)
                    continue
                width = min(SQUARE, columns - column)
                for n in range(min(SQUARE, rows - row) * width):
                    poke(new, n % width * new_stride + n // width, peek(old, n // width * stride + n % width))


@kernel
def dense_product(
    a: Address,
    a_row_stride: int,
    a_inner_stride: int,
    b: Address,
    b_inner_stride: int,
    b_column_stride: int,
    bias: Address,
    out: Address,
    rows: int,
    inner: int,
    columns: int,
) -> None:
    """out (rows, columns) = a (rows, inner) @ b (inner, columns) + bias (columns).

    Strides are in floats. One of b's must be 1.
    """
    panel = stack_panel()
    for start in range(0, inner, PANEL_ROWS):
        depth = min(PANEL_ROWS, inner - start)
        for column in range(0, columns, LANES):
            count = min(LANES, columns - column)
            source = b + (start * b_inner_stride + column * b_column_stride) * FLOAT_BYTES
            if b_column_stride == 1 or count < LANES:
                for k in range(depth):
                    row = load(source, k * b_inner_stride, count if b_column_stride == 1 else 0)
                    store(panel, k * LANES, LANES, row)
            if b_column_stride != 1:
                transpose(source, b_column_stride, panel, LANES, count, depth)
            offset = load(bias, column, count if bias and start + depth == inner else 0)
            for r0 in range(0, rows, TILE_ROWS):
                # The last tile repeats the last row, in place of code for each remainder.
                last = rows - 1
                r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                tile = out + column * FLOAT_BYTES
                s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
                if start:
                    s0, s1 = load(tile, r0 * columns, count), load(tile, r1 * columns, count)
                    s2, s3 = load(tile, r2 * columns, count), load(tile, r3 * columns, count)
                    s4, s5 = load(tile, r4 * columns, count), load(tile, r5 * columns, count)
                for k in range(depth):
                    right = load(panel, k * LANES, LANES)
                    left = a + (start + k) * a_inner_stride * FLOAT_BYTES
                    s0 = multiply_add(splat(peek(left, r0 * a_row_stride)), right, s0)
                    s1 = multiply_add(splat(peek(left, r1 * a_row_stride)), right, s1)
                    s2 = multiply_add(splat(peek(left, r2 * a_row_stride)), right, s2)
                    s3 = multiply_add(splat(peek(left, r3 * a_row_stride)), right, s3)
                    s4 = multiply_add(splat(peek(left, r4 * a_row_stride)), right, s4)
                    s5 = multiply_add(splat(peek(left, r5 * a_row_stride)), right, s5)
                store(tile, r0 * columns, count, s0 + offset)
                store(tile, r1 * columns, count, s1 + offset)
                store(tile, r2 * columns, count, s2 + offset)
                store(tile, r3 * columns, count, s3 + offset)
                store(tile, r4 * columns, count, s4 + offset)
                store(tile, r5 * columns, count, s5 + offset)


@kernel
def compress(a: Address, columns: int, starts: Indices, indices: Indices, values: Values) -> bool:
    """Fill the compressed rows of a (len(starts) - 1, columns), or return False if they do not fit."""
    filled = 0
    starts[0] = 0
    for row in range(len(starts) - 1):
        if filled + columns > len(indices):
            return False
        for column in range(0, columns, 64):
            at, count, bits = row * columns + column, columns - column, 0
            if count >= 64:
                for lane in range(0, 64, LANES):
                    bits |= nonzero_bits(load(a, at + lane, LANES)) << lane
            else:
                for lane in range(0, count, LANES):
                    bits |= nonzero_bits(load(a, at + lane, count - lane)) << lane
            while bits:
                lane = lowest_one(bits)
                indices[filled] = column + lane
                values[filled] = peek(a, at + lane)
                filled += 1
                bits &= bits - 1
        starts[row + 1] = filled
    return True


@kernel
def sparse_product(
    starts: Indices, indices: Indices, values: Values, b: Address, bias: Address, out: Address, columns: int
) -> None:
    """out (rows, columns) = compressed (rows, inner) @ b (inner, columns) + bias (columns)."""
    for column in range(0, columns, 4 * LANES):
        n0 = columns - column
        n1, n2, n3 = n0 - LANES, n0 - 2 * LANES, n0 - 3 * LANES
        for row in range(len(starts) - 1):
            s0 = s1 = s2 = s3 = splat(0.0)
            for entry in range(starts[row], starts[row + 1]):
                value, at = splat(values[entry]), indices[entry] * columns + column
                s0 = multiply_add(value, load(b, at, n0), s0)
                s1 = multiply_add(value, load(b, at + LANES, n1), s1)
                s2 = multiply_add(value, load(b, at + 2 * LANES, n2), s2)
                s3 = multiply_add(value, load(b, at + 3 * LANES, n3), s3)
            if bias:
                s0 = s0 + load(bias, column, n0)
                s1 = s1 + load(bias, column + LANES, n1)
                s2 = s2 + load(bias, column + 2 * LANES, n2)
                s3 = s3 + load(bias, column + 3 * LANES, n3)
            at = row * columns + column
            store(out, at, n0, s0)
            store(out, at + LANES, n1, s1)
            store(out, at + 2 * LANES, n2, s2)
            store(out, at + 3 * LANES, n3, s3)


@kernel
def add_transposed_product(
    starts: Indices, indices: Indices, values: Values, b: Address, out: Address, columns: int
) -> None:
    """out (inner, columns) += compressed (rows, inner).T @ b (rows, columns)."""
    for column in range(0, columns, 4 * LANES):
        first, count = column * FLOAT_BYTES, columns - column
        if count >= 4 * LANES:  # as a constant, for which the compiler drops the masks
            _add_strip(starts, indices, values, b + first, out + first, columns, 4 * LANES)
        else:
            _add_strip(starts, indices, values, b + first, out + first, columns, count)


@inlined
def _add_strip(
    starts: Indices, indices: Indices, values: Values, b: Address, out: Address, columns: int, n0: int
) -> None:
    n1, n2, n3 = n0 - LANES, n0 - 2 * LANES, n0 - 3 * LANES
    for row in range(len(starts) - 1):
        at = row * columns
        b0, b1 = load(b, at, n0), load(b, at + LANES, n1)
        b2, b3 = load(b, at + 2 * LANES, n2), load(b, at + 3 * LANES, n3)
        for entry in range(starts[row], starts[row + 1]):
            value, at = splat(values[entry]), indices[entry] * columns
            store(out, at, n0, multiply_add(value, b0, load(out, at, n0)))
            if n1 > 0:
                store(out, at + LANES, n1, multiply_add(value, b1, load(out, at + LANES, n1)))
            if n2 > 0:
                store(out, at + 2 * LANES, n2, multiply_add(value, b2, load(out, at + 2 * LANES, n2)))
                store(out, at + 3 * LANES, n3, multiply_add(value, b3, load(out, at + 3 * LANES, n3)))


@kernel
def add_rows(a: Address, out: Address, rows: int, columns: int) -> None:
    """out (columns) = the sum of the rows of a (rows, columns)."""
    for first in range(0, max(rows, 1), 16):
        for column in range(0, columns, LANES):
            count = columns - column
            total = load(out, column, count if first else 0)
            for row in range(first, min(first + 16, rows)):
                total = total + load(a, row * columns + column, count)
            store(out, column, count, total)


def dense_task(first: int, end: int, words: Words) -> None:
    """`dense_product`, divided by rows."""
    parts, a, a_row, a_inner, b, b_inner, b_column, bias, out, rows, inner, columns = take(words, 0, 12)
    tiles = -(-rows // TILE_ROWS)
    last = min(tiles * end // parts * TILE_ROWS, rows)
    for row in range(tiles * first // parts * TILE_ROWS, last, _BLOCK_ROWS):
        own, target = a + row * a_row * FLOAT_BYTES, out + row * columns * FLOAT_BYTES
        count = min(_BLOCK_ROWS, last - row)
        dense_product(own, a_row, a_inner, b, b_inner, b_column, bias, target, count, inner, columns)


@inlined
def compressed_rows(room: Address, size: int, rows: int) -> tuple[Indices, Indices, Values]:
    """`size` 32-bit words at `room`, as the starts, indices and values of `rows` rows."""
    capacity = (size - rows - 1) // 2
    indices = room + (rows + 1) * FLOAT_BYTES
    values = indices + capacity * FLOAT_BYTES
    return int_array(room, rows + 1), int_array(indices, capacity), float_array(values, capacity)


@inlined
def _part(words: Words, part: int) -> tuple[int, Indices, Indices, Values]:
    """The first row of a part, and its compressed rows. The sparse tasks' first arguments describe them."""
    parts, room, size, rows = take(words, 0, 4)
    row, end = rows * part // parts, rows * (part + 1) // parts
    starts, indices, values = compressed_rows(room + part * size * FLOAT_BYTES, size, end - row)
    return row, starts, indices, values


def compress_task(first: int, end: int, words: Words) -> None:
    """`compress` into (parts, size) words. Sets its last argument if a part is too dense for that."""
    a, columns = take(words, 4, 6)
    for part in range(first, end):
        row, starts, indices, values = _part(words, part)
        own = a + row * columns * FLOAT_BYTES
        # A look at the first rows refuses analog input early.
        few = starts[: _PROBED_ROWS + 1], indices[: _PROBED_ROWS * columns * 3 // 4]
        if not (compress(own, columns, *few, values) and compress(own, columns, starts, indices, values)):
            words[6] = 1


def sparse_task(first: int, end: int, words: Words) -> None:
    """`sparse_product` of what `compress_task` made."""
    b, bias, out, columns = take(words, 4, 8)
    for part in range(first, end):
        row, starts, indices, values = _part(words, part)
        sparse_product(starts, indices, values, b, bias, out + row * columns * FLOAT_BYTES, columns)


def transposed_task(first: int, end: int, words: Words) -> None:
    """`add_transposed_product` of what `compress_task` made, into out (parts, inner, columns)."""
    b, out, inner, columns = take(words, 4, 8)
    for part in range(first, end):
        row, starts, indices, values = _part(words, part)
        own, total = b + row * columns * FLOAT_BYTES, out + part * inner * columns * FLOAT_BYTES
        add_transposed_product(starts, indices, values, own, total, columns)
