"""How finely a layer can be resolved without exceeding the chip's widths.

A layer's `resolution` is the number of accumulator units in one `unit` of its float voltage; the unit of a
spiking neuron is its threshold. A higher resolution rounds less and overflows sooner.
"""

from typing import NamedTuple

import numpy as np

from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Peaks
from neurodyn_hw_targets.calibration import Calibration
from neurodyn_hw_targets.lowering import Lowered
from neurodyn_hw_targets.target import ACTIVATION_SHIFT, Target

MARGIN = 2.0
"""Room above the calibration peaks, which every layer gets."""

# Beyond that margin, resolution is given up for safety, but only down to these. A longer memory than
# `USUAL_MEMORY_STEPS` adds up more rounding, and raises the floors that do not guard against a likely wrap.
LIKELY_FLOOR = 64
WORST_CASE_FLOOR = 1024
USUAL_MEMORY_STEPS = 16


class Bounds(NamedTuple):
    """The highest resolution at which nothing overflows, under four assumptions.

    Attributes:
        calibrated: On the calibration data.
        unwrapped: If that data went on to the horizon, or saturated the input; counting only what wraps.
        unsaturated: If it saturated the input, counting the voltage too.
        worst_case: On any input at all, counting only what wraps.
        memory_steps: How many steps' worth of a constant input the voltage holds.
    """

    calibrated: float
    unwrapped: float
    unsaturated: float
    worst_case: float
    memory_steps: float

    def ceiling(self, measured: bool) -> float:
        if not measured:
            return min(self.calibrated, max(self.worst_case, LIKELY_FLOOR))
        longer = max(self.memory_steps / USUAL_MEMORY_STEPS, 1)
        return min(
            self.calibrated / MARGIN,
            max(self.unwrapped, LIKELY_FLOOR),
            max(self.unsaturated, LIKELY_FLOOR * longer**2),
            max(self.worst_case, WORST_CASE_FLOOR * longer),
        )


def voltage_unit(lowered: Lowered, calibration: Calibration) -> Array:
    """The threshold; or without one, the largest weight times the power of two nearest to the peak voltage.

    Tying it to a weight lets the search for a resolution find weights that already lie on a grid.
    """
    if lowered.fires and lowered.threshold.any():
        return lowered.threshold.astype(np.float64)
    peak = float(calibration.peaks[lowered.layer.name].voltage.max()) or 1.0
    weights = (wiring.kernel for (_, role), wiring in lowered.connections.items() if role == "weights")
    largest = max((np.abs(kernel).max() for kernel in weights), default=peak)
    return np.full(lowered.layer.size, largest * 2.0 ** np.rint(np.log2(peak / largest)))


def memory_steps(keep: Array, steps: float) -> Array:
    """1 + keep + keep**2 + ... over `steps`: the steps of constant input that a leaky state holds."""
    keep = np.minimum(keep, 1 - 1e-9)
    return np.asarray((1 - keep**steps) / (1 - keep))


def membrane_memory(lowered: Lowered, steps: int) -> Array:
    """The same for a layer's voltage, through its current."""
    return np.asarray(memory_steps(lowered.keep_u, steps) * memory_steps(lowered.keep_v, steps))


def bounds(
    lowered: Lowered, unit: Array, calibration: Calibration, limits: dict[str, float], target: Target
) -> Bounds:
    """`limits` holds the largest magnitude that each graded source can send, in float units."""
    name, steps = lowered.layer.name, calibration.steps
    resets = [w @ np.ones(w.shape[1]) for (_, role), w in lowered.connections.items() if role == "reset"]
    added = np.abs(lowered.layer.neuron.drift) + np.abs(lowered.offset)
    lasting = memory_steps(lowered.keep_u, calibration.horizon_steps)
    settling = np.maximum(lasting / memory_steps(lowered.keep_u, steps), 1)

    def highest(peaks: Peaks, settled: Array | float, with_voltage: bool) -> float:
        current = (peaks.voltage if lowered.membrane == "current" else peaks.current) + added
        drive = peaks.drive + np.abs(resets).sum(axis=0) + added
        return _highest_resolution(
            Peaks(drive, current * settled, (peaks.voltage + added) * with_voltage), unit, target
        )

    usual, saturated = calibration.peaks[name], calibration.saturated_peaks[name]
    drive = _worst_drive(lowered, calibration, limits)
    worst = Peaks(drive, drive * lasting, drive * membrane_memory(lowered, steps) * (not lowered.fires))
    return Bounds(
        highest(usual, 1, True),
        min(highest(usual, settling, False), highest(saturated, settling, False)) / 1.25,
        # Unlike an analog input's, the size of a spike does not change between conditions.
        np.inf if lowered.fires and calibration.whole_numbers else highest(saturated, 1, True) / 1.25,
        _highest_resolution(worst, unit, target) / 1.05,  # rounding may enlarge the weights
        float(membrane_memory(lowered, steps).max()),
    )


def _highest_resolution(peaks: Peaks, unit: Array, target: Target) -> float:
    accumulator, state = (
        2 ** (target.accumulator_bits - 1) - 1,
        2 ** (target.state_bits - 1 - ACTIVATION_SHIFT) - 1,
    )
    needed = np.maximum(peaks.drive / accumulator, np.maximum(peaks.current, peaks.voltage) / state)
    return 1 / max(float((needed / unit).max()), 1e-12)


def _worst_drive(lowered: Lowered, calibration: Calibration, limits: dict[str, float]) -> Array:
    """Each neuron's largest possible synaptic input in one step, of either sign."""
    upward, downward = np.zeros((2, lowered.layer.size))
    for (edge, _), wiring in lowered.connections.items():
        ones = np.ones(wiring.shape[1])
        size, total = wiring.with_kernel(np.abs(wiring.kernel)) @ ones, wiring @ ones
        limit = calibration.input_limit if edge.source == INPUT else limits.get(edge.source, 1)
        # A signed source can match the sign of every weight.
        excess = 0 if edge.source in limits or (edge.source == INPUT and calibration.signed) else 1
        upward += limit * (size + excess * (total - size) / 2)
        downward += limit * (size - excess * (total + size) / 2)
    return np.maximum(upward, downward)
