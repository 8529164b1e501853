"""Export an snnTorch model as it is written: exact, or refused."""

import math
from typing import Any

import torch
from torch import nn

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import Network
from neurodyn_exporters.torch_network import to_network
from neurodyn_exporters.torch_replay import verify
from neurodyn_exporters.torch_simulator import SnnTorch


def export(model: nn.Module, sample: Any, *, dt: float = 1e-4) -> Network:
    """The network that `model` is in eval mode, whose output is the model's first result at each step.

    The model, its state and the global RNG are left as they were.

    Args:
        sample: Whatever `model(...)` takes, as tensors or arrays; a tuple for several arguments.
        dt: Seconds per step. It only sets the time constants of a NIR file.

    Raises:
        ExportError: A layer has no faithful mapping, or the network differs from the model on replay.
    """
    if not 0 < dt < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt}")
    with torch.random.fork_rng(devices=[]):
        copy = SnnTorch(model, sample)
        network = to_network(copy.graph, dt)
        verify(network, copy)
    return network
