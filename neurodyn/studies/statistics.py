"""Means over seeds with their confidence intervals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A mean of `count` values and its 95% interval, which is NaN for fewer than two values.

    `f"{estimate:.1f}"` gives "92.3 [91.0, 93.6]", or "92.3 (n = 1)", or "no result".
    """

    mean: float
    low: float
    high: float
    count: int

    def above(self, value: float) -> bool:
        """Whether the whole interval is above `value`. Without an interval it is not."""
        return self.low > value

    def below(self, value: float) -> bool:
        """Whether the whole interval is below `value`. Without an interval it is not."""
        return self.high < value

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        if self.count == 0:
            return "no result"
        if math.isnan(self.low):
            return f"{self.mean:{spec}} (n = {self.count})"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def __str__(self) -> str:
        return format(self)


def mean_interval(values: Iterable[float]) -> Estimate:
    """Student's interval, mean ± t(0.975, n - 1) s / sqrt(n), of one value per seed.

    A NaN is not left out, since that would hide a run that diverged: it makes the mean NaN.
    """
    sample = np.fromiter(values, np.float64)
    count = len(sample)
    if count < 2:
        return Estimate(float(sample[0]) if count else math.nan, math.nan, math.nan, count)
    with np.errstate(invalid="ignore"):
        mean, deviation = float(sample.mean()), float(sample.std(ddof=1))
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * deviation / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin, count)


def rms(x: Any) -> float:
    return math.sqrt(np.square(x).mean(dtype=np.float64))


def fisher(correlations: Any) -> Any:
    """Fisher's z, on which a correlation is nearly normal. It is kept finite at -1 and 1."""
    return np.arctanh(np.clip(correlations, -0.999999, 0.999999))


def correlation_interval(values: Iterable[float]) -> Estimate:
    """The mean and interval of one correlation per seed, taken on Fisher's scale to stay within -1 to 1."""
    z = mean_interval(map(fisher, values))
    return Estimate(math.tanh(z.mean), math.tanh(z.low), math.tanh(z.high), z.count)


def paired_difference(first: Mapping[int, float], second: Mapping[int, float]) -> Estimate:
    """The mean of first[seed] - second[seed], over the seeds that both have."""
    return mean_interval(value - second[seed] for seed, value in first.items() if seed in second)
