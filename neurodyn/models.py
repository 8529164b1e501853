"""The default models: plain snnTorch modules that take one step per call."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, get_args

from neurodyn.validation import require_between, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Shape

if TYPE_CHECKING:
    from torch import nn

MAX_WEIGHTS = 1 << 28

Surrogate = Literal["atan", "fast_sigmoid", "sigmoid"]


@dataclass(frozen=True)
class Architecture:
    """Fully connected layers of Leaky neurons with snnTorch's subtractive reset.

        u[t] = beta * u[t - 1] + I[t] - threshold * S[t - 1],   S[t] = u[t] > threshold

    Attributes:
        hidden: The width of each hidden layer.
        spiking_output: Whether the last layer spikes too. Otherwise it is a Linear head.
        learn_threshold: Train a threshold for each neuron, starting from 1.
        learn_beta: Train a leak for each neuron, starting from `beta`.
        surrogate: The snnTorch surrogate that stands in for a spike's derivative.
        slope: Its sharpness. By default snnTorch's: 2 for "atan" and 25 for the sigmoids.
        recurrent: Whether the spikes of each hidden layer also feed back into all of it, as in RLeaky.
    """

    input_shape: Shape
    hidden: tuple[int, ...]
    outputs: int
    beta: float = 0.9
    spiking_output: bool = True
    learn_threshold: bool = False
    learn_beta: bool = False
    surrogate: Surrogate = "atan"
    slope: float | None = None
    recurrent: bool = False

    def __post_init__(self) -> None:
        require_between(self, "beta", high=1)
        require_number(self, *["slope"] * (self.slope is not None), above=0)
        if self.surrogate not in (known := get_args(Surrogate)):
            raise InputError(f"there is no surrogate {self.surrogate!r}; choose {', '.join(known)}")
        sizes = (*self.input_shape, *self.hidden, self.outputs)
        if not self.hidden or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise InputError(f"hidden must be one or more positive widths, such as (128,), not {self.hidden}")
        feedback = self.recurrent * sum(width**2 for width in self.hidden)
        if (weights := feedback + sum(a * b for a, b in pairwise(self.widths))) > MAX_WEIGHTS:
            raise InputError(
                f"layers of {self.widths} need {weights:,} weights; the limit is {MAX_WEIGHTS:,}"
            )

    @property
    def widths(self) -> tuple[int, ...]:
        return math.prod(self.input_shape), *self.hidden, self.outputs

    def build(self, seed: int = 0) -> "nn.Sequential":
        """A new model with torch's usual initial weights, drawn from `seed` alone."""
        from torch import nn

        from neurodyn.training.session import seeded

        layers: list[nn.Module] = [nn.Flatten()] if len(self.input_shape) > 1 else []
        with seeded(seed):
            for depth, (fan_in, fan_out) in enumerate(pairwise(self.widths)):
                recurrent = self.recurrent and depth < len(self.hidden)
                layers += [nn.Linear(fan_in, fan_out), self._neurons(fan_out, recurrent)]
        return nn.Sequential(*(layers if self.spiking_output else layers[:-1]))

    def _neurons(self, width: int, recurrent: bool) -> "nn.Module":
        import snntorch.surrogate
        import torch

        make_surrogate = getattr(snntorch.surrogate, self.surrogate)
        kind = partial(snntorch.RLeaky, linear_features=width) if recurrent else snntorch.Leaky
        neurons: nn.Module = kind(
            beta=torch.full((width,), float(self.beta)) if self.learn_beta else self.beta,
            threshold=torch.ones(width) if self.learn_threshold else 1.0,
            spike_grad=make_surrogate() if self.slope is None else make_surrogate(self.slope),
            learn_beta=self.learn_beta,
            learn_threshold=self.learn_threshold,
            init_hidden=True,
        )
        return neurons
