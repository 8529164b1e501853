"""Per-feature scaling, fitted on training data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neurodyn.data.samples import Samples
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, frozen

MAX_EVENT_COUNT = 16

Scaler = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Normalisation:
    """(x - offset) / scale, over the last axes."""

    offset: Array
    scale: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "offset", frozen(self.offset))
        object.__setattr__(self, "scale", frozen(self.scale))
        usable = np.isfinite(self.offset).all() and np.isfinite(self.scale).all() and self.scale.all()
        if not usable or self.offset.shape != self.scale.shape:
            raise InputError("a normalisation needs finite offsets and non-zero scales of the same shape")

    def __call__(self, x: Array) -> Array:
        if x.shape[x.ndim - self.scale.ndim :] != self.scale.shape:
            raise InputError(f"the data has shape {x.shape}, but its features must be {self.scale.shape}")
        return np.asarray((x - self.offset) / self.scale, np.float32)


def fit_normalisation(samples: Samples, *, sequences: bool) -> Normalisation | None:
    """Centre each feature and scale it to at most 1. Sequences of event counts are left as they are.

    Dividing by the standard deviation instead would blow up rarely active features, such as an image's
    border, and their outliers would use up the chip's input range.
    """
    total, count, low, high, whole = np.float64(0), 0, np.float32(np.inf), np.float32(-np.inf), True
    for batch in samples.batches():
        x = batch.x.reshape(-1, *batch.x.shape[2:]) if sequences else batch.x
        total, count = total + x.sum(axis=0, dtype=np.float64), count + len(x)
        low, high = np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0))
        whole = whole and bool((x == np.rint(x)).all())
    mean = np.asarray(total / count)
    if sequences and whole and low.min() >= -1 and (high.max() <= MAX_EVENT_COUNT or mean.mean() < 1):
        return None
    reach = np.maximum(high - mean, mean - low)
    varies = high > low
    # A feature that never varied in training has no scale of its own, so it gets the widest.
    return Normalisation(mean, np.where(varies, reach, reach.max() if varies.any() else 1))
