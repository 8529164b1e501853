"""Hand-made networks."""

from itertools import pairwise

import numpy as np

import neurodyn as nd
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import Dense, Neuron


def chain(*layers, inputs=None):
    """Each layer is (weight, neuron) or (weight, bias, neuron). They are named fc0, lif0, fc1, ..."""
    nodes, source = [], INPUT
    for k, (*dense, neuron) in enumerate(layers):
        nodes += [Node(f"fc{k}", Dense(*dense), (Edge(source),)), Node(f"lif{k}", neuron, (Edge(f"fc{k}"),))]
        source = f"lif{k}"
    return nd.Network((inputs or np.shape(layers[0][0])[1],), tuple(nodes), source)


def leaky(beta=0.9, reset="subtract", threshold=1.0, **options):
    return Neuron(beta, threshold, reset, **options)


def mlp(*widths, seed=0, gain=1.5, **neuron):
    rng = np.random.default_rng(seed)
    return chain(
        *(
            (rng.normal(0.3 / a, gain / a**0.5, (b, a)), rng.normal(0.05, 0.05, b), leaky(**neuron))
            for a, b in pairwise(widths)
        )
    )


def spikes(shape, density=0.2, seed=0):
    return (np.random.default_rng(seed).random(shape) < density).astype(np.float32)


def count_error(expected, found):
    """The summed spike-count error, as a fraction of the expected spikes."""
    return np.abs(expected.sum(axis=0) - found.sum(axis=0)).sum() / np.abs(expected.sum(axis=0)).sum()
