"""Per-feature scaling, fitted on training data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from neurodyn.data.samples import Samples
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, frozen

MAX_EVENT_COUNT = 16
BULK = 0.95  # the share of a feature's values that are not its tail
LONG_TAIL = 4.0  # times the bulk's reach
TAIL_LIMIT = 2.0

Scaler = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Normalisation:
    """(x - offset) / scale over the last axes, clipped to plus or minus `limit`."""

    offset: Array
    scale: Array
    limit: Array = field(default_factory=lambda: frozen(np.inf))

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, frozen(value))
        usable = np.isfinite(self.offset).all() and np.isfinite(self.scale).all() and self.scale.all()
        if not usable or self.offset.shape != self.scale.shape:
            raise InputError("a normalisation needs finite offsets and non-zero scales of the same shape")

    def __call__(self, x: Array) -> Array:
        if x.shape[x.ndim - self.scale.ndim :] != self.scale.shape:
            raise InputError(f"the data has shape {x.shape}, but its features must be {self.scale.shape}")
        return np.asarray(((x - self.offset) / self.scale).clip(-self.limit, self.limit), np.float32)


def fit_normalisation(samples: Samples, *, sequences: bool) -> Normalisation | None:
    """Centre each feature and scale it to at most 1. Sequences of event counts are left as they are.

    Dividing by the standard deviation instead would blow up rarely active features, such as an image's
    border, and their outliers would use up the chip's input range.
    """
    mean, low, high, whole = _statistics(samples, sequences)
    if sequences and whole and low.min() >= -1 and (high.max() <= MAX_EVENT_COUNT or mean.mean() < 1):
        return None
    reach, varies = np.maximum(high - mean, mean - low), high > low
    # A feature that never varied in training has no scale of its own, so it gets the widest.
    plain = Normalisation(mean, np.where(varies, reach, reach.max() if varies.any() else 1))
    # In a sequence, rare peaks are more often the signal than outliers.
    return plain if sequences else _with_tails_clipped(plain, next(samples.batches()).x)


def _statistics(samples: Samples, sequences: bool) -> tuple[Array, Array, Array, bool]:
    """Each feature's mean, minimum and maximum, and whether all values are whole numbers."""
    total, count, low, high, whole = np.zeros(()), 0, np.array(np.inf), np.array(-np.inf), True
    for batch in samples.batches():
        x = batch.x.reshape(-1, *batch.x.shape[2:]) if sequences else batch.x
        total, count = total + x.sum(axis=0, dtype=np.float64), count + len(x)
        low, high = np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0))
        whole = whole and bool((x == np.rint(x)).all())
    return total / count, low, high, whole


def _with_tails_clipped(plain: Normalisation, x: Array) -> Normalisation:
    """Scale long-tailed features by their bulk, which a few outliers would otherwise squeeze to nothing."""
    median = np.median(x, axis=0)
    typical, bulk = np.quantile(np.abs(x - median), [0.5, BULK], axis=0)
    tailed = (typical > 0) & (plain.scale > LONG_TAIL * bulk)
    return Normalisation(
        np.where(tailed, median, plain.offset),
        np.where(tailed, bulk, plain.scale),
        np.where(tailed, TAIL_LIMIT, np.inf),
    )
