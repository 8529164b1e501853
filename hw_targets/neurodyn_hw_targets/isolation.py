"""The float network with one kind of the chip's rounding applied, to tell which kind does the damage."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from neurodyn_exporters.circuit import BIAS, Circuit, Layer
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Result
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.host import encode
from neurodyn_hw_targets.program import Program, SynapseGroup
from neurodyn_hw_targets.target import ACTIVATION_SHIFT

Cause = Literal["weights", "leak", "threshold", "input"]
CAUSES: tuple[Cause, ...] = get_args(Cause)


def run_rounded(
    causes: Collection[Cause], circuit: Circuit, program: Program, layers: Collection[str], x: Array
) -> Result:
    """Run in float with only these causes quantised, in the named layers.

    "threshold" is what the others leave: counting the membrane in whole units of an integer threshold, which
    rounds biases and floors sums. It has no float form, so compare the emulator with a run of the others.
    """
    if "input" in causes:
        x = (encode(program.input, x)[0] / program.input.scales).reshape(x.shape)
    for cause, change in (("weights", _with_rounded_weights), ("leak", _with_rounded_leak)):
        if cause in causes:
            changed = (change(layer, program) if layer.name in layers else layer for layer in circuit.layers)
            circuit = replace(circuit, layers=tuple(changed))
    return Reference(circuit).run(x)


def float_weights(program: Program, group: SynapseGroup) -> tuple[Edge, Wiring]:
    """The float connection that a group stands for."""
    target = program.population(group.target)
    depth, per_unit = 0, program.input.scales if group.source == INPUT else np.ones(group.wiring.shape[1])
    if group.source not in (INPUT, BIAS):
        source = program.population(group.source)
        depth = source.depth_steps
        per_unit = per_unit if source.payload_shift is None else source.scale / 2**source.payload_shift
    wiring = group.wiring.scaled(
        outputs=2.0 ** (group.exponent + ACTIVATION_SHIFT) / target.scale, inputs=per_unit
    )
    return Edge(group.source, group.delay_steps + 1 + depth - target.depth_steps), wiring


def _with_rounded_weights(layer: Layer, program: Program) -> Layer:
    connections = {edge: wiring for edge, wiring in layer.connections.items() if edge.source == BIAS}
    for group in program.groups:
        if group.target == layer.name and group.role == "weights" and not group.bit:
            edge, wiring = float_weights(program, group)
            connections[edge] = connections[edge].plus(wiring) if edge in connections else wiring
    return replace(layer, connections=connections)


def _with_rounded_leak(layer: Layer, program: Program) -> Layer:
    decays = program.population(layer.name).decays
    neuron = replace(layer.neuron, beta=decays["beta"], alpha=decays.get("alpha", layer.neuron.alpha))
    return replace(layer, neuron=neuron)
