"""A model under training, as a simulator that a control task can play."""

import numpy.typing as npt
import torch
from torch import nn

from neurodyn.training.sequence import Forward
from neurodyn_exporters.capture import export
from neurodyn_exporters.circuit import to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, Simulator, as_array
from neurodyn_exporters.torch_discovery import convention_for
from neurodyn_exporters.torch_loop import Stepper
from neurodyn_exporters.torch_sandbox import shadow_copy, tensors_in
from neurodyn_hw_targets.lowering import depths


class Policy(Simulator):
    """Follows the model's weights as they change, on its device, and leaves its neurons' state alone."""

    def __init__(self, model: nn.Module, forward: Forward, sample: Array, device: torch.device) -> None:
        self._model, self._forward, self._device = model, forward, device
        self._convention = convention_for(model, torch.as_tensor(sample, device=device))
        self._stepper: Stepper | None = None

    def reset(self) -> None:
        self._stepper = None

    @torch.no_grad()
    def step(self, x: npt.ArrayLike) -> Array:
        if self._convention.steps is not None:
            raise InputError("a model with its own time loop cannot keep its state; give the task an encoder")
        self._stepper = self._stepper or Stepper(shadow_copy(self._model), self._convention)
        return as_array(tensors_in(self._stepper(torch.as_tensor(x, device=self._device)))[0])

    @torch.no_grad()
    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        return Result(as_array(self._forward(torch.as_tensor(x, device=self._device))))


def chip_latency_steps(model: nn.Module, sample: Array) -> int:
    """How late the compiled model answers."""
    circuit = to_circuit(export(model, torch.as_tensor(sample[0])))
    return depths(circuit)[circuit.output]
