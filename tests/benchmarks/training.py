"""Time a training step through `accelerate` beside the plain snnTorch loop.

    python tests/benchmarks/training.py [--threads N]

A step is forward and backward, with a cross-entropy on spike counts. Weights are scaled until every layer
fires on about a tenth of its steps, because a silent network would flatter the sparse products.
"""

import argparse
from dataclasses import dataclass
from itertools import pairwise

import snntorch as snn
import torch
from snntorch import utils
from timing import fastest_seconds
from torch import nn

from neurodyn.acceleration import accelerate

FIRING_RATE = 0.1


@dataclass(frozen=True)
class Row:
    name: str
    plain_ms: float
    fused_ms: float
    target_ratio: float

    @property
    def ratio(self):
        return self.plain_ms / self.fused_ms


def leaky(_width=None):
    return snn.Leaky(beta=0.9, init_hidden=True)


def synaptic(_width):
    return snn.Synaptic(alpha=0.5, beta=0.9, learn_alpha=True, learn_beta=True, init_hidden=True)


def recurrent(width):
    return snn.RLeaky(beta=0.9, linear_features=width, init_hidden=True)


def dense(*widths, neuron=leaky):
    return nn.Sequential(*(layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), neuron(b))))


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5), nn.MaxPool2d(2), leaky()),
        *(nn.Conv2d(12, 32, 5), nn.MaxPool2d(2), leaky()),
        *(nn.Flatten(), nn.Linear(512, 10), leaky()),
    )


def spikes(*shape, rate):
    return (torch.rand(shape) < rate).float()


def cases():
    """Name, model, (time, batch, ...) input, and the ratio to reach."""
    analog = torch.randn(30, 32, 192)
    yield "192-32-32-10, 30 steps, batch 32", dense(192, 32, 32, 10), analog, 12
    yield "192-128-128-10, 30 steps, batch 32", dense(192, 128, 128, 10), analog, 5
    sparse = spikes(100, 64, 700, rate=0.05)
    yield "700-256-256-20, 100 steps, batch 64, 5% spikes", dense(700, 256, 256, 20), sparse, 3
    yield "Synaptic 192-128-10, learned decays", dense(192, 128, 10, neuron=synaptic), analog, 5
    yield "RLeaky 192-128-10", dense(192, 128, 10, neuron=recurrent), analog, 3
    yield "12C5-MP2-32C5-MP2-10, 25 steps, batch 32", convolutional(), spikes(25, 32, 1, 28, 28, rate=0.2), 1


def snntorch_loop(model, x):
    utils.reset(model)
    return torch.stack([model(step) for step in x])


@torch.no_grad()
def wake(model, x):
    """Scale the synapses before each layer of neurons until it fires at about FIRING_RATE."""
    for index, layer in enumerate(model):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = layer.weight
            layer.bias.zero_()
        elif isinstance(layer, snn.SpikingNeuron):
            for _ in range(20):
                rate = snntorch_loop(model[: index + 1], x[:, :4]).mean().item()
                weight *= min(2, (FIRING_RATE / max(rate, 1e-3)) ** 0.5)


def measure_case(name, model, x, target_ratio):
    wake(model, x)
    fast, labels = accelerate(model), torch.randint(10, x.shape[1:2])

    def train(run):
        model.zero_grad()
        nn.functional.cross_entropy(run(x).sum(0), labels).backward()

    plain, fused = fastest_seconds(lambda: train(lambda x: snntorch_loop(model, x)), lambda: train(fast))
    assert fast.fused, fast.reason
    return Row(name, plain * 1e3, fused * 1e3, target_ratio)


def measure():
    """One row per case, on torch's present number of threads."""
    torch.manual_seed(0)
    return [measure_case(*case) for case in cases()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    torch.set_num_threads(parser.parse_args().threads)
    print(
        f"{f'threads: {torch.get_num_threads()}':48}{'plain ms':>10}{'fused ms':>10}{'ratio':>8}{'target':>8}"
    )
    for row in measure():
        print(f"{row.name:48}{row.plain_ms:10.2f}{row.fused_ms:10.2f}{row.ratio:7.1f}x{row.target_ratio:7}x")


if __name__ == "__main__":
    main()
