"""`nn.Linear` over a whole sequence, using the sparsity of spikes where that pays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neurodyn.acceleration import product_kernels
from neurodyn.acceleration.addresses import address
from neurodyn.acceleration.chain import Tensors

_SPARSE_MIN_OUTPUTS = 96  # below this, finding the nonzero inputs costs about as much as the dense product
_SPARSE_MAX_DENSITY = 0.15
_THREADED_MIN_PRODUCTS = 2**25  # from here, torch's threads outweigh what one of ours gains
_ONE = torch.ones(1, dtype=torch.float32, device="cpu")


def multiply(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, for float32 matrices with any strides."""
    (rows, inner), columns = a.shape, b.shape[1]
    if not inner or (rows * inner * columns >= _THREADED_MIN_PRODUCTS and torch.get_num_threads() > 1):
        return a @ b if bias is None else torch.addmm(bias, a, b)
    out = a.new_empty(rows, columns)
    bias = None if bias is None else bias.contiguous()
    product_kernels.dense_product(
        a.data_ptr(),
        *a.stride(),
        b.data_ptr(),
        *b.stride(),
        address(bias),
        out.data_ptr(),
        rows,
        inner,
        columns,
    )
    return out


def column_sums(matrix: Tensor) -> Tensor:
    """`matrix.sum(0)` of a contiguous matrix, as a product with ones, which is quicker."""
    rows, columns = matrix.shape
    out = matrix.new_empty(columns)
    product_kernels.dense_product(
        _ONE.data_ptr(), 0, 0, matrix.data_ptr(), columns, 1, 0, out.data_ptr(), 1, rows, columns
    )
    return out


def _compressed(x: Tensor) -> list[Tensor]:
    """Row starts, column indices and values of the nonzero entries; nothing if there are too many."""
    rows, columns = x.shape
    capacity = min(int(rows * columns * _SPARSE_MAX_DENSITY) + columns, 2**31 - 1)
    parts = [x.new_empty(n, dtype=torch.int32) for n in (rows + 1, capacity)] + [x.new_empty(capacity)]
    return parts if product_kernels.compress(x.data_ptr(), columns, *(p.numpy() for p in parts)) else []


def _sparse_forward(parts: list[Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    transposed, bias = weight.t().contiguous(), None if bias is None else bias.contiguous()
    out = weight.new_empty(len(parts[0]) - 1, len(weight))
    product_kernels.sparse_product(
        *(p.numpy() for p in parts), transposed.data_ptr(), address(bias), out.data_ptr(), len(weight)
    )
    return out


def _sparse_weight_gradient(parts: list[Tensor], d_y: Tensor, weight: Tensor) -> Tensor:
    transposed = weight.new_zeros(weight.shape[::-1])
    product_kernels.add_transposed_product(
        *(p.numpy() for p in parts), d_y.data_ptr(), transposed.data_ptr(), len(weight)
    )
    return transposed.t()


@dataclass(frozen=True)
class Synapses:
    """The `Layer` for y = x @ weight.T + bias."""

    arguments: Callable[[], dict[str, Any]]

    def parameters(self) -> Tensors:
        arguments = self.arguments()
        return arguments["weight"], arguments["bias"]

    def forward(self, x: Tensor, parameters: Tensors, owns_x: bool) -> tuple[Sequence[Tensor], Tensors]:
        weight, bias = parameters
        assert weight is not None
        outputs, inputs = weight.shape
        leading = x.shape[:-1]
        rows = x.view(leading.numel(), inputs)
        parts = _compressed(rows) if outputs >= _SPARSE_MIN_OUTPUTS else []
        y = _sparse_forward(parts, weight, bias) if parts else multiply(rows, weight.t(), bias)
        # Not a view, which autograd would forbid the caller to change in place.
        return (y.resize_(*leading, outputs),), parts or (x,)

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        d_y, weight = d_outputs[0], parameters[0]
        if d_y is None or weight is None:
            return None, (None, None)
        outputs, inputs = weight.shape
        rows = d_y.contiguous().view(-1, outputs)
        d_x = multiply(rows, weight).view(*d_y.shape[:-1], inputs) if wants_x else None
        d_weight = None
        if wanted[0]:
            parts = [part for part in saved if part is not None]
            if len(parts) > 1:
                d_weight = _sparse_weight_gradient(parts, rows, weight)
            else:
                d_weight = multiply(rows.t(), parts[0].view(-1, inputs))
        return d_x, (d_weight, column_sums(rows) if wanted[1] else None)
