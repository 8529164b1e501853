"""The module that `accelerate` returns."""

from typing import Any

import snntorch as snn
import torch
from snntorch import utils
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from neurodyn.acceleration import neuron_kernels as kernels
from neurodyn.acceleration.chain import Layer, run_chain
from neurodyn.acceleration.neurons import Neurons
from neurodyn.acceleration.surrogates import recognise
from neurodyn.acceleration.synapses import Synapses
from neurodyn_exporters.errors import InputError


def _layer(module: Any) -> Layer | None:
    kind = type_before_parametrizations(module)
    if kind is nn.Linear:
        return Synapses(module)
    if kind is not snn.Leaky or not module.init_hidden or module.inhibition or module.state_quant:
        return None
    surrogate = recognise(module.spike_grad)
    rule = {"subtract": kernels.SUBTRACT, "zero": kernels.FORGET, "none": 0}[module.reset_mechanism]
    return surrogate and Neurons(
        lambda: (module.beta, module.threshold, module.graded_spikes_factor, None, None, None, None),
        rule | kernels.EAGER if rule and not module.reset_delay else rule,
        surrogate,
        has_current=False,
        clamps=True,
    )


class Accelerated(nn.Module):
    """`model` over whole (time, batch, ...) sequences, from rest."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        layers = [_layer(module) for module in model.children()]
        self._layers = [layer for layer in layers if layer is not None]
        self.fused = type(model) is nn.Sequential and None not in layers
        self.reason = None if self.fused else "the model is not a Sequential of Linear and Leaky"

    def forward(self, x: Tensor) -> Any:
        if self.fused and x.dtype == torch.float32 and x.is_cpu:
            modules = list(self.model.children())
            if x.shape[-1] != getattr(modules[0], "in_features", x.shape[-1]):
                raise InputError(f"x has shape {tuple(x.shape)}, which the first layer cannot take")
            outputs = run_chain(self._layers, x)
            return outputs if getattr(modules[-1], "output", False) else outputs[0]
        utils.reset(self.model)
        steps = [self.model(step) for step in x]
        if isinstance(steps[0], Tensor):
            return torch.stack(steps)
        return tuple(map(torch.stack, zip(*steps, strict=True)))


def accelerate(model: nn.Module) -> Accelerated:
    """A module that shares `model`'s parameters and runs a whole (time, batch, ...) tensor."""
    return Accelerated(model)
