"""The outcome of `reproduce`, as text, JSON and HTML."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from neurodyn.pages import framed, render
from neurodyn.studies.record import Failure
from neurodyn.studies.results import Results
from neurodyn.studies.settings import as_text, values_of
from neurodyn.studies.study import Trial
from neurodyn.studies.summary import Claim, Summary, Table

_PRINTED_FAILURES = 5
_WIDTH = 100


@dataclass(frozen=True, repr=False)
class StudyReport:
    """`reused` counts the trials that an earlier run had finished.

    `trial_seconds` and `versions`, of the libraries that the trials ran with, include theirs.
    `changed` holds the settings that leave the paper's protocol.
    """

    name: str
    title: str
    version: int
    command: str
    quick: bool
    settings: Any
    changed: Mapping[str, str]
    folder: Path
    results: Results
    summary: Summary
    failures: Sequence[tuple[Trial, Failure]]
    reused: int
    trial_seconds: float
    versions: Sequence[str]

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def total(self) -> int:
        return len(self.results.finished) + self.failed

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting the verdicts."""
        failed = f"{self.failed} of {self.total} trials failed and are left out. Run again to retry them."
        quick = "This is a quick run with reduced settings, so its verdicts do not test the published claims."
        listed = "; ".join(f"{name}={text}" for name, text in self.changed.items())
        changed = f"This run changes settings ({listed}), so its verdicts are not about the paper's protocol."
        return [failed] * bool(self.failed) + ([quick] if self.quick else [changed] * bool(listed))

    @property
    def provenance(self) -> str:
        minutes = self.trial_seconds / 60
        duration = f"{minutes:.0f} min" if minutes >= 2 else f"{self.trial_seconds:.0f} s"
        return (
            f"{self.total - self.failed} of {self.total} trials finished, in {duration} of trial time. "
            "Brackets are 95% intervals over seeds. Fixed-point results are simulated. "
            f"{', '.join([f'Study version {self.version}', *self.versions])}."
        )

    @property
    def settings_table(self) -> Table:
        rows = [(name, as_text(value)) for name, value in values_of(self.settings).items()]
        return Table("Settings", ("Setting", "Value"), rows)

    @property
    def failure_table(self) -> Table:
        rows = [(str(trial), failure.message) for trial, failure in self.failures]
        return Table("Failed trials", ("Trial", "Cause"), rows, "summary.json has the tracebacks.")

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary
        return {
            "study": self.name,
            "title": self.title,
            "version": self.version,
            "command": self.command,
            "quick": self.quick,
            "settings": values_of(self.settings),
            "warnings": self.warnings,
            "trials": {"total": self.total, "failed": self.failed, "seconds": self.trial_seconds},
            "failures": [{"trial": str(trial), **asdict(failure)} for trial, failure in self.failures],
            "introduction": summary.introduction,
            "claims": [asdict(claim) for claim in summary.claims],
            "sections": [asdict(section) for section in summary.sections],
            "tables": [asdict(table) for table in summary.tables],
            "figures": [{"name": plot.name, "caption": plot.caption} for plot in summary.figures],
            "departures": list(summary.departures),
            "notes": list(summary.notes),
            "versions": list(self.versions),
        }

    def to_html(self) -> str:
        return render("study.html", report=self)

    def _repr_html_(self) -> str:
        return framed(self.to_html())

    def __repr__(self) -> str:
        failures = [f"  {trial}: {failure.message}" for trial, failure in self.failures[:_PRINTED_FAILURES]]
        if self.failed > _PRINTED_FAILURES:
            failures.append(f"  and {self.failed - _PRINTED_FAILURES} more")
        ran = self.total - self.failed - self.reused
        counts = f"{self.total} trials: {ran} run, {self.reused} reused, {self.failed} failed"
        ending = [counts, *failures, *self.warnings, f"Report: {self.folder / 'report.html'}"]
        return "\n\n".join([self.title, *map(_claim_text, self.summary.claims), "\n".join(ending)])


def _claim_text(claim: Claim) -> str:
    parts = {"published": claim.published, "ours": claim.ours, "control": claim.control}
    parts["verdict"] = f"{claim.verdict.upper()}. {claim.reason}" if claim.reason else claim.verdict.upper()
    lines = [
        textwrap.fill(text, _WIDTH, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13)
        for label, text in parts.items()
        if text
    ]
    return "\n".join([textwrap.fill(claim.statement, _WIDTH), *lines])
