"""What an encoding does to a trained network: how steady its firing is, and what its filters look like."""

import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array, require_finite

SILENT_RATE = 1e-8  # added to the mean, so that a silent layer has a CV of 0


class FieldStatistics(NamedTuple):
    """`std` is the population standard deviation of all weights.

    `smoothness` is the correlation of horizontal and vertical neighbours, with each filter's mean removed:
    about 0 for noise, near 1 for smooth filters and NaN for flat ones. Unlike `std`, it ignores their scale.
    """

    std: float
    smoothness: float


def firing_rate_cv(rates: npt.ArrayLike) -> Array:
    """Each layer's coefficient of variation over test conditions: population std / mean.

    Args:
        rates: (conditions, layers) or (conditions,), each a mean over samples, steps and neurons.
    """
    x = _numbers(rates)
    if x.ndim not in (1, 2) or len(x) < 2:
        raise InputError(
            f"firing_rate_cv takes (conditions, layers) with 2 or more conditions, not {x.shape}"
        )
    if (x < 0).any():
        raise InputError(f"firing_rate_cv: {x.min():g} is negative; give firing rates, not potentials")
    cv: Array = x.std(axis=0) / (x.mean(axis=0) + SILENT_RATE)
    return cv


def receptive_field_statistics(weights: npt.ArrayLike) -> FieldStatistics:
    """Of (filters, height, width), or of a linear layer's (filters, pixels) for square images."""
    filters = _as_images(_numbers(weights))
    x = filters - filters.mean(axis=(1, 2), keepdims=True)
    first = np.concatenate([x[:, :-1].ravel(), x[:, :, :-1].ravel()])
    second = np.concatenate([x[:, 1:].ravel(), x[:, :, 1:].ravel()])
    with np.errstate(invalid="ignore"):
        return FieldStatistics(float(filters.std()), float(np.corrcoef(first, second)[0, 1]))


def _as_images(weights: Array) -> Array:
    if weights.ndim == 2 and (side := math.isqrt(weights.shape[1])) ** 2 == weights.shape[1]:
        weights = weights.reshape(len(weights), side, side)
    if weights.ndim != 3 or not len(weights) or min(weights.shape[1:]) < 2:
        raise InputError(
            f"receptive fields of shape {weights.shape} are not images; give (filters, height, width)"
        )
    return weights


def _numbers(values: npt.ArrayLike) -> Array:
    x = as_array(values)
    require_finite(x)
    return x.astype(np.float64)
