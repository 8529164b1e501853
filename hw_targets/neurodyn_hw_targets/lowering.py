"""Choosing, for each layer, the Lava process that expresses it and the step at which it runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurodyn_exporters.circuit import BIAS, Circuit, Layer
from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Array, Reset
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import kept_per_step
from neurodyn_hw_targets.target import DECAY_BITS, UNITY, Target

Role = Literal["weights", "bias", "reset"]


@dataclass(frozen=True, eq=False)
class Lowered:
    """A layer in the shape of one Lava process, with integer decays and everything else still in float.

    Attributes:
        offset: What the chip's voltage lies above the float one, so that its threshold is positive.
        connections: The layer's own, and those that stand in for its reset and drift.
        sends_voltage: Whether other layers read its voltage, as a graded spike.
    """

    layer: Layer
    du: Array
    dv: Array
    offset: Array
    reset: Reset
    fires: bool
    membrane: Literal["current", "voltage"]
    sends_voltage: bool
    connections: dict[tuple[Edge, Role], Wiring]

    @property
    def threshold(self) -> Array:
        return np.asarray(self.layer.neuron.threshold + self.offset)

    @property
    def keep_u(self) -> Array:
        return kept_per_step(self.du, self.dv)[0]

    @property
    def keep_v(self) -> Array:
        return kept_per_step(self.du, self.dv)[1]


def lower(circuit: Circuit, target: Target) -> list[Lowered]:
    read = {edge.source for layer in circuit.layers for edge in layer.connections}
    return [
        _lower(layer, layer.neuron.emits == "voltage" and layer.name in read, target)
        for layer in circuit.layers
    ]


def decay_code(keep: Array, target: Target) -> Array:
    """The nearest 4096 * (1 - keep) that the target can hold, from 0 to 4096."""
    step = 1 << (DECAY_BITS - target.decay_bits)
    return (np.rint((1 - keep.astype(np.float64)) * UNITY / step) * step).astype(np.int32)


def _lower(layer: Layer, sends_voltage: bool, target: Target) -> Lowered:
    neuron = layer.neuron
    fires = neuron.emits == "spikes" or neuron.reset != "none"
    in_current = not sends_voltage and _membrane_fits_current(layer, fires)
    reset = _process_reset(layer, fires, in_current, sends_voltage)
    if (reset != "zero" or sends_voltage) and not (
        target.programmable_neurons and _can_send(target, sends_voltage)
    ):
        raise CompileError(
            f"layer {layer.name!r}: {_why_custom(layer, sends_voltage)}, which {target.name} lacks"
        )
    keep_u, keep_v = (neuron.beta, 0 * neuron.beta) if in_current else (neuron.alpha, neuron.beta)
    du, dv = np.maximum(decay_code(keep_u, target), 1) - 1, np.minimum(decay_code(keep_v, target), UNITY - 1)
    offset = _voltage_offset(layer, reset) if fires else np.zeros(layer.size)
    connections: dict[tuple[Edge, Role], Wiring] = {
        (edge, "bias" if edge.source == BIAS else "weights"): wiring
        for edge, wiring in layer.connections.items()
    }
    # The first step lifts the voltage to its offset. Later ones only make up for the leak.
    # snnTorch's subtraction also acts in the first step, if the threshold is below the voltage at rest.
    first = neuron.beta * offset - (
        np.minimum(neuron.threshold, 0) if offset.any() and neuron.reset == "subtract" else 0
    )
    _add_to_voltage(connections, layer, Edge(BIAS), neuron.drift + (1 - neuron.beta) * offset + first)
    _add_to_voltage(connections, layer, Edge(BIAS, 1), -first)
    _add_to_voltage(connections, layer, Edge(layer.name, 1), _reset_jump(layer, in_current, offset))
    membrane: Literal["current", "voltage"] = "current" if in_current else "voltage"
    return Lowered(layer, du, dv, offset, reset, fires, membrane, sends_voltage, connections)


def _membrane_fits_current(layer: Layer, fires: bool) -> bool:
    """Whether the stock LIF's u, which no spike resets, can be the membrane, with v left memoryless."""
    neuron = layer.neuron
    if neuron.alpha.any():
        return False
    if not fires:
        return not neuron.beta.any()  # u clears exactly, and v does not
    # The self-synapse resets u a step later, which only the spikes cannot tell.
    hidden_until_next_step = neuron.reset == "subtract-same-step" and neuron.emits == "spikes"
    return neuron.reset in ("none", "subtract") or hidden_until_next_step


