"""The outcome of a check, as text, JSON and a page."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from neurodyn.checking.findings import Attribution, Condition, Failure, LayerFindings, Recording
from neurodyn.checking.learning import Curves
from neurodyn.checking.playing import Episode
from neurodyn.checking.sweep import Sweep
from neurodyn.inspection import Inspection
from neurodyn.tables import Table, jsonable
from neurodyn.theory.held_out import HeldOutBound
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike, atomic_write
from neurodyn_hw_targets.target import Target

SUFFIXES = (".html", ".json")
BOUND_ASSUMPTION = (
    "the samples are independent draws from the data to come, and played no part in training, calibrating "
    "or choosing the network"
)


@dataclass(frozen=True)
class Deployment:
    """What compiling adds to a report. Layers and attribution are of the training condition.

    Attributes:
        first_episodes: In an environment, by condition, the baseline's first episode and fixed point's.
    """

    target: Target
    inspection: Inspection
    layers: tuple[LayerFindings, ...]
    attribution: tuple[Attribution, ...]
    cautions: tuple[str, ...]
    recordings: tuple[Recording, ...] = field(repr=False)
    sweep: Sweep | None = None
    first_episodes: dict[str, dict[str, Episode]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, repr=False)
class Report:
    """Prints, saves and shows in a notebook. `details` starts with the training condition."""

    task: str
    metric: str
    details: tuple[Condition, ...]
    failures: tuple[Failure, ...]
    deployment: Deployment | None
    assumptions: tuple[str, ...]
    provenance: dict[str, Any]
    curves: Curves | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def cautions(self) -> tuple[str, ...]:
        """Signs that the network is of little use on the chip, even if it passes."""
        return self.deployment.cautions if self.deployment else ()

    @property
    def scores(self) -> dict[str, float]:
        """By simulator, the accuracy, agreement or mean return in the training condition."""
        return self.details[0].scores

    @property
    def conditions(self) -> dict[str, dict[str, float]]:
        """The same for each shifted condition."""
        return {condition.name: condition.scores for condition in self.details[1:]}

    @property
    def error_bound(self) -> HeldOutBound | None:
        """The exact binomial bound on fixed point's error in the training condition, given labels."""
        return self.details[0].error_bound

    def to_dict(self) -> dict[str, Any]:
        values = {
            "passed": self.passed,
            "task": self.task,
            "metric": self.metric,
            "simulation": True,
            "scores": self.scores,
            "conditions": self.conditions,
            "failures": [asdict(failure) for failure in self.failures],
            "assumptions": self.assumptions,
            "cautions": self.cautions,
            "error_bound": _bound_values(self.error_bound),
            "details": [
                asdict(row) | {"error_bound": _bound_values(row.error_bound)} for row in self.details
            ],
        }
        if deployment := self.deployment:
            values |= deployment.inspection.to_dict() | {
                "diagnosis": [asdict(layer) for layer in deployment.layers],
                "attribution": [asdict(cause) for cause in deployment.attribution],
                "sweep": deployment.sweep and asdict(deployment.sweep),
            }
        return dict(jsonable(values | {"provenance": self.provenance}))

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from neurodyn.checking import figures
        from neurodyn.pages import render

        values = {"report": self, "deployment": self.deployment, "animations": self._animations()}
        return render("check.html", figures=figures, **values)

    def _animations(self) -> dict[str, Any]:
        """Of the training condition and the last, which is the hardest where they are difficulties."""
        if not (self.deployment and (episodes := self.deployment.first_episodes)):
            return {}
        from neurodyn.checking.animation import animate

        animations: dict[str, Any] = {}
        for name in dict.fromkeys((self.details[0].name, self.details[-1].name)):
            animation = animate(episodes[name])
            if not (isinstance(animation, str) and animation in animations.values()):  # each reason once
                animations[name] = animation
        return animations

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an `.html` page or a `.json` file."""
        text = self.to_json() if report_suffix(path) == ".json" else self.to_html()
        with atomic_write(path, overwrite=overwrite) as draft:
            draft.write_text(text + "\n", encoding="utf-8")

    def _repr_html_(self) -> str:
        from neurodyn.pages import framed

        return framed(self.to_html())

    @property
    def headline(self) -> str:
        where = f"on {self.deployment.target.name}, in simulation" if self.deployment else "in float only"
        return f"{'PASS' if self.passed else 'FAIL'}: {self.task} {where}"

    @property
    def outcome(self) -> list[str]:
        """What the verdict rests on, a sentence each."""
        first = self.details[0]
        if first.comparison is None:
            return ["No integer simulator was asked for, so nothing was compiled or judged against a chip."]
        difference, units = first.comparison.difference, "episodes" if self.metric == "return" else "samples"
        lines = [
            f"Fixed minus {difference.baseline} over {first.samples:,} {units}: {self._change(first)}; "
            f"a drop of {self.format(first.comparison.allowed_drop)} is allowed."
        ]
        if all(condition.lava_equal for condition in self.details):
            lines.append("Lava equals the emulator bit for bit.")
        return lines

    @property
    def bound_summary(self) -> list[str]:
        if self.error_bound is None:
            return []
        return [f"In fixed point, {self.error_bound}.", f"The bound assumes that {BOUND_ASSUMPTION}."]

    def format(self, score: float, sign: str = "") -> str:
        return f"{score:{sign}.1f}" if self.metric == "return" else f"{score:{sign}.2%}"

    def _change(self, condition: Condition) -> str:
        assert condition.comparison is not None
        d = condition.comparison.difference
        return (
            f"{self.format(d.estimate, '+')} (95% interval {self.format(d.low, '+')} to "
            f"{self.format(d.high, '+')})"
        )

    @property
    def score_table(self) -> Table:
        compared = ("equal decisions", "output error", "clipped", "overflows") if self.deployment else ()
        return Table((self.metric, *self.scores, *compared), [self._score_row(row) for row in self.details])

    def _score_row(self, condition: Condition) -> list[str]:
        row = [condition.name + " *" * condition.required, *map(self.format, condition.scores.values())]
        if c := condition.comparison:
            overflows = sum(sum(counts.values()) for counts in c.overflows.values())
            row += [
                f"{c.equal_decisions:.1%}",
                f"{c.output_error:.1%}",
                f"{c.clipped_inputs:.1%}",
                f"{overflows:,}",
            ]
        return row

    @property
    def difference_table(self) -> Table:
        first = self.details[0].comparison
        header = ["condition", "pairs", f"fixed minus {first.difference.baseline if first else 'float'}"]
        rows = [
            [row.name, f"{row.samples:,}", self._change(row)]
            + ([f"{row.error_bound.upper:.2%}"] if row.error_bound else [])
            for row in self.details
            if row.comparison
        ]
        return Table(header + ["fixed point's error at most"] * bool(self.error_bound), rows)

    @property
    def diagnosis_table(self) -> Table:
        header = (
            "layer",
            "neurons",
            "float rate",
            "fixed rate",
            "dead (in float)",
            "saturated",
            "zeroed weights",
        )
        rows = [
            (
                x.name,
                f"{x.neurons:,}",
                *(f"{rate:.4f}" for rate in (x.float_rate, x.fixed_rate)),
                f"{x.dead:,} ({x.dead_in_float:,})",
                *(f"{count:,}" for count in (x.saturated, x.zeroed_weights, x.overflows)),
                "never" if x.first_difference is None else f"step {x.first_difference}",
            )
            for x in (self.deployment.layers if self.deployment else ())
        ]
        return Table((*header, "overflows", "spikes part"), rows)

    @property
    def attribution_table(self) -> Table:
        causes = self.deployment.attribution if self.deployment else ()
        rows = [(x.cause, f"{x.changed_decisions:.1%}", f"{x.output_error:.1%}") for x in causes]
        return Table(("quantising only", "changed decisions", "output error"), rows)

    def __repr__(self) -> str:
        lines = [self.headline, *(f"- {failure.message}" for failure in self.failures)]
        lines += [*(f"Caution: {caution}" for caution in self.cautions), ""]
        lines += [str(self.score_table), "* covered by the verdict", "", *self.outcome, *self.bound_summary]
        lines += [f"Assumed: {note}." for note in self.assumptions]
        if deployment := self.deployment:
            chip = deployment.inspection
            lines += [*chip.summary, *chip.fit_summary * chip.fit.fits, chip.cost_summary]
            if not self.passed:
                lines += ["", str(self.diagnosis_table), "", str(self.attribution_table)]
            if deployment.sweep:
                lines += ["", str(deployment.sweep)]
        return "\n".join(lines)


def _bound_values(bound: HeldOutBound | None) -> dict[str, Any] | None:
    return None if bound is None else {**bound.as_dict(), "assumes": BOUND_ASSUMPTION}


def report_suffix(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path}: a report's name must end in {' or '.join(SUFFIXES)}")
    return suffix
