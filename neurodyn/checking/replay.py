"""Running the same inputs in float and fixed point, and adding up how they differ."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from neurodyn.tasks.task import Task
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.cost import Activity
from neurodyn_hw_targets.emulator import Emulator

_KEPT_VALUES = 1 << 22


def changed_decisions(task: Task, x: Array, expected: Array, found: Array) -> Array:
    """For each decision, whether two outputs disagree. The zeros that pad a finished episode do not count."""
    changed = task.decide(expected) != task.decide(found)
    if task.stateful:
        return np.asarray(changed[x.reshape(len(changed), -1, x.shape[1], x[0, 0].size).any(axis=(1, 3))])
    return np.asarray(changed)


def summed_error(expected: Array, found: Array) -> Array:
    """The numerator and the denominator of `Comparison.output_error`."""
    totals = expected.sum(axis=0, dtype=np.float64), found.sum(axis=0, dtype=np.float64)
    return np.array([np.abs(totals[0] - totals[1]).sum(), np.abs(totals[0]).sum()])


def ratio(parts: Array) -> float:
    """A part over its whole, where anything out of nothing counts as all of it."""
    return float(parts[0] / parts[1]) if parts[1] else float(parts[0] > 0)


@dataclass
class Replay:
    """Totals over a condition. `changed`, `error` and `clipped` are each (part, whole).

    Attributes:
        kept: The start of the first batch, for a closer look.
    """

    kept: Array
    activity: Activity
    changed: Array = field(default_factory=lambda: np.zeros(2))
    error: Array = field(default_factory=lambda: np.zeros(2))
    clipped: Array = field(default_factory=lambda: np.zeros(2))
    overflows: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    float_spikes: dict[str, Array] = field(default_factory=dict)
    fixed_spikes: dict[str, Array] = field(default_factory=dict)


class Replayer:
    """In an environment, both get what the fixed-point agent saw, since that is what the chip must hold."""

    def __init__(self, task: Task, reference: Simulator, emulator: Emulator) -> None:
        self._task, self._reference, self._emulator = task, reference, emulator
        self._totals: Replay | None = None

    @property
    def totals(self) -> Replay:
        assert self._totals is not None, "a task has at least one sample"
        return self._totals

    def add(self, x: Array) -> None:
        expected, found = self._reference.run(x), self._emulator.run(x)
        activity = Activity.of(self._emulator.program, x, found)
        if self._totals is None:
            self._totals = Replay(x[:, : max(_KEPT_VALUES // x[:, 0].size, 1)].copy(), activity)
        else:
            self._totals.activity += activity
        totals, changed = self._totals, changed_decisions(self._task, x, expected.output, found.output)
        totals.changed += changed.sum(), changed.size
        totals.error += summed_error(expected.output, found.output)
        totals.clipped += found.clipped_inputs, x.size
        for layer, counts in found.overflows.items():
            totals.overflows[layer].update(counts)
        for spikes, result in ((totals.float_spikes, expected), (totals.fixed_spikes, found)):
            spikes.update(
                {layer: spikes.get(layer, 0) + counts for layer, counts in result.spike_counts.items()}
            )
