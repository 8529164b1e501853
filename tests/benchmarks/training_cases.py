"""The networks and inputs on which training is timed, with the ratios to reach."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import snntorch as snn
import torch
from torch import nn

BETA, ALPHA = 0.9, 0.5


@dataclass(frozen=True)
class Case:
    """A network, `build(**neuron_options)`, on input of shape (steps, batch, *frame).

    Attributes:
        density: The share of inputs that spike, or None for analog input.
        times_plain, times_fastest: The ratios to reach, to plain snnTorch and to the fastest peer.
        unrolled_steps: How many steps `torch.compile` gets as one graph. Its compile time grows with them.
    """

    network: str
    build: Callable[..., nn.Sequential]
    frame: tuple[int, ...]
    steps: int
    batch: int
    density: float | None = None
    times_plain: float | None = None
    times_fastest: float = 2
    unrolled_steps: int = 5

    @property
    def name(self):
        kind = "analog" if self.density is None else f"{self.density:.0%} spikes"
        return f"{self.network}, {self.steps:,} steps, batch {self.batch}, {kind}"

    def input(self):
        shape = (self.steps, self.batch, *self.frame)
        return torch.randn(shape) if self.density is None else (torch.rand(shape) < self.density).float()


def leaky(_width=None, **options):
    return snn.Leaky(BETA, init_hidden=True, **options)


def synaptic(_width, **options):
    return snn.Synaptic(ALPHA, BETA, init_hidden=True, **options)


def recurrent(width, **options):
    return snn.RLeaky(BETA, linear_features=width, init_hidden=True, **options)


def dense(widths, neuron=leaky, **settings):
    def build(**options):
        pairs = [(nn.Linear(a, b), neuron(b, **options)) for a, b in pairwise(widths)]
        return nn.Sequential(*(layer for pair in pairs for layer in pair))

    prefix = {leaky: "", synaptic: "`Synaptic` ", recurrent: "`RLeaky` "}[neuron]
    return Case(prefix + "-".join(map(str, widths)), build, widths[:1], **settings)


def pooled_currents(**options):
    """The network of snnTorch's convolution tutorial."""
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5), nn.MaxPool2d(2), leaky(**options)),
        *(nn.Conv2d(12, 32, 5), nn.MaxPool2d(2), leaky(**options)),
        *(nn.Flatten(), nn.Linear(512, 10), leaky(**options)),
    )


def pooled_spikes(**options):
    """The order that a chip runs."""
    return nn.Sequential(
        *(nn.Conv2d(2, 16, 3, padding=1), leaky(**options), nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), leaky(**options), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(2048, 10), leaky(**options)),
    )


small, wide = partial(dense, (192, 32, 32, 10)), partial(dense, (192, 128, 128, 10))

CASES = (
    small(steps=30, batch=32, times_plain=12, unrolled_steps=30),
    small(steps=30, batch=1, times_plain=12),
    dense((200, 40, 24, 10), steps=25, batch=50, times_plain=12),
    wide(steps=30, batch=32, times_plain=5, unrolled_steps=30),
    wide(steps=5, batch=32, times_plain=5),
    wide(steps=30, batch=256, times_plain=5),
    dense((700, 256, 256, 20), steps=100, batch=64, density=0.05, times_plain=3),
    dense((784, 300, 200, 10), steps=80, batch=48, density=0.1, times_plain=3),
    dense((40, 64, 10), steps=2000, batch=8, density=0.1),
    dense((192, 128, 10), synaptic, steps=30, batch=32),
    dense((192, 128, 10), recurrent, steps=30, batch=32, unrolled_steps=30),
    dense((700, 256, 20), recurrent, steps=100, batch=64, density=0.05),
    Case("12C5-MP2-32C5-MP2-10", pooled_currents, (1, 28, 28), 25, 32, 0.2, times_fastest=1),
    Case("16C3-AP2-32C3-AP2-10", pooled_spikes, (2, 32, 32), 20, 16, 0.05, times_fastest=1),
)


def with_tenfold_synapses(widths, neuron=leaky, **settings):
    wider = [round(width * 10**0.5) for width in widths]
    return dense(widths, neuron, **settings), dense(wider, neuron, **settings)


SCALED = (
    with_tenfold_synapses((192, 128, 128, 10), steps=30, batch=32),
    with_tenfold_synapses((700, 256, 256, 20), steps=50, batch=16, density=0.05),
    with_tenfold_synapses((192, 128, 10), recurrent, steps=30, batch=32),
    (replace(CASES[-1], batch=4), None),
)
