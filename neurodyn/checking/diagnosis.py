"""Where fixed point parts from float, and which rounding is to blame."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from neurodyn.checking.findings import Attribution, LayerFindings, Recording
from neurodyn.checking.replay import Replay, changed_decisions, ratio, summed_error
from neurodyn.tasks.task import Task
from neurodyn_exporters.circuit import Circuit
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Result, Trace
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.isolation import CAUSES, Cause, run_rounded
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import ACTIVATION_SHIFT

SATURATED_RATE = 0.95
_RECORDED_VALUES = 1 << 22
_DRAWN_LAYERS = 6
_DRAWN_NEURONS = 128


def recordable(x: Array, neurons: int, samples: int = 64) -> Array:
    """The part of `x` whose traces fit in a bounded memory."""
    frames = max(_RECORDED_VALUES // neurons, 1)
    return x[:frames, : min(max(frames // len(x), 1), samples)]


def diagnose(
    circuit: Circuit, emulator: Emulator, totals: Replay
) -> tuple[list[LayerFindings], list[Recording]]:
    """Findings for every layer, and recordings of the first few and the last."""
    program = emulator.program
    x = recordable(totals.kept, sum(layer.size for layer in circuit.layers))
    expected, found = Reference(circuit).run(x, record=True).traces, emulator.run(x, record=True).traces
    names = [layer.name for layer in circuit.layers]
    drawn = dict.fromkeys([*names[: _DRAWN_LAYERS - 1], names[-1]])
    return (
        [_findings(name, program, totals, expected[name], found[name]) for name in names],
        [_recording(name, circuit, program, expected[name], found[name]) for name in drawn],
    )


def _findings(name: str, program: Program, totals: Replay, expected: Trace, found: Trace) -> LayerFindings:
    in_float, in_fixed = (
        spikes[name] / totals.activity.steps for spikes in (totals.float_spikes, totals.fixed_spikes)
    )
    fires, differing = program.population(name).fires, (expected.spikes != found.spikes).any(axis=(1, 2))
    return LayerFindings(
        name=name,
        neurons=len(in_fixed),
        float_rate=float(in_float.mean()),
        fixed_rate=float(in_fixed.mean()),
        dead=int(np.count_nonzero(in_fixed == 0)) * fires,
        dead_in_float=int(np.count_nonzero(in_float == 0)) * fires,
        saturated=int(np.count_nonzero(in_fixed >= SATURATED_RATE)),
        zeroed_weights=sum(
            loss.zeroed for loss in program.losses if loss.layer == name and loss.kind == "weights"
        ),
        overflows=sum(totals.overflows.get(name, {}).values()),
        first_difference=int(differing.argmax()) if differing.any() else None,
    )


def _recording(name: str, circuit: Circuit, program: Program, expected: Trace, found: Trace) -> Recording:
    """The first sample, and the neurons that are busiest in it."""
    population, neuron = program.population(name), circuit.layer(name).neuron
    shown = np.sort(np.argsort(-expected.spikes[:, 0].sum(axis=0), kind="stable")[:_DRAWN_NEURONS])
    membrane = getattr(found, population.membrane)[:, 0] / population.scale
    if population.fires:  # the chip's voltage is offset if the float threshold is not positive
        membrane -= (population.vth << ACTIVATION_SHIFT) / population.scale - neuron.threshold
    if population.membrane == "current" and neuron.reset == "subtract-same-step":
        membrane -= (
            found.spikes[:, 0] * neuron.threshold
        )  # the chip subtracts a step later, to the same effect
    arrays = expected.spikes[:, 0], found.spikes[:, 0], expected.voltage[:, 0], membrane, neuron.threshold
    return Recording(name, *(array[..., shown] for array in arrays))


class Attributor:
    """Quantises one thing at a time, on the same inputs."""

    def __init__(self, task: Task, circuit: Circuit, emulator: Emulator, x: Array) -> None:
        self._task, self._circuit, self._program, self._x = task, circuit, emulator.program, x
        self._names = [layer.name for layer in circuit.layers]
        self._float = Reference(circuit).run(x)
        self._all_but_threshold, self._fixed = self._run(CAUSES, self._names), emulator.run(x)

    @cached_property
    def by_cause(self) -> list[Attribution]:
        return [
            self._compare(cause, self._all_but_threshold, self._fixed)
            if cause == "threshold"
            else self._compare(cause, self._float, self._run([cause], self._names))
            for cause in CAUSES
        ]

    def worst_layer(self, cause: Cause) -> str:
        if cause == "input":
            return next((g.target for g in self._program.groups if g.source == INPUT), self._names[0])
        if cause == "threshold":
            return self._names[
                np.diff([self._integer_error(name) for name in self._names], prepend=0).argmax()
            ]
        return max(
            self._names,
            key=lambda name: damage(self._compare(cause, self._float, self._run([cause], [name]))),
        )

    def _integer_error(self, layer: str) -> float:
        expected, found = self._all_but_threshold, self._fixed
        if layer == self._circuit.output:
            return ratio(summed_error(expected.output, found.output))
        return ratio(summed_error(expected.spike_counts[layer][None], found.spike_counts[layer][None]))

    def _run(self, causes: Collection[Cause], layers: Collection[str]) -> Result:
        return run_rounded(causes, self._circuit, self._program, layers, self._x)

    def _compare(self, cause: Cause, expected: Result, found: Result) -> Attribution:
        changed = changed_decisions(self._task, self._x, expected.output, found.output)
        error = summed_error(expected.output, found.output)
        return Attribution(cause, ratio(np.array([changed.sum(), changed.size])), ratio(error))


def damage(attribution: Attribution) -> float:
    return attribution.changed_decisions + attribution.output_error
