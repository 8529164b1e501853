"""Reading the theorem's quantities from a trained run, and scoring the network that would be deployed."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodyn.theory.bounds import GeneralisationBound, OutputBound, RademacherBound
from neurodyn.theory.held_out import CONFIDENCE, HeldOutBound
from neurodyn.theory.magnitude import Magnitude
from neurodyn.theory.report import FROM_NORMS, BoundReport
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.ops import Array

if TYPE_CHECKING:
    from neurodyn.runs import Run
    from neurodyn.tasks.classification import Classification
    from neurodyn.tasks.task import Task
    from neurodyn_exporters.circuit import Circuit, Layer
    from neurodyn_exporters.simulator import Simulator
    from neurodyn_hw_targets.target import Target

_LEAST_LEAK = 1e-12  # stands in for none, whose tau_m is infinite


def bound(
    run: "Run",
    task: "Task | None" = None,
    *,
    target: "Target | PathLike | None" = None,
    confidence: float = CONFIDENCE,
    from_norms: bool = False,
    min_return: float | None = None,
) -> BoundReport:
    """The held-out bound of a run's network in fixed point and, for a classifier, Theorem 1 at its sizes.

    Args:
        task: Other held-out data, as `run.task_for(FILE)` gives.
        target: By default loihi2, or a fine-tuned run's own.
        from_norms: Take the paper's N_f. By default it is the far smaller bound that real spikes give.
        min_return: For a policy, bound the share of episodes that return less. By default the worst
            held-out return, for which the bound is that of an order statistic, and as exact.
    """
    from neurodyn.runs import Run
    from neurodyn.subject import Subject, target_for
    from neurodyn.tasks.classification import Classification
    from neurodyn_hw_targets.compiler import compile
    from neurodyn_hw_targets.emulator import Emulator

    if not isinstance(run, Run):
        raise InputError(
            f"bound takes a Run, not a {type(run).__name__}; see train and load_run. For a model or a "
            "network, use check(model, task).error_bound"
        )
    HeldOutBound(0, 1, confidence)  # refuse a bad one before the work
    _require_applicable(run.task, from_norms, min_return)
    subject, chip = Subject.of(run, task), target_for(run, target)
    deployed = Emulator(compile(subject.network, chip, subject.calibration()))
    scores = _scores(subject.task, deployed)
    if isinstance(run.task, Classification):
        report, failed = _theorem(run, run.task, deployed, confidence, from_norms), scores == 0
    else:
        least = float(scores.min()) if min_return is None else min_return
        report, failed = BoundReport(None, min_return=least), scores < least
    return replace(
        report, held_out=HeldOutBound(int(failed.sum()), len(failed), confidence), target=chip.name
    )


def _require_applicable(task: "Task", from_norms: bool, min_return: float | None) -> None:
    if task.metric == "return" and from_norms:
        raise InputError(f"{task.name} is a control task, to which N_f does not apply; leave out from_norms")
    if min_return is not None and task.metric != "return":
        raise InputError(f"{task.name} has no episodes; leave out the minimum return")
    if min_return is not None and not math.isfinite(min_return):
        raise InputError(f"the minimum return must be a finite number, not {min_return}")


def _scores(task: "Task", simulator: "Simulator") -> Array:
    if (scores := task.evaluate(simulator, task.conditions[0]).scores) is None:
        raise InputError(f"{task.name} has no labels, so its errors cannot be counted; give labelled data")
    return scores


def _theorem(
    run: "Run", task: "Classification", deployed: "Simulator", confidence: float, from_norms: bool
) -> BoundReport:
    from neurodyn.tasks.classification import Classification
    from neurodyn_exporters.circuit import to_circuit

    host: dict[str, Any] = {name: getattr(task, name) for name in ("encoder", "readout", "normalisation")}
    training, circuit = (
        Classification(task.training, calibration=task.training, **host),
        to_circuit(run.network),
    )
    norms = _norms(circuit, training)
    output_bound, basis = (norms.corrected, FROM_NORMS) if from_norms else _output_bound(circuit)
    width = max(layer.size for layer in circuit.layers)
    rademacher = RademacherBound(norms.steps, width, len(training.scored), output_bound)
    error = 1 - float(_scores(training, deployed).mean())
    return BoundReport(GeneralisationBound(rademacher, error, confidence=confidence), basis, norms)


def _norms(circuit: "Circuit", training: "Classification") -> OutputBound:
    """Each constant at its worst over the layers, for DTA with dt = 1, a gain of 1 and the bias as rest."""
    steps, input_norm = np.max([(len(x), _largest_norm(x)) for x in training.inputs()], axis=0)
    spiking = [layer.neuron for layer in circuit.layers if layer.neuron.emits == "spikes"]
    tau_m = 1 / max(1 - min(float(neuron.beta.min()) for neuron in spiking), _LEAST_LEAK)
    thresholds = [float(neuron.threshold.min()) for neuron in spiking]
    parameters = [_parameters(layer) for layer in circuit.layers]
    return OutputBound(
        int(steps),
        len(circuit.layers),
        weight_norm=max(float(np.linalg.norm(weights)) for weights, _ in parameters),
        tau_m=tau_m,
        resistance=tau_m,
        threshold=min(thresholds + [1.0] * (len(spiking) < len(circuit.layers))),
        input_norm=float(input_norm),
        rest=tau_m * max(float(np.linalg.norm(bias)) for _, bias in parameters),
    )


def _largest_norm(x: Array) -> float:
    return float(np.linalg.norm(x.reshape(*x.shape[:2], -1), axis=2).max())


def _parameters(layer: "Layer") -> tuple[Array, Array]:
    """The weights, (neurons, inputs), and the bias."""
    from neurodyn_exporters.circuit import BIAS

    weights, bias = [], layer.neuron.drift.astype(np.float64)
    for edge, wiring in layer.connections.items():
        matrix = wiring.to_sparse().toarray().astype(np.float64)
        if edge.source == BIAS:
            bias = bias + matrix[:, 0]
        else:
            weights.append(matrix)
    return np.hstack(weights), bias


def _output_bound(circuit: "Circuit") -> tuple[float | Magnitude, str]:
    """The largest value that an output can take at any step, for any input."""
    last = circuit.layer(circuit.output)
    if last.neuron.emits == "spikes":
        return 1.0, "a spike"
    weights, bias = _parameters(last)
    extremes = bias + np.stack([weights.clip(min=0).sum(axis=1), weights.clip(max=0).sum(axis=1)])
    return float(np.abs(extremes).max()), "the most that the linear head makes of spikes"
