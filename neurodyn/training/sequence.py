"""Any model as a function from a (time, batch, ...) tensor to its first result at each step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from neurodyn.acceleration import accelerate
from neurodyn.baselines import Baseline
from neurodyn_exporters.torch_convention import Convention
from neurodyn_exporters.torch_discovery import convention_for
from neurodyn_exporters.torch_graph import Returned
from neurodyn_exporters.torch_sandbox import tensors_in
from neurodyn_exporters.torch_simulator import SnnTorch

Forward = Callable[[Tensor], Tensor]


def over_time(model: nn.Module) -> Forward:
    """Runs from rest, with gradients. A model with its own time loop is given its input as it takes it."""
    return model if isinstance(model, Baseline) else _OverTime(model)


class _OverTime:
    def __init__(self, model: nn.Module) -> None:
        self._fast = accelerate(model)
        self._convention: Convention | None = None
        self._returned: Returned | None = None

    def __call__(self, x: Tensor) -> Tensor:
        model = self._fast.model
        self._convention = how = self._convention or convention_for(model, x)
        if how.steps is None:
            return tensors_in(self._fast(x))[0]
        whole = how.whole_input(x)
        self._returned = self._returned or SnnTorch(model, whole).graph.returns
        return _by_step(tensors_in(self._fast(whole)), self._returned, len(x))


def _by_step(tensors: list[Tensor], returned: Returned, steps: int) -> Tensor:
    """A result that the model has already reduced is spread evenly over the steps."""
    if returned.over_time == "stack":
        return tensors[0].movedim(returned.time_axis, 0)
    if returned.over_time == "list":
        return torch.stack(tensors[:steps])
    return (tensors[0] / steps if returned.over_time == "sum" else tensors[0]).expand(
        steps, *tensors[0].shape
    )
