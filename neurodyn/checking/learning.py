"""A training history as curves."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

# What counts the training, from the most telling; and by quantity, the label of each key that measures it.
_COUNTERS = {"steps": "environment steps", "update": "updates", "epoch": "epochs"}
_QUANTITIES = {
    "return": {"return": "training, sampled actions", "validation": "validation, greedy actions"},
    "accuracy": {"accuracy": "training batches", "validation_accuracy": "validation"},
    "loss": {"loss": "training batches"},
}


@dataclass(frozen=True, eq=False)
class Curves:
    """Attributes:
    counter: What x counts.
    panels: By quantity and label, a (2, points) array of x and y.
    restarts: The x at which training began again, as it does for fine-tuning.
    """

    counter: str
    panels: dict[str, dict[str, Array]]
    restarts: tuple[float, ...]


def learning_curves(history: Any) -> Curves | None:
    """None if the history measures nothing that the trainers report."""
    if not isinstance(history, list | tuple) or not all(isinstance(entry, dict) for entry in history):
        raise InputError("a history must be a list of dicts, as train_model returns it")
    x, counter, restarts = _progress(history)
    panels: dict[str, dict[str, Array]] = {}
    for quantity, labels in _QUANTITIES.items():
        for key, label in labels.items():
            y = _column(history, key)
            if (known := np.isfinite(y)).any():
                panels.setdefault(quantity, {})[label] = np.array([x[known], y[known]])
    return Curves(counter, panels, restarts) if panels else None


def _progress(history: Any) -> tuple[Array, str, tuple[float, ...]]:
    """The first counter that every entry has, carried on over restarts."""
    columns = {key: _column(history, key) for key in _COUNTERS}
    complete = [key for key, column in columns.items() if np.isfinite(column).all()]
    if not complete:
        return np.arange(1.0, len(history) + 1), "entries", ()
    # Steps may go up across a restart after a short training, but the count of updates cannot.
    x, starts = columns[complete[0]].copy(), np.flatnonzero(np.diff(columns[complete[-1]]) <= 0) + 1
    carried = np.zeros(len(x))
    carried[starts] = x[starts - 1]
    x += carried.cumsum()
    return x, _COUNTERS[complete[0]], tuple(x[starts - 1].tolist())


def _column(history: Any, key: str) -> Array:
    values = (entry.get(key) for entry in history)
    return np.array([value if isinstance(value, Real) else np.nan for value in values], float)
