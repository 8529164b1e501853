"""Choosing each layer's resolution and the input's scale."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.network import INPUT, Edge
from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets import ranges
from neurodyn_hw_targets.calibration import Calibration
from neurodyn_hw_targets.lowering import Lowered
from neurodyn_hw_targets.rounding import Connection, Grid
from neurodyn_hw_targets.target import ACTIVATION_SHIFT, MANTISSA_BITS, Target

PAYLOAD_PEAK = 512
"""A voltage sent as a graded spike peaks at between half of this and this, on the calibration data."""

PAYLOAD_HEADROOM = 4
_MAX_INPUT_BITS = 16
_MAX_INPUT_LINES = 10  # binary lines per analog input, on a target without graded spikes
_ANY_EXPONENT = 200


@dataclass(frozen=True, eq=False)
class Scaled:
    """A lowered layer with its scale.

    Attributes:
        resolution: Accumulator units per `unit`; for a spiking layer, its integer threshold.
        payload_shift: If it sends its voltage, how far that is shifted down.
    """

    lowered: Lowered
    unit: Array
    resolution: int
    bounds: ranges.Bounds
    payload_shift: int | None

    @property
    def scale(self) -> Array:
        """Accumulator units per 1.0, for each neuron."""
        return self.resolution / self.unit


def sent_unit(layers: dict[str, Scaled], source: str) -> Array | None:
    """What one unit of a source's payload stands for, if it is one of `layers` and sends its voltage."""
    layer = layers.get(source)
    if layer is None or layer.payload_shift is None:
        return None
    return 2.0 ** (layer.payload_shift - ACTIVATION_SHIFT) / layer.scale


def choose_scales(layers: list[Lowered], calibration: Calibration, target: Target) -> dict[str, Scaled]:
    peaks = {low.layer.name: float(calibration.peaks[low.layer.name].voltage.max()) for low in layers}
    limits = {
        low.layer.name: 2 * PAYLOAD_HEADROOM * peaks[low.layer.name] for low in layers if low.sends_voltage
    }
    scaled: dict[str, Scaled] = {}
    for lowered in layers:
        unit = ranges.voltage_unit(lowered, calibration)
        bounds = ranges.bounds(lowered, unit, calibration, limits, target)
        edges = [edge for edge, role in lowered.connections if role == "weights"]
        weights = [weigh(lowered, edge, 1 / unit, scaled, calibration, target) for edge in edges]
        holding = [
            _holding_resolution(edge, weight, calibration, target)
            for edge, weight in zip(edges, weights, strict=True)
        ]
        resolution = _best_resolution(
            lowered, weights, min([bounds.ceiling(calibration.measured), *holding]), target
        )
        peak = (
            float((calibration.peaks[lowered.layer.name].voltage * resolution / unit).max())
            * 2**ACTIVATION_SHIFT
        )
        room = min(PAYLOAD_PEAK, 2 ** (target.payload_bits - 1) / PAYLOAD_HEADROOM)
        shift = math.ceil(math.log2(max(peak / room, 1))) if lowered.sends_voltage else None
        scaled[lowered.layer.name] = Scaled(lowered, unit, resolution, bounds, shift)
    return scaled


def weigh(
    lowered: Lowered,
    edge: Edge,
    scale: Array,
    sources: dict[str, Scaled],
    calibration: Calibration,
    target: Target,
) -> Connection:
    """A connection with its rows times `scale`, per spike, per unit of payload, or per 1.0 of input."""
    unit = sent_unit(sources, edge.source)
    wiring = lowered.connections[edge, "weights"].scaled(outputs=scale, inputs=unit)
    signal = calibration.signals[edge.source].astype(np.float32)
    for keep in (np.median(lowered.keep_u), np.median(lowered.keep_v)):
        for before, frame in pairwise(signal):
            frame += np.float32(keep) * before
    filtered = signal.reshape(-1, signal.shape[2])
    # The input's scale is chosen later, and takes up whatever exponent its weights need.
    own = target.min_weight_exponent, target.max_weight_exponent
    grid = Grid.for_weights(
        wiring.kernel, target, *((-_ANY_EXPONENT, _ANY_EXPONENT) if edge.source == INPUT else own)
    )
    return Connection(wiring, filtered if unit is None else filtered / unit, grid)


