"""The built-in studies by name. A study's module is imported only when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurodyn_exporters.errors import InputError

if TYPE_CHECKING:
    from neurodyn.studies.study import Study

# Each module holds its study as `STUDY`.
STUDIES = {
    "dynamics": "neurodyn.studies.dynamics",
    "cross-encoding": "neurodyn.studies.cross_encoding",
    "receptive-fields": "neurodyn.studies.receptive_fields",
    "pac-bayes": "neurodyn.studies.pac_bayes",
    "rl-encoding": "neurodyn.studies.rl.encoding",
    "rl-leak": "neurodyn.studies.rl.leak",
    "xor": "neurodyn.studies.xor",
}


def find_study(name: str) -> "Study[Any]":
    if name not in STUDIES:
        raise InputError(f"there is no study {name!r}; choose one of {', '.join(STUDIES)}")
    study: Study[Any] = import_module(STUDIES[name]).STUDY
    return study
