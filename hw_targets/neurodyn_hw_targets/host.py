"""The host's side of a program: floats to the chip's integers and back."""

import numpy as np

from neurodyn_exporters.ops import Array
from neurodyn_hw_targets.program import InputFormat, OutputFormat


def encode(form: InputFormat, x: Array) -> tuple[Array, int]:
    """Finite float32 (..., *shape) as saturated int32 (..., inputs), and how many values were clipped."""
    with np.errstate(over="ignore"):
        scales = np.float32(form.scale) * (np.float32(1) if form.boosts is None else form.boosts)
        rounded = np.rint(x.reshape(*x.shape[: x.ndim - len(form.shape)], -1) * scales)
    saturated = np.clip(rounded, form.low, form.high)
    return saturated.astype(np.int32), int(np.count_nonzero(saturated != rounded))


def decode(form: OutputFormat, signal: Array) -> Array:
    """The output population's (..., neurons) signal as float32 (..., *shape), in the model's units."""
    return (signal.astype(np.float32) * form.gain).reshape(*signal.shape[:-1], *form.shape)
