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

RULE = (
    "A claim is reproduced if the interval of each paired difference lies on its side of zero, and more than "
    "half of the difference survives its control, again over the whole interval. The control explains it if "
    "less than half does. Between the two, or without the control, it is inconclusive. Correlations are "
    "averaged and compared on Fisher's scale."
)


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


def judge(effects: Sequence[pd.Series], controls: Sequence[pd.Series] | None = None) -> Verdict:
    """The verdict on a claim that every effect is positive.

    Each of `controls` is positive where the claim survives it. None is for a claim that has no control.
    """
    verdict = _by_sign(effects)
    if verdict != Verdict.REPRODUCED or controls is None:
        return verdict
    controlled = _by_sign(controls)
    changed = {Verdict.NOT_REPRODUCED: Verdict.CONFOUNDED, Verdict.NOT_TESTED: Verdict.INCONCLUSIVE}
    return changed.get(controlled, controlled)


def conclude(
    effects: Sequence[pd.Series], controls: Sequence[pd.Series], explanation: str = ""
) -> tuple[Verdict, str]:
    """The verdict, and the reason if the control decided it. `explanation` is for one that explains it."""
    reasons = {
        Verdict.NOT_REPRODUCED: explanation,
        Verdict.PARTLY: "The effect survives only some of its controls.",
        Verdict.INCONCLUSIVE: "The effect is there, but is not shown to survive its control.",
        Verdict.NOT_TESTED: "The effect is there, but there is no usable control.",
    }
    found = _by_sign(effects) == Verdict.REPRODUCED
    return judge(effects, controls), reasons.get(_by_sign(controls), "") if found else ""


def survival(effect: pd.Series, remaining: pd.Series) -> pd.Series:
    """Positive where a control leaves more than half of an effect."""
    return remaining - effect / 2


def _by_sign(effects: Sequence[pd.Series]) -> Verdict:
    estimates = [estimate(effect) for effect in effects]
    if not estimates or not all(each.count for each in estimates):
        return Verdict.NOT_TESTED
    if all(each.above(0) for each in estimates):
        return Verdict.REPRODUCED
    if any(each.below(0) for each in estimates):
        return Verdict.PARTLY if any(each.above(0) for each in estimates) else Verdict.NOT_REPRODUCED
    return Verdict.INCONCLUSIVE
