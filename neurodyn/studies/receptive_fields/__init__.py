"""Experiment 2 of "Constraint Breeds Generalization": which encodings give structured filters?"""

from neurodyn.studies.receptive_fields.design import GRID_SETTINGS, QUICK, Settings, trials
from neurodyn.studies.receptive_fields.report import summarise
from neurodyn.studies.receptive_fields.trial import prepare, run_trial
from neurodyn.studies.study import Study

STUDY = Study(
    name="receptive-fields",
    title="Receptive fields of a spiking autoencoder",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run_trial,
    summarise=summarise,
    prepare=prepare,
    grid_settings=GRID_SETTINGS,
    open_settings=("images", "target"),
)
