"""AdamW with gradient clipping, as one kernel call per tensor.

On a small model torch's optimiser spends far longer in Python than on arithmetic.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.lanes import kernel
from neurodyn_exporters.ops import Array

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8
DIVERGED = "training diverged: the gradient is not finite; lower the learning rate or the inputs"
_SMALLEST_MOMENT = np.float32(1e-30)  # a silent weight's moments would decay into slow denormal numbers
_NORM_GUARD = 1e-6  # as in torch's clip_grad_norm_


class Adam:
    """The updates of `torch.optim.AdamW` after `clip_grad_norm_`, up to rounding.

    Parameters that are not contiguous float32 on the CPU are handed to torch itself. `learning_rate` may be
    changed between updates.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
        max_gradient_norm: float | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.max_gradient_norm = math.inf if max_gradient_norm is None else max_gradient_norm
        fused = all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in self.parameters)
        self._torch = None if fused else torch.optim.AdamW(self.parameters, weight_decay=weight_decay)
        self._moments = [np.zeros((2, p.numel()), np.float32) for p in self.parameters if fused]
        self._updates = [0] * len(self.parameters)

    def descend(self, loss: Tensor) -> float:
        """Make one update, and return the gradient's norm before clipping."""
        for parameter in self.parameters:
            parameter.grad = None
        torch.autograd.backward(loss)
        return self.step()

    def step(self) -> float:
        """`descend`, for gradients that the parameters already hold."""
        return self._fused_step() if self._torch is None else self._torch_step(self._torch)

    def state(self) -> dict[str, Array]:
        """What `restore` needs to carry on, on the same kind of device."""
        if self._torch is None:
            return {"updates": np.array(self._updates)} | {str(i): m for i, m in enumerate(self._moments)}
        states = self._torch.state_dict()["state"]
        return {f"{i}.{name}": value.cpu().numpy() for i in states for name, value in states[i].items()}

    def restore(self, state: dict[str, Array]) -> None:
        if self._torch is None:
            self._updates = state["updates"].tolist()
            for i, moments in enumerate(self._moments):
                moments[...] = state[str(i)]
            return
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            index, name = key.split(".")
            states.setdefault(int(index), {})[name] = torch.tensor(value)
        self._torch.load_state_dict(self._torch.state_dict() | {"state": states})

    def _fused_step(self) -> float:
        gradients = {i: p.grad.numpy().ravel() for i, p in enumerate(self.parameters) if p.grad is not None}
        norm = _finite(math.sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients.values())))
        clip = min(1.0, self.max_gradient_norm / (norm + _NORM_GUARD))
        keep = 1 - self.learning_rate * self.weight_decay
        for i, gradient in gradients.items():
            self._updates[i] += 1
            rate = self.learning_rate / (1 - MEAN_DECAY ** self._updates[i])
            unbias = (1 - SQUARE_DECAY ** self._updates[i]) ** -0.5
            weights = self.parameters[i].detach().numpy().reshape(-1)
            _update(weights, gradient, self._moments[i], clip, keep, rate, unbias)
        # Autograd can then still notice a graph that was built on the old weights.
        torch.autograd.graph.increment_version(self.parameters)
        return norm

    def _torch_step(self, optimiser: torch.optim.Optimizer) -> float:
        norm = _finite(nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm).item())
        optimiser.param_groups[0]["lr"] = self.learning_rate
        optimiser.step()
        return norm


def _finite(norm: float) -> float:
    if not math.isfinite(norm):
        raise InputError(DIVERGED)
    return norm


@kernel
def _update(
    weights: Array, gradient: Array, moments: Array, clip: float, keep: float, rate: float, unbias: float
) -> None:
    single, means, squares = np.float32, moments[0], moments[1]
    for i in range(len(weights)):
        g = gradient[i] * single(clip)
        mean = means[i] + (g - means[i]) * single(1 - MEAN_DECAY)
        square = squares[i] * single(SQUARE_DECAY) + g * g * single(1 - SQUARE_DECAY)
        means[i] = single(0) if abs(mean) < _SMALLEST_MOMENT else mean
        squares[i] = single(0) if square < _SMALLEST_MOMENT else square
        step = single(rate) * mean / (np.sqrt(square) * single(unbias) + single(EPSILON))
        weights[i] = weights[i] * single(keep) - step
