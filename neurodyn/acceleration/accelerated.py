"""The module that `accelerate` returns."""

import math
from collections import deque
from typing import Any

from torch import Tensor, nn

from neurodyn.acceleration.obstacles import call_obstacle, fingerprint, module_obstacle
from neurodyn.acceleration.planning import Plan, make_plan
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.simulator import as_array, require_finite

_KEPT_PLANS = 256  # a loop inside the model needs one for each length and mode


class Accelerated(nn.Module):
    """A snnTorch model over whole sequences. `accelerate` makes one.

    Attributes:
        model: The model itself, not a copy.
        reason: Why the latest call ran the plain loop, or None if it ran fused kernels. Before the first
            call it covers only what shows without running the model.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
        self.model, self.training = model, model.training
        self.reason = module_obstacle(model)
        self._plans: deque[tuple[object, Plan]] = deque(maxlen=_KEPT_PLANS)

    @property
    def fused(self) -> bool:
        return self.reason is None

    @property
    def plain_model(self) -> nn.Module:
        """What `export` and `check` work on, if they are given this module."""
        return self.model

    def forward(self, x: Tensor) -> Any:
        """Run (time, batch, ...) from rest, and give what the model returns, stacked over time.

        A model with the time loop inside takes and returns what it does when it is called itself.
        """
        _require_input(x)
        obstacle = call_obstacle(x)
        key = (obstacle, fingerprint(self.model))
        plan = next((plan for known, plan in self._plans if plan.fits(x) and known == key), None)
        if plan is None:
            plan = make_plan(self.model, x, obstacle)
            self._plans.appendleft((key, plan))
        self.reason = plan.reason
        result = plan.run(x)
        # A model that counts or logs its calls should not be examined again for that.
        if plan.reason and (after := (obstacle, fingerprint(self.model))) != key:
            self._plans.appendleft((after, plan))
        return result

    def extra_repr(self) -> str:
        return "fused" if self.fused else f"plain loop: {self.reason}"

    def __getstate__(self) -> dict[str, Any]:
        """Plans point at this model's modules, so a copy makes its own."""
        return vars(self) | {"_plans": deque(maxlen=_KEPT_PLANS)}


def _require_input(x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise InputError(f"input must be a torch.Tensor, not {type(x).__name__}; use torch.as_tensor")
    if x.ndim < 2 or not x.numel() or x.is_sparse:
        raise InputError(
            f"input has shape {tuple(x.shape)}, but must be a dense (time, batch, ...), not empty"
        )
    if x.is_floating_point() and not math.isfinite(x.detach().sum()):
        require_finite(as_array(x))


def accelerate(model: nn.Module) -> Accelerated:
    """A module that shares `model`'s parameters, and runs a whole (time, batch, ...) tensor from rest.

    It runs a layer at a time with fused kernels, giving the plain loop's spikes and gradients. What it
    cannot fuse runs the plain loop; `fused` and `reason` say which.
    """
    return model if isinstance(model, Accelerated) else Accelerated(model)
