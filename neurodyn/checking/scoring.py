"""Scores and their paired differences."""

import math

import numpy as np
from scipy.special import ndtri

from neurodyn.checking.findings import Difference
from neurodyn.studies.statistics import mean_interval
from neurodyn.tasks.task import Outcome
from neurodyn.theory.held_out import HeldOutBound
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

MAX_ACCURACY_DROP = 0.01
MAX_RETURN_DROP = "5%"


def per_sample(outcome: Outcome, baseline: Outcome) -> Array:
    """Each sample's score; without labels, whether its decision equals the baseline's."""
    if outcome.scores is not None:
        return outcome.scores
    return np.asarray(outcome.decisions == baseline.decisions, dtype=float)


def paired_difference(name: str, baseline: Array, fixed: Array, *, binary: bool) -> Difference:
    """A t interval for returns. For right or wrong, Bonett and Price's, which holds when few pairs differ."""
    differences, count = fixed - baseline, len(baseline)
    estimate = float(differences.mean())
    if binary:
        gained, lost = (np.count_nonzero(side) + 1 for side in (differences > 0, differences < 0))
        centre = (gained - lost) / (count + 2)
        half = ndtri(0.975) * math.sqrt(gained + lost - (gained - lost) ** 2 / (count + 2)) / (count + 2)
        return Difference(name, estimate, float(max(centre - half, -1)), float(min(centre + half, 1)))
    return Difference(name, estimate, *interval(differences, binary=False))


def interval(scores: Array, *, binary: bool) -> tuple[float, float]:
    """The 95% interval of the mean: Clopper and Pearson's for right or wrong, and otherwise Student's."""
    if binary:
        wrong, right = (error_bound(side, confidence=0.975).upper for side in (scores, 1 - scores))
        return 1 - wrong, right
    if len(scores) == 1:
        return -math.inf, math.inf
    estimate = mean_interval(scores)
    return estimate.low, estimate.high


def is_binary(scores: Array) -> bool:
    """A task of the user's own may give partial credit, which is not binomial."""
    return bool(((scores == 0) | (scores == 1)).all())


def error_bound(right: Array, confidence: float = 0.95) -> HeldOutBound:
    return HeldOutBound(len(right) - int(np.count_nonzero(right)), len(right), confidence)


def allowed_drop(max_drop: float | str | None, metric: str, baseline: float) -> float:
    """A number is in the metric's own units, and a percentage is of the baseline's score."""
    if max_drop is None:
        max_drop = MAX_RETURN_DROP if metric == "return" else MAX_ACCURACY_DROP
    text = str(max_drop).strip()
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise InputError(f"max drop must be a number of at least 0, or a percentage such as 5%, not {text!r}")
    if amount > 1 and metric != "return" and not text.endswith("%"):
        raise InputError(
            f"{metric} runs from 0 to 1, so it cannot drop by {text}; write {text}% or {amount / 100:g}"
        )
    return amount / 100 * abs(baseline) if text.endswith("%") else amount
