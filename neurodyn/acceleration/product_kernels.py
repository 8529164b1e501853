"""Matrix products on one thread: dense in register tiles, and sparse for spikes.

Both add their terms in the order of the inner index and the bias last, so they agree bit for bit, and a
sample's result does not depend on the rest of its batch.
"""

import numpy as np
import numpy.typing as npt

from neurodyn.acceleration.addresses import (
    FLOAT_BYTES,
    LANES,
    PANEL_ROWS,
    Address,
    load,
    multiply_add,
    nonzero_bits,
    peek,
    poke,
    splat,
    stack_panel,
    store,
)
from neurodyn_exporters.lanes import kernel, lowest_one

Indices = npt.NDArray[np.int32]
Values = npt.NDArray[np.float32]

_TILE_ROWS = 6  # twelve registers of sums, of the sixteen that AVX2 has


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
    """out (rows, columns) = a (rows, inner) @ b (inner, columns) + bias (columns). Strides are in floats."""
    panel = stack_panel()
    for start in range(0, inner, PANEL_ROWS):
        depth = min(PANEL_ROWS, inner - start)
        for column in range(0, columns, LANES):
            count = min(LANES, columns - column)
            for k in range(depth):
                source = (start + k) * b_inner_stride + column * b_column_stride
                store(panel, k * LANES, LANES, load(b, source, count if b_column_stride == 1 else 0))
                if b_column_stride != 1:
                    for lane in range(count):
                        poke(panel, k * LANES + lane, peek(b, source + lane * b_column_stride))
            resumed = count if start else 0
            offset = load(bias, column, count if bias and start + depth == inner else 0)
            for r0 in range(0, rows, _TILE_ROWS):
                # The last tile repeats the last row, in place of code for each remainder.
                last = rows - 1
                r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                tile = out + column * FLOAT_BYTES
                s0, s1 = load(tile, r0 * columns, resumed), load(tile, r1 * columns, resumed)
                s2, s3 = load(tile, r2 * columns, resumed), load(tile, r3 * columns, resumed)
                s4, s5 = load(tile, r4 * columns, resumed), load(tile, r5 * columns, resumed)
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
        for column in range(0, columns, 2 * LANES):
            at, count = row * columns + column, columns - column
            bits = (
                nonzero_bits(load(a, at, count)) | nonzero_bits(load(a, at + LANES, count - LANES)) << LANES
            )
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
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            value, target = splat(values[entry]), indices[entry] * columns
            for column in range(0, columns, LANES):
                count = columns - column
                term = load(b, row * columns + column, count)
                store(
                    out, target + column, count, multiply_add(value, term, load(out, target + column, count))
                )
