"""When two float simulators may differ by rounding alone.

A membrane within rounding of its threshold may fire in one and not the other, and the two then part for
the rest of that sample. Arrays are (time, batch, neurons), or broadcast to that.
"""

import numpy as np

from neurodyn_exporters.ops import Array, Neuron
from neurodyn_exporters.simulator import Trace

# Float32 sums taken in another order differ by far less than this share of a layer's largest value.
ROUNDING = 1e-4


def tolerance(values: Array) -> Array:
    """Per sample, with a floor for one whose values are small only because large terms cancel."""
    peaks = np.abs(values).max(axis=(0, 2), keepdims=True)
    return np.asarray(ROUNDING * np.maximum(peaks, 0.01 * max(peaks.max(), 1)))


def near_threshold(
    op: Neuron, shape: tuple[int, ...], expected: Trace, found: Trace, *, step_before: bool = False
) -> Array:
    """Where a spike in only one of the traces is a tie: the quiet membrane is within rounding of firing.

    The rule "subtract-eager" shows one threshold more after a reset, so it can tie at twice the threshold.
    Its reset also tests the voltage that the step before left; `step_before` counts a tie there too.
    """
    threshold = np.broadcast_to(op.threshold, shape).ravel()
    # Large values that come later cannot excuse an early difference.
    so_far = np.maximum.accumulate(np.abs(found.voltage).max(axis=2, keepdims=True))
    within = np.minimum(tolerance(expected.voltage), ROUNDING * np.maximum(so_far, np.abs(threshold).max()))
    quiet = np.where(expected.spikes, found.voltage, expected.voltage)
    near = np.abs(quiet - threshold) <= within
    if op.reset == "subtract-eager":
        near |= np.abs(quiet - 2 * threshold) <= within
        if step_before:
            near[1:] |= np.abs(expected.voltage[:-1] - threshold) <= within[1:]
    return np.asarray(near)
