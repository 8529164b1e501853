"""The trials that a study's settings call for, each under a key that covers all that its result rests on."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodyn.studies.settings import values_of, withhold
from neurodyn.studies.study import Data, Study, Trial
from neurodyn_exporters.errors import InputError


@dataclass(frozen=True)
class Plan:
    """`trials` maps each key to its trial, in the grid's order. `trial_settings` is what a trial may read."""

    study: Study[Any]
    settings: Any
    trial_settings: Any
    data: Data
    trials: dict[str, Trial]


def make_plan(study: Study[Any], settings: Any) -> Plan:
    values = values_of(settings)
    if unknown := set(study.grid_settings) - set(values):
        raise InputError(f"study {study.name!r}: grid_settings names {min(unknown)!r}, which is no setting")
    withheld = {"seeds", *study.grid_settings} & set(values)
    shared = [study.name, study.version, {name: values[name] for name in values.keys() - withheld}]
    grid = list(study.trials(settings))
    if not grid:
        raise InputError(f"study {study.name!r} has no trials with these settings; give each list a value")
    data = dict(study.prepare(settings)) if study.prepare else {}
    digests = {name: _digest_of_entry(name, value) for name, value in data.items()}
    trials = {
        digest([shared, trial.seed, dict(trial.parameters), inputs_of(trial, digests)]): trial
        for trial in grid
    }
    return Plan(study, settings, withhold(settings, withheld), data, trials)


def inputs_of(trial: Trial, data: Data) -> dict[str, Any]:
    """The entries of `data` that a trial reads."""
    if unknown := set(trial.data or ()) - set(data):
        raise InputError(f"trial {trial} reads {min(unknown)!r}, which the study did not prepare")
    return {name: data[name] for name in (data if trial.data is None else trial.data)}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=plain).encode()).hexdigest()[:32]


def plain(value: Any) -> Any:
    """The `default` of `json.dumps`, for NumPy's scalars and paths."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return value.item()
    raise InputError(f"cannot store a {type(value).__name__}; use a number, text, a truth value or None")


def _digest_of_entry(name: str, value: Any) -> str:
    array = np.asarray(value)
    if array.dtype.hasobject:
        raise InputError(f"prepared data {name!r} holds Python objects; use an array of numbers, or text")
    return digest([array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()])
