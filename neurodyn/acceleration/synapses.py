"""`nn.Linear` over a whole sequence, using the sparsity of spikes where that pays.

A contiguous tensor of any shape stands for the matrix of its last axis, since on small networks a view costs
as much as some of the kernels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neurodyn.acceleration import product_kernels
from neurodyn.acceleration.addresses import LANES, Address, address
from neurodyn.acceleration.chain import Tensors
from neurodyn.acceleration.threads import Task, count_parts, run_parts
from neurodyn_exporters.errors import InputError

_SPARSE_MIN_OUTPUTS = 96  # below this, finding the nonzero inputs costs about as much as the dense product
_SPARSE_MAX_DENSITY = 0.2

Factor = tuple[Address, int, int]  # with the strides of its rows and columns


def _product(a: Factor, b: Factor, bias: Tensor | None, out: Tensor, inner: int, columns: int) -> Tensor:
    if not inner or not columns:
        return out.zero_() if bias is None else out.copy_(bias)
    rows = out.numel() // columns
    parts = count_parts(-(-rows // product_kernels.TILE_ROWS), rows * inner * columns / LANES)
    run_parts(product_kernels.dense_task, parts, *a, *b, address(bias), out.data_ptr(), rows, inner, columns)
    return out


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for float32 matrices. `a` may have any strides."""
    b, (inner, columns) = b.contiguous(), b.shape
    left, out = (a.data_ptr(), a.stride(0), a.stride(1)), a.new_empty(len(a), columns)
    return _product(left, (b.data_ptr(), columns, 1), None, out, inner, columns)


def column_sums(x: Tensor, columns: int) -> Tensor:
    out = x.new_empty(columns)
    product_kernels.add_rows(x.data_ptr(), out.data_ptr(), x.numel() // columns, columns)
    return out


def transposed(x: Tensor, rows: int, columns: int) -> Tensor:
    out = x.new_empty(columns, rows)
    product_kernels.transpose(x.data_ptr(), columns, out.data_ptr(), rows, rows, columns)
    return out


def room_for(rows: int, columns: int, density: float) -> int:
    """The 32-bit words in which `compress` fits a matrix with that share of nonzero entries."""
    return rows + 1 + 2 * (int(rows * columns * density) + columns)


def compressed(x: Tensor, inputs: int, outputs: int) -> Tensor:
    """The nonzero entries of `x` as integer words, if products of that size gain by them; or else `x`."""
    if outputs < _SPARSE_MIN_OUTPUTS or not 0 < x.numel() < 2**31:
        return x
    rows = x.numel() // inputs
    parts = count_parts(rows, rows * inputs * (1 + outputs * _SPARSE_MAX_DENSITY / LANES))
    room = x.new_empty(parts, room_for(-(-rows // parts), inputs, _SPARSE_MAX_DENSITY), dtype=torch.int32)
    too_dense = _run_sparse(product_kernels.compress_task, room, rows, x.data_ptr(), inputs, 0)
    return x if too_dense else room


def _run_sparse(task: Task, room: Tensor, rows: int, *arguments: int) -> int:
    parts, size = room.shape
    return run_parts(task, parts, room.data_ptr(), size, rows, *arguments)


def weight_gradient(d_y: Tensor, x: Tensor, inputs: int, outputs: int) -> Tensor:
    """d_y.T @ x, with `x` as `compressed` gives it."""
    rows = d_y.numel() // outputs
    if x.is_floating_point():
        out = d_y.new_empty(outputs, inputs)
        return _product((d_y.data_ptr(), 1, outputs), (x.data_ptr(), inputs, 1), None, out, rows, inputs)
    parts = x.shape[0]
    terms = d_y.new_zeros(parts, inputs, outputs)
    _run_sparse(product_kernels.transposed_task, x, rows, d_y.data_ptr(), terms.data_ptr(), inputs, outputs)
    return transposed(terms.sum(0) if parts > 1 else terms, inputs, outputs)


@dataclass(frozen=True)
class Synapses:
    """The `Layer` for y = x @ weight.T + bias."""

    arguments: Callable[[], dict[str, Any]]

    def parameters(self) -> Tensors:
        arguments = self.arguments()
        return arguments["weight"], arguments["bias"]

    def forward(self, x: Tensor, parameters: Tensors, owns_x: bool) -> tuple[Sequence[Tensor], Tensors]:
        weight, bias = (None if p is None else p.contiguous() for p in parameters)
        assert weight is not None
        (outputs, inputs), (*leading, width) = weight.shape, x.shape
        if width != inputs:
            raise InputError(f"a layer of {inputs} inputs was given {width}")
        y, x = x.new_empty(*leading, outputs), compressed(x, inputs, outputs)
        if x.is_floating_point():
            _product((x.data_ptr(), inputs, 1), (weight.data_ptr(), 1, inputs), bias, y, inputs, outputs)
        else:
            by_input = transposed(weight, outputs, inputs)
            arrays = (by_input.data_ptr(), address(bias), y.data_ptr())
            _run_sparse(product_kernels.sparse_task, x, y.numel() // outputs, *arrays, outputs)
        return (y,), (x,)

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        d_y, x, weight = d_outputs[0], saved[0], parameters[0]
        if d_y is None or x is None or weight is None:
            return None, (None, None)
        d_y, d_x, (outputs, inputs) = d_y.contiguous(), None, weight.shape
        if wants_x:
            weight, d_x = weight.contiguous(), d_y.new_empty(*d_y.shape[:-1], inputs)
            _product((d_y.data_ptr(), outputs, 1), (weight.data_ptr(), inputs, 1), None, d_x, outputs, inputs)
        d_weight = weight_gradient(d_y, x, inputs, outputs) if wanted[0] else None
        return d_x, (d_weight, column_sums(d_y, outputs) if wanted[1] else None)
