"""Stacked recurrent layers with a linear head. The weights are those of torch's own modules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from neurodyn.acceleration.addresses import address
from neurodyn.acceleration.chain import Layer, Tensors, run_chain
from neurodyn.acceleration.synapses import Synapses, multiply
from neurodyn.baselines import kernels
from neurodyn.baselines.baseline import Baseline


class _Recurrent(Baseline):
    """Whole float32 sequences on the CPU run in fused kernels, and anything else in torch's."""

    _module: ClassVar[Callable[[int, int], nn.RNNBase]]
    _norm: ClassVar[type[nn.Module]] = nn.Identity

    def _build(self, widths: tuple[int, ...]) -> None:
        self.layers = nn.ModuleList(type(self)._module(*sizes) for sizes in pairwise(widths[:-1]))
        self.norm = self._norm(widths[-2])
        self.head = nn.Linear(widths[-2], widths[-1])

    def advance(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        after = []
        for layer, before in zip(self.layers, state or [None] * len(self.layers), strict=True):
            x, own = layer(x, before)
            after.append(own)
        return self.head(self.norm(x)), after

    def _from_rest(self, x: Tensor) -> Tensor:
        if not all(t.is_cpu and t.dtype == torch.float32 for t in (x, *self.parameters())):
            return super()._from_rest(x)
        chain: list[Layer] = []
        for layer in self.layers:
            assert isinstance(layer, nn.RNNBase)
            forward, feedback, *biases = (layer.get_parameter(f"{name}_l0") for name in _WEIGHTS)
            chain += [_linear(forward, biases[0] + biases[1]), _Recurrence(feedback)]
        if not isinstance(self.norm, nn.Identity):
            logits: Tensor = self.head(self.norm(run_chain(chain, x)[0]))
            return logits
        return run_chain([*chain, _linear(self.head.weight, self.head.bias)], x)[0]


class RNN(_Recurrent):
    """h[t] = tanh(W x[t] + U h[t - 1] + b) in each hidden layer."""

    _module = nn.RNN


class LSTM(_Recurrent):
    """A long short-term memory in each hidden layer, as `torch.nn.LSTM` defines it."""

    _module = nn.LSTM


class LayerNormLSTM(LSTM):
    """The same, with a LayerNorm before the head."""

    _norm = nn.LayerNorm


_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _linear(weight: Tensor, bias: Tensor) -> Layer:
    return Synapses(partial(dict, weight=weight, bias=bias))


@dataclass(frozen=True)
class _Recurrence:
    """The `Layer` for `kernels`. `feedback` is (width, width), or (4 * width, width) for an LSTM."""

    feedback: Tensor

    def parameters(self) -> Tensors:
        return (self.feedback,)

    def forward(self, x: Tensor, parameters: Tensors, owns_x: bool) -> tuple[Sequence[Tensor], Tensors]:
        (steps, batch, drives), width = x.shape, self.feedback.shape[1]
        gates, hidden = x if owns_x else x.clone(), x.new_empty(steps, batch, width)
        cells = x.new_empty(2, steps, batch, width) if drives > width else None
        arrays = (self.feedback.t().contiguous(), gates, cells, hidden, x.new_zeros(batch, drives))
        kernels.forward(*map(address, arrays), steps, batch, width)
        return (hidden,), (gates, cells, hidden)

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        (gates, cells, hidden), d_hidden = saved, d_outputs[0]
        if d_hidden is None or gates is None or hidden is None:
            return None, (None,)
        steps, batch, width = hidden.shape
        d_x, carry = torch.empty_like(gates), hidden.new_zeros(2, batch, width)
        arrays = (self.feedback.contiguous(), gates, cells, hidden, d_hidden.contiguous(), carry, d_x)
        kernels.backward(*map(address, arrays), steps, batch, width)
        return d_x, (multiply(d_x[1:].flatten(0, 1).t(), hidden[:-1].flatten(0, 1)) if wanted[0] else None,)