def _process_reset(layer: Layer, fires: bool, in_current: bool, sends_voltage: bool) -> Reset:
    neuron = layer.neuron
    if neuron.v_reset.any() and neuron.emits == "voltage":
        raise CompileError(
            f"layer {layer.name!r}: a chip resets to 0, so read its spikes or set v_reset to 0"
        )
    same_spikes_as_zero = neuron.reset == "zero-next-step" and neuron.emits == "spikes"
    return "zero" if in_current or same_spikes_as_zero or not (fires or sends_voltage) else neuron.reset


def _can_send(target: Target, sends_voltage: bool) -> bool:
    return target.payload_bits > 1 or not sends_voltage


def _why_custom(layer: Layer, sends_voltage: bool) -> str:
    if sends_voltage:
        return "feed the next layer spikes; its voltage needs programmable neurons with graded spikes"
    kind = "a current-based neuron" if layer.neuron.alpha.any() else "a neuron"
    return (
        f"use Leaky with its default reset_delay, or a plain reset to zero; {kind} with the reset "
        f"{layer.neuron.reset!r} needs programmable neurons"
    )


def _voltage_offset(layer: Layer, process_reset: Reset) -> Array:
    """A chip's threshold is unsigned, and a layer shares one, so each neuron's must scale to it."""
    neuron, threshold = layer.neuron, layer.neuron.threshold.astype(np.float64)
    if (threshold > 0).all() or not threshold.any():
        return np.zeros(layer.size)
    if neuron.emits == "voltage" or process_reset not in ("zero", "none"):
        raise CompileError(
            f"layer {layer.name!r}: a threshold is {threshold.min():g}, but with the reset "
            f"{neuron.reset!r} or a "
            "voltage as output a chip needs it positive; keep thresholds above 0"
        )
    offset = np.where(threshold > neuron.v_reset, -neuron.v_reset, np.abs(threshold).max() - threshold)
    return np.asarray(offset * (threshold <= 0))


def _reset_jump(layer: Layer, in_current: bool, offset: Array) -> Array:
    """What a spike must add to the voltage one step later, beyond what the process does itself."""
    neuron = layer.neuron
    if in_current and neuron.reset == "subtract":
        return -neuron.threshold
    if in_current and neuron.reset == "subtract-same-step":
        return -neuron.beta * neuron.threshold
    return np.asarray(neuron.beta * (neuron.v_reset + offset) * neuron.reset.startswith("zero"))


def _add_to_voltage(
    connections: dict[tuple[Edge, Role], Wiring], layer: Layer, edge: Edge, amount: Array
) -> None:
    """Send `amount` through the current, and take back a step later what the current would keep of it."""
    later = Edge(edge.source, edge.delay_steps + 1)
    for when, values in (
        (edge, amount.astype(np.float64)),
        (later, -layer.neuron.alpha * amount.astype(np.float64)),
    ):
        if values.any():
            wiring = Wiring.dense(values[:, None]) if edge.source == BIAS else Wiring.diagonal(values)
            key: tuple[Edge, Role] = when, "bias" if edge.source == BIAS else "reset"
            connections[key] = connections[key].plus(wiring) if key in connections else wiring


def depths(circuit: Circuit) -> dict[str, int]:
    """How many steps each source runs behind the float network, given that every synapse costs one."""
    depth = {INPUT: 0, BIAS: 0, **{layer.name: 1 for layer in circuit.layers}}
    for _ in range(len(circuit.layers) + 1):
        raised = None
        for layer in circuit.layers:
            needed = max((depth[e.source] + 1 - e.delay_steps for e in layer.connections), default=0)
            if needed > depth[layer.name]:
                depth[layer.name], raised = needed, raised or layer.name
        if raised is None:
            return depth
    raise CompileError(
        f"layer {raised!r}: it is in a loop with fewer steps of delay than layers, but every synapse costs a "
        "chip one step; delay each connection of the loop by a step"
    )
