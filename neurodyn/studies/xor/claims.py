"""The paper's three observations, each with the rule that decides it, and two questions of our own."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from neurodyn.studies.effects import estimate, per_seed, side_by_side
from neurodyn.studies.results import Results
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.study import Row
from neurodyn.studies.summary import Claim, Verdict
from neurodyn.studies.xor.bounds import bound_at
from neurodyn.studies.xor.design import Settings, Sweep, sweeps

NEGLIGIBLE = 0.025  # one of the paper's 40 test trials
FIXED_POINT_TOLERANCE = 0.01
RULE = (
    "For each seed, the gap is averaged over the other quantities, and a line is fitted against the one in "
    "question. The change is that line's rise from one end of the sweep to the other. A change under "
    f"{NEGLIGIBLE}, one of the paper's 40 test trials, is negligible. A fall is reproduced if its whole "
    "interval is below zero, or partly if a quadratic term's interval also excludes zero. Otherwise it is "
    "not reproduced if the interval rules out all but a negligible fall. The absence of an effect is "
    "reproduced if the whole interval is negligible, and not if none of it is. Anything else is "
    "inconclusive. The verdicts are on float, and on the fresh trials."
)

Levels = Mapping[float, Sequence[Row]]
"""Each value of the quantity in question, with the cells that are averaged there."""


def claims(settings: Settings, results: Results) -> list[Claim]:
    grid = sweeps(settings)
    depths = {math.log2(d): [{**point, "depth": d} for point in grid.points] for d in settings.depths}
    count, rate, width = (_over_depths(sweep, settings.depths) for sweep in grid)
    return [
        _falls(results, depths, "1. The gap falls linearly with log2 of the depth"),
        _falls(results, width, "2. The gap falls almost linearly with the width"),
        _duration(results, count, rate),
        _informative(grid.points),
        _fixed_point(results, [cell for cells in depths.values() for cell in cells]),
    ]


def _over_depths(sweep: Sweep, depths: Iterable[int]) -> Levels:
    return {value: [{**point, "depth": depth} for depth in depths] for value, point in sweep.points.items()}


def _mean(results: Results, cells: Sequence[Row], column: str, arithmetic: str) -> pd.Series:
    """For the seeds that have every cell."""
    matches = ({**cell, "arithmetic": arithmetic} for cell in cells)
    return side_by_side(per_seed(results, column, match) for match in matches).mean(axis=1)


def trend(
    results: Results, levels: Levels, column: str = "gap", arithmetic: str = "float", degree: int = 1
) -> Estimate:
    """The leading coefficient of each seed's polynomial, with the levels scaled to run from 0 to 1."""
    table = side_by_side(_mean(results, cells, column, arithmetic) for cells in levels.values())
    if len(levels) <= degree or table.empty:
        return estimate(pd.Series(dtype=float))
    x = np.array(list(levels), float)
    return estimate(pd.Series(np.polyfit((x - x.min()) / np.ptp(x), table.to_numpy().T, degree)[0]))


def _nonzero(change: Estimate) -> bool:
    return change.above(0) or change.below(0)


def judge_fall(change: Estimate, curvature: Estimate) -> tuple[Verdict, str]:
    if not change.count:
        return Verdict.NOT_TESTED, ""
    if change.below(0):
        if _nonzero(curvature):
            return Verdict.PARTLY, "It falls, but not linearly."
        return Verdict.REPRODUCED, "" if change.below(-NEGLIGIBLE) else f"The fall may be under {NEGLIGIBLE}."
    if change.above(0):
        return Verdict.NOT_REPRODUCED, "It rises."
    if change.above(-NEGLIGIBLE):
        return Verdict.NOT_REPRODUCED, f"Any fall is under {NEGLIGIBLE}."
    return Verdict.INCONCLUSIVE, ""


def judge_absence(change: Estimate, margin: float) -> Verdict:
    if not change.count:
        return Verdict.NOT_TESTED
    if change.above(-margin) and change.below(margin):
        return Verdict.REPRODUCED
    return Verdict.NOT_REPRODUCED if change.above(margin) or change.below(-margin) else Verdict.INCONCLUSIVE


def _changes(results: Results, levels: Levels) -> str:
    return (
        f"the gap changes by {trend(results, levels):+.3f}; in fixed point by "
        f"{trend(results, levels, arithmetic='fixed'):+.3f}; on the stream's own test trials by "
        f"{trend(results, levels, 'test_gap'):+.3f}"
    )


def _falls(results: Results, levels: Levels, statement: str) -> Claim:
    verdict, reason = judge_fall(trend(results, levels), trend(results, levels, degree=2))
    return Claim(
        statement=statement,
        published="a negative correlation, in a figure",
        ours=_changes(results, levels),
        control=f"the training error changes by {trend(results, levels, 'train_error'):+.3f}",
        verdict=verdict,
        reason=reason,
    )


def _duration(results: Results, fixed_count: Levels, fixed_rate: Levels) -> Claim:
    change = trend(results, fixed_count)
    verdict = judge_absence(change, NEGLIGIBLE)
    borderline = verdict == Verdict.INCONCLUSIVE and _nonzero(change)
    return Claim(
        statement="3. The duration has no obvious effect on the gap",
        published="from T = 500 up, with 200 cues",
        ours=f"at a fixed count of cues, {_changes(results, fixed_count)}",
        control=f"at a fixed rate, where the samples grow with T, by {trend(results, fixed_rate):+.3f}",
        verdict=verdict,
        reason=f"There is an effect, which may be over or under {NEGLIGIBLE}." if borderline else "",
    )


def _informative(points: Sequence[Row]) -> Claim:
    bounds = [bound_at(point) for point in points]
    useful = sum(not bound.vacuous for bound in bounds)
    least = min((float(bound.gap) for bound in bounds), default=math.nan)
    return Claim(
        statement="The corrected bound says something about these networks",
        published="not asked",
        ours=f"vacuous in {len(bounds) - useful} of {len(bounds)} settings, and never below {least:.2f}",
        verdict=Verdict.HOLDS if useful else Verdict.FAILS,
        reason="" if useful else "No gap can exceed 1.",
    )


def _fixed_point(results: Results, cells: Sequence[Row]) -> Claim:
    def change(column: str) -> Estimate:
        return estimate(_mean(results, cells, column, "fixed") - _mean(results, cells, column, "float"))

    verdict = judge_absence(change("gap"), FIXED_POINT_TOLERANCE)
    ours = {Verdict.REPRODUCED: Verdict.HOLDS, Verdict.NOT_REPRODUCED: Verdict.FAILS}
    return Claim(
        statement=f"Fixed point changes the mean gap by less than {FIXED_POINT_TOLERANCE}",
        published="not asked",
        ours=f"fixed minus float is {change('gap'):+.4f}",
        control=f"the error on fresh trials changes by {change('fresh_error'):+.4f}",
        verdict=ours.get(verdict, verdict),
    )
