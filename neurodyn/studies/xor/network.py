"""The study's narrow, deep network of SRM neurons, and its training."""

import math
from typing import Any

import numpy as np
import torch
from snntorch.surrogate import fast_sigmoid
from torch import nn

from neurodyn.acceleration import accelerate
from neurodyn.tasks.xor import CHANNELS
from neurodyn.theory.forms import SRM
from neurodyn.training.adam import Adam
from neurodyn.training.session import seeded
from neurodyn_exporters.ops import Array

DECAY = 0.9
FORM = SRM.of_decay(DECAY)
SURROGATE_SLOPE = 2
RELAY_WEIGHT = 1.2  # just over the threshold, so that each spike starts by being passed on


def build(width: int, depth: int, outputs: int, seed: int) -> nn.Sequential:
    """`depth` spiking layers without biases, and an affine head.

    Layers after the first start near the identity. From random weights, deep narrow stacks learn badly.
    """
    with seeded(seed):
        weights = [0.5 + 0.5 * torch.randn(width, len(CHANNELS))]
        weights += [
            RELAY_WEIGHT * torch.eye(width) + 0.1 / math.sqrt(width) * torch.randn(width, width)
            for _ in range(depth - 1)
        ]
        head = _linear(0.1 * torch.randn(outputs, width), bias=True)
        pairs = [(_linear(weight), FORM.neurons(fast_sigmoid(SURROGATE_SLOPE))) for weight in weights]
    return nn.Sequential(*(layer for pair in pairs for layer in pair), head)


def _linear(weight: torch.Tensor, *, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias)
    layer.weight.data = weight
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def trace(output: Any) -> Any:
    """The readout, sum over t of 0.9^(last - t) output[t], of a (time, batch, classes) array or tensor."""
    kernel = DECAY ** np.arange(len(output), dtype=np.float32)[::-1]
    if isinstance(output, torch.Tensor):
        return torch.tensordot(torch.as_tensor(kernel), output, 1)
    return np.tensordot(kernel, output, 1)


def weight_matrices(model: nn.Sequential) -> list[Array]:
    """Views of each Linear's weights, from the first layer to the head."""
    return [layer.weight.detach().numpy() for layer in model if isinstance(layer, nn.Linear)]


def fit(model: nn.Sequential, x: Array, labels: Array, epochs: int, learning_rate: float) -> None:
    """Full-batch Adam on the cross-entropy of `trace`, with cosine decay. `x` is (time, samples, 3).

    The layers between the first and the head share one step between them, since their effects compound.
    """
    fast, optimiser = accelerate(model), Adam(model.parameters())
    inputs, targets = torch.as_tensor(x), torch.as_tensor(labels)
    relays = weight_matrices(model)[1:-1]
    for epoch in range(epochs):
        optimiser.learning_rate = learning_rate * math.cos(math.pi / 2 * epoch / epochs) ** 2
        before = [weights.copy() for weights in relays]
        optimiser.descend(nn.functional.cross_entropy(trace(fast(inputs)), targets))
        for weights, old in zip(relays, before, strict=True):
            weights[:] = old + (weights - old) / len(relays)
