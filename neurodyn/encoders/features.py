"""What every encoder asks of its input."""

import math

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array, require_finite


def as_features(features: npt.ArrayLike) -> Array:
    x = as_array(features)
    if x.ndim < 2 or not math.prod(x.shape):
        raise InputError(f"an encoder takes (batch, features) with no empty axis, not {x.shape}")
    require_finite(x)
    return x


def peak_of(x: Array) -> float:
    return float(np.abs(x).max()) or 1.0
