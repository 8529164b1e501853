"""The results as curves over delta, and the rule that turns a count of conditions into a verdict."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from neurodyn.studies.dynamics.published import TRANSITION, in_transition
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Verdict

Curve = dict[float, float]


class Sweep(NamedTuple):
    """The spectra over delta at one duration and number of samples."""

    duration: float
    steps: int
    seed: int
    centroid: Curve
    entropy: Curve

    @property
    def low_frequency(self) -> bool:
        return in_transition(lowest(self.centroid))

    @property
    def high_entropy(self) -> bool:
        return self.entropy[TRANSITION] >= (min(self.entropy.values()) + max(self.entropy.values())) / 2

    @property
    def entropy_peak(self) -> float:
        """The delta of the highest entropy among systems that do not expand."""
        return highest({delta: value for delta, value in self.entropy.items() if delta >= 0})

    @property
    def spans_regimes(self) -> bool:
        deltas = list(self.entropy)
        return TRANSITION in deltas and deltas[0] < 0 and deltas[-1] >= 2 * TRANSITION


def curve(results: Results, column: str, **match: Any) -> Curve:
    return dict(
        sorted((row["delta"], row[column]) for row in results.rows(**match) if row.get(column) is not None)
    )


def sweeps(results: Results, part: str) -> list[Sweep]:
    found = []
    for trial, outcome in results.finished:
        if trial["part"] == part and (rows := sorted(outcome.rows, key=lambda row: row["delta"])):
            centroid, entropy = (
                {row["delta"]: row[name] for row in rows} for name in ("centroid", "entropy")
            )
            found.append(Sweep(trial["duration"], trial["steps"], trial.seed, centroid, entropy))
    return sorted(found, key=lambda sweep: sweep[:3])


def lowest(values: Curve) -> float:
    return min(values, key=values.__getitem__)


def highest(values: Curve) -> float:
    return max(values, key=values.__getitem__)


def tally(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}" if outcomes else "no result"


def verdict_of(outcomes: Sequence[bool]) -> Verdict:
    if not outcomes:
        return Verdict.NOT_TESTED
    if all(outcomes):
        return Verdict.REPRODUCED
    return Verdict.PARTLY if 2 * sum(outcomes) >= len(outcomes) else Verdict.NOT_REPRODUCED