def _holding_resolution(
    edge: Edge, connection: Connection, calibration: Calibration, target: Target
) -> float:
    """The highest resolution at which the largest weight, on the input's top bit too, has an exponent."""
    top_line = 1.0
    if edge.source == INPUT:
        binary = target.payload_bits == 1
        top_line = calibration.input_limit * (
            1 + calibration.signed if binary else 2.0 ** (2 - min(target.payload_bits, 8))
        )
    return (
        connection.grid.top
        * 2.0**target.max_weight_exponent
        / (top_line * float(np.abs(connection.wiring.kernel).max()))
    )


def _best_resolution(lowered: Lowered, weights: list[Connection], ceiling: float, target: Target) -> int:
    """Of the resolutions in the octave below `ceiling`, the one whose weights round best."""
    highest = int(min(ceiling, 2 ** (target.threshold_bits if lowered.fires else 17) - 1))
    if highest < 1:
        raise CompileError(
            f"layer {lowered.layer.name!r}: its input reaches so many thresholds that {target.name}'s "
            f"{target.accumulator_bits}-bit accumulator or {target.state_bits}-bit state cannot hold it; "
            "scale the input or the weights down, or raise the threshold"
        )
    # A subtractive reset is a weight, so the threshold must be a mantissa times a power of two.
    subtracts = lowered.membrane == "current" and "subtract" in lowered.layer.neuron.reset
    bits = target.weight_bits if subtracts else MANTISSA_BITS
    candidates = np.outer(2 ** np.arange(17, -1, -1), np.arange(2**bits - 1, 0, -1)).ravel()
    candidates = np.unique(candidates[(candidates <= highest) & (2 * candidates > highest)])[::-1]
    errors = np.zeros(len(candidates))
    white_gain = np.mean(
        ranges.memory_steps(lowered.keep_u**2, 64) * ranges.memory_steps(lowered.keep_v**2, 64)
    )
    for connection in weights:
        rounding = connection.squared_errors(candidates.astype(float))
        flooring = white_gain / 12 / candidates**2.0 * ~connection.are_whole(candidates)
        errors += flooring + rounding / (1000 if connection.has_outliers and target.synapse_groups > 1 else 1)
    # Where several are exact, the highest wins.
    return int(candidates[np.argmin(np.maximum(errors, 1e-13))])


def input_scale_range(weights: list[Connection], calibration: Calibration, target: Target) -> tuple[int, int]:
    """Exponents of two for the input's scale: the lowest that is good enough, and the highest that is safe.

    The weights' exponent has a floor, so a finer input means coarser weights. The first figure balances the
    two rounding errors. `weights` are the input's connections, in accumulator units per 1.0 of input.
    """
    fan_in = max((_fan_in(connection.wiring) for connection in weights), default=1)
    bits = min(target.payload_bits, _MAX_INPUT_BITS)
    if target.payload_bits == 1:
        bits = min(max((target.axons_in_per_core or 1 << 30) // (fan_in + 1), 4), _MAX_INPUT_LINES)
    signed = calibration.signed or target.payload_bits > 1
    # A group sums in 32 bits before it shifts, and every mantissa may be the largest.
    largest = min(2 ** (bits - signed) - 1, 2 ** (31 - MANTISSA_BITS) / fan_in)
    highest = math.floor(math.log2(largest / calibration.input_limit))
    if calibration.whole_numbers and highest >= 0:
        return 0, highest if target.payload_bits > 1 else 0
    return min([highest, *(_balanced_shift(c, calibration, target) for c in weights)]), highest


def _fan_in(wiring: Wiring) -> int:
    return int((wiring.with_kernel(wiring.kernel != 0) @ np.ones(wiring.shape[1])).max())


def _balanced_shift(connection: Connection, calibration: Calibration, target: Target) -> int:
    """The scale at which the input's error, which falls with it, meets the weights', which grows."""
    kernel, finest = connection.wiring.kernel, connection.grid.granule * 2.0**target.min_weight_exponent
    input_power = float(np.mean(np.square(calibration.signals[INPUT], dtype=np.float64))) or 1.0
    shift = round(math.log2(np.mean(np.square(kernel[kernel != 0])) / (finest**2 * input_power)) / 4)
    if connection.squared_errors(np.ones(1))[0] < 1e-10 * np.mean(np.square(kernel)):  # already on a grid
        return min(
            shift, int(connection.grid.exponent_for(np.abs(kernel).max())) - target.min_weight_exponent
        )
    # Unknown input is most often spikes, which are exact at any scale, so the weights get two bits more.
    return shift if calibration.measured else max(shift - 2, min(shift, 0))
