"""Experiment 1 of "Constraint Breeds Generalization": train on one encoding of the digits, test on all."""

from typing import TYPE_CHECKING

from neurodyn.studies.cross_encoding.design import (
    GRID_SETTINGS,
    OPEN_SETTINGS,
    QUICK,
    Settings,
    prepare,
    trials,
)
from neurodyn.studies.study import Data, Outcome, Study, Trial

if TYPE_CHECKING:
    from neurodyn.studies.results import Results
    from neurodyn.studies.summary import Summary


def run(settings: Settings, trial: Trial, data: Data) -> Outcome:
    """Only the workers import torch."""
    from neurodyn.studies.cross_encoding.trial import run_trial

    return run_trial(settings, trial, data)


def summarise(settings: Settings, results: "Results") -> "Summary":
    """Only the client imports pandas and matplotlib."""
    from neurodyn.studies.cross_encoding.report import summary_of

    return summary_of(settings, results)


STUDY = Study(
    name="cross-encoding",
    title="Cross-encoding generalisation",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run,
    summarise=summarise,
    prepare=prepare,
    grid_settings=GRID_SETTINGS,
    open_settings=OPEN_SETTINGS,
)
