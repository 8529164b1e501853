"""Giving small input features with large weights a finer scale of their own.

Raw tables mix features of very different sizes, and the weights make up for that. On one scale the small
features would round to nothing, and their weights would crowd out all the others.
"""

from dataclasses import replace

import numpy as np

from neurodyn_exporters.circuit import Circuit
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array

_LEAST_BOOST = 4  # smaller differences are usual among the weights of like features


def input_boosts(circuit: Circuit, x: Array) -> Array | None:
    """A power of two for each input, limited both by how small it is and by how large its weights are."""
    wirings = [w for layer in circuit.layers for edge, w in layer.connections.items() if edge.source == INPUT]
    if not wirings or not all(wiring.is_dense or wiring.kernel.shape[1:] == (1, 1) for wiring in wirings):
        return None
    peaks = np.maximum(x.max(axis=(0, 1)), -x.min(axis=(0, 1))).ravel().astype(np.float64)
    weights = sum(w.with_kernel(np.abs(w.kernel)).transposed() @ np.ones(w.shape[0]) for w in wirings)
    if not peaks.any() or not (usual := np.median(np.asarray(weights)[2 * peaks >= peaks.max()])):
        return None
    room = np.divide(peaks.max(), peaks, out=np.ones_like(peaks), where=peaks > 0)
    wanted = np.minimum(room, weights / usual)
    boosts = 2 ** np.floor(np.log2(np.clip(wanted, 1, 2.0**40)))
    return np.asarray(boosts, np.float32) if wanted.max() >= _LEAST_BOOST else None


def for_boosted_input(circuit: Circuit, boosts: Array) -> Circuit:
    """The circuit that gives the same output when its input is multiplied by `boosts`."""
    layers = (
        replace(
            layer,
            connections={
                edge: wiring.scaled(inputs=1 / boosts) if edge.source == INPUT else wiring
                for edge, wiring in layer.connections.items()
            },
        )
        for layer in circuit.layers
    )
    return replace(circuit, layers=tuple(layers))
