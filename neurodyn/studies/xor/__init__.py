"""Section 5 of "Generalization Bounds of Spiking Neural Networks": the gap on delayed-memory XOR."""

from neurodyn.studies.study import Study
from neurodyn.studies.xor.design import GRID_SETTINGS, QUICK, Settings, prepare, trials
from neurodyn.studies.xor.report import summarise
from neurodyn.studies.xor.trial import run_trial

STUDY = Study(
    name="xor",
    title="Generalisation bounds on delayed-memory XOR",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run_trial,
    summarise=summarise,
    prepare=prepare,
    grid_settings=GRID_SETTINGS,
    open_settings=("target", "fresh_trials", "sign_epochs"),
)
