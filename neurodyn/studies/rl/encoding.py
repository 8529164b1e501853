"""The study `rl-encoding`."""

from neurodyn.studies.rl.encoding_report import summarise
from neurodyn.studies.rl.encoding_trials import GRID_SETTINGS, QUICK, Settings, prepare, run_trial, trials
from neurodyn.studies.study import Study

STUDY = Study(
    name="rl-encoding",
    title="Zero-shot control at the encoding level",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run_trial,
    summarise=summarise,
    prepare=prepare,
    grid_settings=GRID_SETTINGS,
)
