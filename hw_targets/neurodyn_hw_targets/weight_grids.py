"""The values that a network's own weight tensors may take, if the compiler is to round nothing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neurodyn_exporters.circuit import BIAS, Circuit, to_circuit
from neurodyn_exporters.network import Edge, Network, Node
from neurodyn_exporters.ops import Array, Conv, Dense
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.isolation import float_weights
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.rounding import Grid


class WeightGrid(NamedTuple):
    """Whole multiples of `step`, from `low` to `high` times it. `step` has one entry, or one per output."""

    step: Array
    low: int
    high: int


def weight_grids(network: Network, program: Program) -> dict[str, WeightGrid]:
    """By Dense or Conv node, for a program with one synapse group per connection.

    A grid is exact if only scaling, BatchNorm and earlier pooling without overlap share the connection.
    """
    circuit, grids = to_circuit(network), {}
    for node in network.nodes:
        if isinstance(op := node.op, Dense | Conv):
            found = _connection(network, circuit, node, op)
            if grid := found and _grid(program, op.weight, *found):
                grids[node.name] = grid
    return grids


def _connection(
    network: Network, circuit: Circuit, node: Node, op: Dense | Conv
) -> tuple[str, Edge, Wiring] | None:
    """The first connection that changes when the node's weights do."""
    doubled = replace(node, op=replace(op, weight=2 * op.weight))
    changed = to_circuit(replace(network, nodes=tuple(doubled if n is node else n for n in network.nodes)))
    for layer, other in zip(circuit.layers, changed.layers, strict=True):
        for edge, wiring in layer.connections.items():
            if edge.source != BIAS and not np.array_equal(wiring.kernel, other.connections[edge].kernel):
                return layer.name, edge, wiring
    return None


def _grid(program: Program, weight: Array, layer: str, edge: Edge, wiring: Wiring) -> WeightGrid | None:
    mantissas = Grid.for_weights(wiring.kernel, program.target, 0, 0)
    steps: dict[Edge, Wiring] = {}
    for group in program.groups:
        if (group.target, group.role) == (layer, "weights") and not group.bit:
            one_step = group.wiring.with_kernel(np.full(group.wiring.kernel.shape, mantissas.granule))
            steps.update([float_weights(program, replace(group, wiring=one_step))])
    if edge not in steps:
        return None
    own, folded = np.abs(weight).reshape(len(weight), -1).max(axis=1), _row_peaks(wiring, len(weight))
    own = own if len(folded) == len(own) else own.max(keepdims=True)
    step = _row_peaks(steps[edge], len(weight)) * np.divide(
        own, folded, out=np.ones(len(own)), where=folded > 0
    )
    # A negative factor in between would swap the signs, so the range follows the node's own.
    top = mantissas.top // mantissas.granule
    return WeightGrid(step, -top * bool((weight < 0).any()), top * bool((weight > 0).any()))


def _row_peaks(wiring: Wiring, rows: int) -> Array:
    """The largest magnitude in each of `rows` output channels, or in all if the channels are others."""
    peaks = np.abs(wiring.kernel).max(axis=(0, 1))
    return np.asarray(peaks if len(peaks) == rows else peaks.max(keepdims=True))
