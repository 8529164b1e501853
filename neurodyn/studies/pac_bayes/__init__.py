"""Appendix A.4 of "Constraint Breeds Generalization": does the encoding tighten a PAC-Bayes bound?"""

from neurodyn.studies.pac_bayes.design import GRID_SETTINGS, QUICK, Settings, trials
from neurodyn.studies.pac_bayes.report import summarise
from neurodyn.studies.pac_bayes.trial import prepare, run_trial
from neurodyn.studies.study import Study

STUDY = Study(
    name="pac-bayes",
    title="PAC-Bayes bounds and gradient stability",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run_trial,
    summarise=summarise,
    prepare=prepare,
    grid_settings=GRID_SETTINGS,
)
