"""The forms' recurrences in snnTorch's own neurons, which are the ones that export and fuse.

Membranes are 0 at rest and 1 at the threshold.
"""

from typing import Any, cast

import snntorch as snn
import torch
from torch import Tensor, nn


class Gain(nn.Module):
    """A fixed factor, which compiling folds into the weights before it."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor

    def extra_repr(self) -> str:
        return f"{self.factor:.6g}"


class Synapse(nn.Module):
    """i[t] = alpha i[t - 1] + x[t]."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.current = snn.Leaky(alpha, reset_mechanism="none", init_hidden=True, output=True)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.current(x)[1])


def scaled(scale: float, *cells: nn.Module) -> nn.Module:
    modules = cells if scale == 1 else (Gain(scale), *cells)
    return modules[0] if len(modules) == 1 else nn.Sequential(*modules)


def weighted(inputs: int, outputs: int, bias: bool, scale: float, neurons: nn.Module) -> nn.Sequential:
    linear = nn.Linear(inputs, outputs, bias)
    with torch.no_grad():
        for parameter in linear.parameters():
            parameter.div_(scale)
    return nn.Sequential(linear, neurons)


def resetting(beta: float, level: float, **options: Any) -> nn.Module:
    """A spike sets the membrane to `level`: to 0 at once, and the decayed rest of it a step later."""
    if level == 0:
        return cast(nn.Module, snn.Leaky(beta, reset_mechanism="zero", init_hidden=True, **options))
    # With its default reset_delay, RLeaky would lose the input of the step after a spike.
    return _self_connected(beta, beta * level, reset_mechanism="zero", reset_delay=False, **options)


def subtracting(alpha: float | None, beta: float, drop: float, **options: Any) -> list[nn.Module]:
    """A spike takes `drop` from the membrane at the next step. The input current decays by `alpha`."""
    if drop == 1 and alpha is None:
        return [snn.Leaky(beta, init_hidden=True, **options)]
    if drop == 1:
        return [snn.Synaptic(alpha, beta, init_hidden=True, **options)]
    # RSynaptic would pass the drop through its synapse, so the synapse stands apart.
    membrane = _self_connected(beta, -drop, reset_mechanism="none", **options)
    return [membrane] if alpha is None else [Synapse(alpha), membrane]


def _self_connected(beta: float, weight: float, **options: Any) -> nn.Module:
    neurons = snn.RLeaky(beta, V=weight, all_to_all=False, learn_recurrent=False, init_hidden=True, **options)
    return cast(nn.Module, neurons)
