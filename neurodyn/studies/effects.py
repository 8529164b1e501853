"""Verdicts from effects. An effect has one value per seed, and is positive where it supports a claim.

Effects are pandas series by seed, so their arithmetic is paired, and a seed that one side lacks drops out.
"""

from collections.abc import Iterable, Sequence

import pandas as pd
from scipy.stats import spearmanr

from neurodyn.studies.results import Results
from neurodyn.studies.statistics import Estimate, mean_interval
from neurodyn.studies.study import Row
from neurodyn.studies.summary import Verdict


def per_seed(results: Results, column: str, match: Row) -> pd.Series:
    return pd.Series(results.by_seed(column, **match), dtype=float)


def estimate(effect: pd.Series) -> Estimate:
    return mean_interval(effect.dropna())


def side_by_side(effects: Iterable[pd.Series]) -> pd.DataFrame:
    """One column per effect, for the seeds that all of them have."""
    return pd.DataFrame(dict(enumerate(effects)), dtype=float).dropna()


def rank_correlation(first: Iterable[pd.Series], second: Iterable[pd.Series]) -> pd.Series:
    """Spearman's rho within each seed, between two lists of effects of one length."""
    a, b = side_by_side(first).align(side_by_side(second), join="inner", axis=0)
    varied = [seed for seed in a.index if a.loc[seed].nunique() > 1 and b.loc[seed].nunique() > 1]
    return pd.Series({seed: spearmanr(a.loc[seed], b.loc[seed]).statistic for seed in varied}, dtype=float)


def judge(effects: Sequence[pd.Series], *, explained: bool = False) -> Verdict:
    """The verdict on a claim that every effect is positive. `explained` says that a control shows it too."""
    estimates = [estimate(effect) for effect in effects]
    if not estimates or not all(each.count for each in estimates):
        return Verdict.NOT_TESTED
    if all(each.above(0) for each in estimates):
        return Verdict.CONFOUNDED if explained else Verdict.REPRODUCED
    if any(each.below(0) for each in estimates):
        return Verdict.PARTLY if any(each.above(0) for each in estimates) else Verdict.NOT_REPRODUCED
    return Verdict.INCONCLUSIVE


def mostly_removed(effect: pd.Series, remaining: pd.Series) -> bool:
    """Whether a control leaves less than half of an effect, over the whole interval."""
    return estimate(effect / 2 - remaining).above(0)
