"""Turning scaled layers into populations and synapse groups, with a record of what that loses."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Array, Neuron, Shape
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets import scales
from neurodyn_hw_targets.calibration import Calibration
from neurodyn_hw_targets.lowering import Role
from neurodyn_hw_targets.program import InputFormat, Loss, Population, SynapseGroup
from neurodyn_hw_targets.ranges import membrane_memory, memory_steps
from neurodyn_hw_targets.rounding import Connection, Part, single_group, two_groups, whole_groups
from neurodyn_hw_targets.scales import Scaled
from neurodyn_hw_targets.target import ACTIVATION_SHIFT, MAX_BIAS_MANTISSA, MAX_THRESHOLD, Target

# Membrane errors, in thresholds.
SPLIT_ABOVE = 0.025  # a connection gets a second group if its rounding costs more than this
SPLIT_OUTLIERS_ABOVE = 0.01  # or this, where a few outliers make that group cheap
SPLIT_UNTIL = 0.002
CONSTANT_TOLERANCE = 0.01  # for a bias or a reset
MAX_TRIM = 0.5  # so that it cannot fire a silent neuron

MAX_COARSE_SHARE = 0.5


class Quantised(NamedTuple):
    population: Population
    groups: list[SynapseGroup]
    losses: list[Loss]


class _Rounded(NamedTuple):
    """A connection in accumulator units, and the groups that stand for it."""

    edge: Edge
    role: Role
    wiring: Wiring
    parts: list[Part]

    @property
    def kernel(self) -> Array:
        return sum((part.weights for part in self.parts), np.zeros_like(self.wiring.kernel))


@dataclass(frozen=True)
class Quantiser:
    scaled: dict[str, Scaled]
    depth: dict[str, int]
    calibration: Calibration
    target: Target
    split: bool

    def quantise(self, input_shape: Shape) -> tuple[InputFormat, list[Quantised]]:
        """Round with the coarsest input scale that will do, then raise it as far as the exponents allow."""
        from_input = [
            self._weigh(layer, edge)
            for layer in self.scaled.values()
            for edge in layer.lowered.layer.connections
            if edge.source == INPUT
        ]
        lowest, highest = scales.input_scale_range(from_input, self.calibration, self.target)
        rounded = {name: self._round_layer(layer, lowest) for name, layer in self.scaled.items()}
        exponents = [
            p.exponent for rs in rounded.values() for r in rs if r.edge.source == INPUT for p in r.parts
        ]
        shift = min(highest, min(exponents, default=highest) - self.target.min_weight_exponent)
        form = self._input_format(input_shape, shift)
        return form, [
            self._finish(self.scaled[name], connections, form) for name, connections in rounded.items()
        ]

    def _input_format(self, shape: Shape, shift: int) -> InputFormat:
        high = max(int(self.calibration.input_limit * 2.0**shift), 1)
        signed = self.calibration.signed or self.target.payload_bits > 1
        whole_numbers = self.calibration.whole_numbers and shift == 0
        return InputFormat(shape, 2.0**shift, -high * signed, high, whole_numbers=whole_numbers)

    def _weigh(self, layer: Scaled, edge: Edge) -> Connection:
        return scales.weigh(layer.lowered, edge, layer.scale, self.scaled, self.calibration, self.target)

    def _round_layer(self, layer: Scaled, input_shift: int) -> list[_Rounded]:
        lowered, rounded = layer.lowered, []
        for (edge, role), wiring in lowered.connections.items():
            if role == "weights":
                connection = self._weigh(layer, edge)
                if edge.source == INPUT:
                    floor = self.target.min_weight_exponent + input_shift
                    connection = replace(connection, grid=replace(connection.grid, min_exponent=floor))
                rounded.append(
                    _Rounded(edge, role, connection.wiring, self._round_weights(layer, connection))
                )
            else:
                wiring = wiring.scaled(outputs=layer.scale)
                tolerance = (
                    CONSTANT_TOLERANCE
                    * layer.resolution
                    / float(membrane_memory(lowered, self.calibration.steps).max())
                )
                rounded.append(
                    _Rounded(edge, role, wiring, whole_groups(wiring.kernel, self.target, tolerance))
                )
        return rounded

    @property
    def _spiking_input(self) -> bool:
        return self.calibration.whole_numbers or not self.calibration.measured

    def _round_weights(self, layer: Scaled, connection: Connection) -> list[Part]:
        kernel = connection.wiring.kernel
        single = single_group(connection, kernel)
        if self.split and single.noise > layer.resolution * (
            SPLIT_OUTLIERS_ABOVE if connection.has_outliers else SPLIT_ABOVE
        ):
            tolerance = SPLIT_UNTIL * layer.resolution
            split = two_groups(connection, kernel, self.target, tolerance, MAX_COARSE_SHARE)
            if split.noise < 0.7 * single.noise:
                return split.parts
        return single.parts

    def _finish(self, layer: Scaled, connections: list[_Rounded], form: InputFormat) -> Quantised:
        lowered, name = layer.lowered, layer.lowered.layer.name
        groups = [group for rounded in connections for group in self._groups(name, rounded, form)]
        trim = self._trim(layer, connections, groups, form)
        bias_exp = np.ceil(np.log2(np.maximum(np.abs(trim) / MAX_BIAS_MANTISSA, 1))).astype(np.int32)
        population = Population(
            name,
            lowered.layer.shape,
            lowered.du,
            lowered.dv,
            layer.resolution * bool(lowered.threshold.any()) if lowered.fires else MAX_THRESHOLD,
            np.rint(trim / 2.0**bias_exp).astype(np.int32),
            bias_exp,
            layer.scale * 2**ACTIVATION_SHIFT,
            lowered.reset,
            lowered.fires,
            layer.payload_shift,
            min(scales.PAYLOAD_PEAK * scales.PAYLOAD_HEADROOM, 2 ** (self.target.payload_bits - 1)) - 1 or 1,
            self.depth[name],
            lowered.membrane,
        )
        losses = [self._loss(layer, rounded) for rounded in connections]
        losses += _leak_losses(lowered.layer.neuron, population)
        return Quantised(population, groups, losses + self._input_losses(name, connections, form))

    def _groups(self, name: str, rounded: _Rounded, form: InputFormat) -> list[SynapseGroup]:
        source, delay_steps = rounded.edge
        delay_steps += self.depth[name] - self.depth[source] - 1
        shift = round(math.log2(form.scale)) if source == INPUT else 0
        groups = [
            SynapseGroup(
                source,
                name,
                rounded.wiring.with_kernel(part.mantissas.astype(np.int16)),
                part.exponent - shift,
                delay_steps,
                rounded.role,
                fine=number > 0,
            )
            for number, part in enumerate(rounded.parts)
            if part.mantissas.any()
        ]
        if source != INPUT or self.target.payload_bits > 1:
            return groups
        return [line for group in groups for line in _binary_lines(group, form)]

    def _trim(
        self, layer: Scaled, connections: list[_Rounded], groups: list[SynapseGroup], form: InputFormat
    ) -> Array:
        """The LIF's own bias, in state units, that cancels the mean error of rounding and flooring.

        It is far finer than a synapse, but also acts in silence and before the layer's turn: hence the cap.
        """
        lowered, signals = layer.lowered, self.calibration.signals
        # Where the host reads u, the bias cannot reach it. A threshold of zero leaves no room for one.
        read_before_bias = lowered.layer.neuron.emits == "voltage" and lowered.membrane == "current"
        if read_before_bias or not lowered.threshold.any():
            return np.zeros(lowered.layer.size)
        missing = sum((self._floor_loss(group, form) for group in groups), np.zeros(lowered.layer.size))
        for rounded in connections:
            source = rounded.edge.source
            unit = scales.sent_unit(self.scaled, source)
            mean = signals[source].mean(axis=(0, 1)) / (1 if unit is None else unit)
            missing += rounded.wiring.with_kernel(rounded.wiring.kernel - rounded.kernel) @ mean
        trim = missing * memory_steps(lowered.keep_u, self.calibration.steps / 2 + 1)
        # Spike trains may fall silent for any time, whereas an analog input hardly does.
        silence_steps = np.inf if self._spiking_input else 4 * self.calibration.steps
        cap = MAX_TRIM * layer.resolution / memory_steps(lowered.keep_v, silence_steps)
        return np.asarray(np.clip(trim, -cap, cap) * 2**ACTIVATION_SHIFT)

    def _floor_loss(self, group: SynapseGroup, form: InputFormat) -> Array:
        """What the group's shift floors away in an average step, for each neuron."""
        wiring, signal = group.wiring, self.calibration.signals[group.source]
        common = int(np.bitwise_or.reduce(wiring.kernel, axis=None))
        smallest = (common & -common) * 2.0**group.exponent
        if group.source == INPUT and self._spiking_input and group.bit is None:
            smallest *= max(form.scale, 1)
        if smallest >= 1:
            return np.zeros(wiring.shape[0])
        silent = np.log(np.maximum(np.mean(signal == 0, axis=(0, 1)), 1e-9))
        return np.asarray((1 - np.exp(wiring.with_kernel(wiring.kernel != 0) @ silent)) * (1 - smallest) / 2)

    def _loss(self, layer: Scaled, rounded: _Rounded) -> Loss:
        source, wanted, kernel = rounded.edge.source, rounded.wiring.kernel, rounded.kernel
        unit = scales.sent_unit(self.scaled, source)
        error = rounded.wiring.with_kernel(kernel - wanted)
        error = error.scaled(outputs=1 / layer.scale, inputs=None if unit is None else 1 / unit)
        zeroed = rounded.wiring.with_kernel((wanted != 0) & (kernel == 0)).synapses
        origin = {"weights": f"weights from {source!r}", "bias": "bias", "reset": "reset"}[rounded.role]
        detail = f"{origin} in {len(rounded.parts)} {'group' if len(rounded.parts) == 1 else 'groups'}"
        return Loss(layer.lowered.layer.name, rounded.role, detail, float(np.abs(error.kernel).max()), zeroed)

    def _input_losses(self, name: str, connections: list[_Rounded], form: InputFormat) -> list[Loss]:
        exact = self.calibration.whole_numbers and form.scale >= 1
        if exact or not any(rounded.edge.source == INPUT for rounded in connections):
            return []
        return [Loss(name, "input", f"input in steps of {1 / form.scale:.4g}", 0.5 / form.scale)]


def _binary_lines(group: SynapseGroup, form: InputFormat) -> list[SynapseGroup]:
    """One copy of the group for each bit of the input. In two's complement the top bit counts negatively."""
    lines = [replace(group, bit=bit, exponent=group.exponent + bit) for bit in range(form.high.bit_length())]
    if form.low < 0:
        negated = group.wiring.with_kernel(-group.wiring.kernel)
        lines.append(replace(group, wiring=negated, bit=len(lines), exponent=group.exponent + len(lines)))
    return lines


def _leak_losses(neuron: Neuron, population: Population) -> list[Loss]:
    losses = []
    for name, kept in population.decays.items():
        wanted = getattr(neuron, name)
        if (error := np.abs(kept - wanted)).any():
            worst = int(error.argmax())
            detail = f"{name} {wanted[worst]:.6g} becomes {kept[worst]:.6g}"
            losses.append(Loss(population.name, "leak", detail, float(error[worst])))
    return losses
