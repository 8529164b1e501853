"""The finished trials as arrays, with NaN for what is missing."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurodyn.dynamics.networks import firing_rate_cv
from neurodyn.studies.cross_encoding.design import OPEN_SETTINGS, Settings
from neurodyn.studies.results import Results
from neurodyn.studies.settings import differences
from neurodyn.studies.statistics import Estimate, correlation_interval, mean_interval
from neurodyn_exporters.ops import Array


class Regime(NamedTuple):
    """Training encodings from `low` to `high`, both included."""

    name: str
    low: float
    high: float


ALL = Regime("all", -math.inf, math.inf)
EXPANSIVE = Regime("delta ≤ -1", -math.inf, -1)
TRANSITION = Regime("delta 0 to 2", 0, 2)
DISSIPATIVE = Regime("delta ≥ 2.5", 2.5, math.inf)
DAMPED = Regime("delta ≥ 0", 0, math.inf)
POOLABLE = Regime("delta ≥ 1", 1, math.inf)  # where the paper's average-pool MLP generalises
# The sizes of Table 11's groups show that it counts -0.3 as transition.
CV_REGIMES = (EXPANSIVE, Regime("delta -0.3 to 5", -0.3, 5), Regime("delta ≥ 7", 7, math.inf))


@dataclass(frozen=True)
class Scores:
    settings: Settings
    results: Results

    @cached_property
    def deltas(self) -> Array:
        return np.sort(self.settings.deltas)

    @property
    def layers(self) -> range:
        return range(1, len(self.settings.hidden) + 2)

    @cached_property
    def models(self) -> list[str]:
        """Those with any finished trial."""
        return [model for model in dict.fromkeys(self.settings.models) if model in self._frames]

    @property
    def as_published(self) -> bool:
        """Whether the float networks were trained and tested as the paper's were."""
        return not differences(self.settings, Settings(), ("seeds", *OPEN_SETTINGS))

    def cells(self, model: str, column: str = "accuracy") -> Array:
        """(seeds, training encodings, test encodings)."""
        cells = np.full((self.settings.seeds, len(self.deltas), len(self.deltas)), np.nan)
        if (frame := self._frames.get(model)) is not None:
            rows, columns = (
                np.searchsorted(self.deltas, frame[f"{side}_delta"]) for side in ("train", "test")
            )
            cells[frame["seed"], rows, columns] = frame[column]
        return cells

    def inside(self, model: str, column: str = "accuracy") -> Array:
        """In distribution, as (seeds, training encodings): the diagonal."""
        return self.cells(model, column).diagonal(axis1=1, axis2=2)

    def outside(self, model: str, column: str = "accuracy") -> Array:
        """Out of distribution, as (seeds, training encodings): the mean of the rest of each row."""
        rest = self.cells(model, column).sum(axis=2) - self.inside(model, column)
        return np.asarray(rest / (len(self.deltas) - 1))

    def cv(self, layer: int, rate: str = "rate") -> Array:
        """Each SNN's variation of firing rate over the test encodings, as (seeds, training encodings)."""
        rates = self.cells("snn", f"{rate}_{layer}")
        found, cv = ~np.isnan(rates[..., 0]), np.full(rates.shape[:2], np.nan)
        if found.any():
            cv[found] = firing_rate_cv(rates[found].T)
        return cv

    def within(self, regime: Regime) -> Array:
        return np.asarray((regime.low <= self.deltas) & (self.deltas <= regime.high))

    def over(self, regime: Regime, values: Array) -> Array:
        """Each seed's mean over a regime. It is NaN if a row is missing, which would bias the mean."""
        chosen = self.within(regime)
        return np.asarray(values[:, chosen].mean(axis=1)) if chosen.any() else np.full(len(values), np.nan)

    @cached_property
    def _frames(self) -> dict[str, pd.DataFrame]:
        frame = self.results.frame()
        return dict(iter(frame.groupby("model"))) if len(frame) else {}


def estimate(by_seed: Array) -> Estimate:
    return mean_interval(by_seed[~np.isnan(by_seed)])


def mean_over_seeds(values: Array) -> Array:
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0).filled(np.nan))


def correlation(first: Array, second: Array) -> float:
    """Pearson's r over the finished pairs, or NaN if there are under three or a side is constant."""
    first, second = np.broadcast_arrays(first, second)
    found = ~np.isnan(first + second)
    x, y = first[found], second[found]
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 2 and np.ptp(x) and np.ptp(y) else math.nan


def correlations(first: Array, second: Array) -> Array:
    """r over each seed's models, which share their data. It is NaN for a seed that lacks a model."""
    pairs = zip(first, second, strict=True)
    return np.array([math.nan if np.isnan(x + y).any() else correlation(x, y) for x, y in pairs])


def correlation_by_seed(first: Array, second: Array) -> Estimate:
    rs = correlations(first, second)
    return correlation_interval(rs[~np.isnan(rs)])


def shown(value: float, spec: str = ".1f") -> str:
    """A number for a table, with a dash for a missing one and no sign on a zero."""
    return "-" if math.isnan(value) else f"{value:z{spec}}"
