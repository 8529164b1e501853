"""Consecutive layers as one autograd node, since on small networks a node costs more than its arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from neurodyn_exporters.errors import InputError

Tensors = Sequence[Tensor | None]


class Layer(Protocol):
    """A module over a whole contiguous float32 (time, batch, ...) sequence, with its derivative."""

    def parameters(self) -> Tensors:
        """The tensors that the module would use if it were called now."""

    def forward(self, x: Tensor, parameters: Tensors, owns_x: bool) -> tuple[Sequence[Tensor], Tensors]:
        """The outputs, of which a next layer takes the first, and what `backward` needs.

        With `owns_x`, nothing else reads `x`, so that it may be overwritten.
        """

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        """The gradients of `x` and of the `wanted` parameters. None stands for zeros."""


def run_chain(layers: Sequence[Layer], x: Tensor) -> tuple[Tensor, ...]:
    """The last layer's outputs."""
    groups = [layer.parameters() for layer in layers]
    apply: Callable[..., tuple[Tensor, ...]] = _Chain.apply
    return apply(layers, groups, x, *[p for group in groups for p in group])


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Sequence[Layer], groups: list[Tensors], x: Tensor, *flat: Tensor) -> Any:
        outputs: Sequence[Tensor] = (x.contiguous(),)
        kept: list[Tensor | None] = []
        ctx.spans = []
        owns_x = False
        for layer, parameters in zip(layers, groups, strict=True):
            outputs, saved = layer.forward(outputs[0], parameters, owns_x)
            owns_x = len(outputs) == 1
            ctx.spans.append((layer, len(saved), len(parameters)))
            kept += saved
        # Through autograd, which then frees them after use and notices if they were changed in place.
        ctx.save_for_backward(*kept, *flat)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise InputError(
                "fused layers have no second derivative; use the model itself with create_graph=True"
            )
        needs, tensors = ctx.needs_input_grad[2:], ctx.saved_tensors
        remaining = len(needs) - 1
        saved_end = len(tensors) - remaining
        parameters = tensors[saved_end:]
        gradients: list[Tensor | None] = [None] * remaining
        for layer, saved_count, count in reversed(ctx.spans):
            own = slice(remaining - count, remaining)
            remaining, saved_end = remaining - count, saved_end - saved_count
            wants_x = any(needs[: remaining + 1])
            saved = tensors[saved_end : saved_end + saved_count]
            d_x, gradients[own] = layer.backward(d_outputs, saved, parameters[own], needs[1:][own], wants_x)
            d_outputs = (d_x,)
            if d_x is None or not wants_x:
                return None, None, None, *gradients
        return None, None, d_outputs[0], *gradients
