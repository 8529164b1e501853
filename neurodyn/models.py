"""The default models: plain snnTorch modules that take one step per call."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from neurodyn.validation import require_between
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Shape

if TYPE_CHECKING:
    from torch import nn

MAX_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class Architecture:
    """Fully connected layers of Leaky neurons with threshold 1 and snnTorch's subtractive reset.

    Attributes:
        hidden: The width of each hidden layer.
        spiking_output: Whether the last layer spikes too. Otherwise it is a Linear head.
    """

    input_shape: Shape
    hidden: tuple[int, ...]
    outputs: int
    beta: float = 0.9
    spiking_output: bool = True

    def __post_init__(self) -> None:
        require_between(self, "beta", high=1)
        sizes = (*self.input_shape, *self.hidden, self.outputs)
        if not self.hidden or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise InputError(f"hidden must be one or more positive widths, such as (128,), not {self.hidden}")
        if (weights := sum(a * b for a, b in pairwise(self.widths))) > MAX_WEIGHTS:
            raise InputError(
                f"layers of {self.widths} need {weights:,} weights; the limit is {MAX_WEIGHTS:,}"
            )

    @property
    def widths(self) -> tuple[int, ...]:
        return math.prod(self.input_shape), *self.hidden, self.outputs

    def build(self, seed: int = 0) -> "nn.Sequential":
        """A new model with torch's usual initial weights, drawn from `seed` alone."""
        import snntorch
        from torch import nn

        from neurodyn.training.session import seeded

        layers: list[nn.Module] = [nn.Flatten()] if len(self.input_shape) > 1 else []
        with seeded(seed):
            for fan_in, fan_out in pairwise(self.widths):
                layers += [nn.Linear(fan_in, fan_out), snntorch.Leaky(beta=self.beta, init_hidden=True)]
        return nn.Sequential(*(layers if self.spiking_output else layers[:-1]))
