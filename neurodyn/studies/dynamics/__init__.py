"""Table 4 and Figure 5 of "Constraint Breeds Generalization": what the damping does to the encoder."""

from neurodyn.studies.dynamics.summary import summarise
from neurodyn.studies.dynamics.trials import QUICK, Settings, run, trials
from neurodyn.studies.study import Study

STUDY = Study(
    name="dynamics",
    title="Dynamics of the Duffing encoder",
    version=1,
    settings=Settings(),
    quick=QUICK,
    trials=trials,
    run=run,
    summarise=summarise,
    grid_settings=("deltas", "durations", "steps", "profile_steps"),
)
