"""`check`: one task on several simulators, with a verdict."""

import platform
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from neurodyn.checking import scoring, verdict
from neurodyn.checking.cautions import cautions
from neurodyn.checking.diagnosis import Attributor, diagnose, recordable
from neurodyn.checking.fidelity import fidelity_failure
from neurodyn.checking.findings import DELAYED, Comparison, Condition, Failure
from neurodyn.checking.lockstep import Lockstep
from neurodyn.checking.replay import Replay, ratio, replay
from neurodyn.checking.report import Deployment, Report
from neurodyn.checking.sweep import precision_sweep
from neurodyn.inspection import inspect
from neurodyn.progress import progress
from neurodyn.subject import Subject, target_for
from neurodyn.tasks.task import Outcome, Task
from neurodyn_exporters.circuit import to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.compiler import HEADROOM, compile
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import Target

SIMULATORS = ("snntorch", "float", "onnx", "fixed", "lava")
_LIBRARIES = {"snntorch": ("torch", "snntorch"), "onnx": ("onnxruntime",), "float": ("nir", "numpy", "numba")}
_LAVA_RECORDED_STEPS = 32


def check(
    subject: Any,
    task: Task | None = None,
    *,
    on: str | Sequence[str] | None = None,
    target: Target | PathLike | None = None,
    max_drop: float | str | None = None,
    require: Iterable[str] = (),
    limit: int | None = None,
    headroom: float = HEADROOM,
    max_steps: int | None = None,
    sweep: bool = False,
    sample: Any = None,
    network: Network | None = None,
    program: Program | None = None,
) -> Report:
    """Score a model, a `Network` or a `Run` on the same samples or episodes in each simulator and condition.

    Args:
        on: Of snntorch, float, onnx, fixed and lava. By default all but onnx, and snntorch only for a model.
        max_drop: How far fixed point may fall below float: in the metric's units, or a percentage of
            float's score such as "2%". By default 0.01 of accuracy, or 5% of the return.
        require: Shifted conditions that the verdict covers, besides the training condition.
        limit: Score only so many samples, evenly spaced, or episodes.
        target, headroom, max_steps: As for `compile`. A fine-tuned run defaults to its own target.
        sweep: Add a precision sweep.
        sample: What the model takes, if that is not simply a step or a sequence of the task's input.
        network: A network to hold to the model, such as a file from another exporter.
        program: A program to check, instead of compiling the network for `target`.
    """
    chip, checked = target_for(subject, target), Subject.of(subject, task, sample, network)
    task, wanted = checked.task, _simulator_names(on, checked)
    required = _required(task, require)
    scoring.allowed_drop(max_drop, task.metric, 1)
    if program is None and {"fixed", "lava"} & set(wanted):
        program = compile(
            checked.network, chip, checked.calibration(), headroom=headroom, max_steps=max_steps
        )
    if sweep and program is None:
        raise InputError("a sweep is of fixed point, so add fixed to the simulators")
    with ExitStack() as stack:
        session = _Session(checked, program, max_drop, limit)
        session.open(wanted, stack)
        with progress(f"checking {task.name}", len(task.conditions)) as tick:
            conditions = []
            for name in task.conditions:
                conditions.append(session.score(name, name in required, wanted))
                tick(name)
        deployment = session.deployment(conditions[0])
    if deployment and sweep:
        swept = precision_sweep(
            checked.network,
            task,
            target=deployment.target,
            headroom=headroom,
            max_steps=max_steps,
            limit=limit,
        )
        deployment = replace(deployment, sweep=swept)
    provenance = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "seed": getattr(task, "seed", None),
    }
    return Report(
        task.name,
        task.metric,
        tuple(conditions),
        tuple(session.failures),
        deployment,
        checked.network.assumptions,
        provenance | session.versions,
    )


def _simulator_names(on: str | Sequence[str] | None, subject: Subject) -> list[str]:
    if on is None:
        return [
            name
            for name in SIMULATORS
            if name != "onnx" and (name != "snntorch" or subject.source is not None)
        ]
    names = [name.strip().lower() for name in (on.split(",") if isinstance(on, str) else on)]
    if unknown := [name for name in names or [""] if name not in SIMULATORS]:
        raise InputError(f"there is no simulator {unknown[0]!r}; choose from {', '.join(SIMULATORS)}")
    if "snntorch" in names and subject.source is None:
        raise InputError("snntorch needs the model, and a network has none; check a run or a model instead")
    return [name for name in SIMULATORS if name in names]


def _required(task: Task, require: Iterable[str]) -> set[str]:
    names = {require} if isinstance(require, str) else set(require)
    if unknown := names - set(task.conditions):
        raise InputError(
            f"{task.name} has no condition {min(unknown)!r}; it has {', '.join(task.conditions)}"
        )
    return names | {task.conditions[0]}


@dataclass
class _Session:
    """The open simulators and the findings so far. Float always runs, and the emulator if Lava does."""

    subject: Subject
    program: Program | None
    max_drop: float | str | None
    limit: int | None
    simulators: dict[str, Simulator] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)
    training: Replay | None = None
    in_float: Outcome | None = None

    def open(self, wanted: list[str], stack: ExitStack) -> None:
        network, task, simulators = self.subject.network, self.subject.task, self.simulators
        self.circuit = to_circuit(network)
        if "snntorch" in wanted:
            from neurodyn_exporters.torch_simulator import SnnTorch

            simulators["snntorch"] = SnnTorch(self.subject.model, self.subject.sample)
        simulators["float"] = Reference(self.circuit)
        if "onnx" in wanted:
            from neurodyn_exporters.onnx_simulator import Onnx

            simulators["onnx"] = Onnx(network)
        libraries = [library for name in simulators for library in _LIBRARIES[name]]
        self.versions = {"python": platform.python_version()} | {
            name: version(name) for name in ("neurodyn", *libraries)
        }
        x = next(iter(task.inputs(simulators["float"], task.conditions[0], self.limit)))
        compared = (name for name in simulators if name != "float")
        self.failures += filter(
            None, (fidelity_failure(name, simulators[name], network, x) for name in compared)
        )
        if self.program is not None:
            self._open_chip(self.program, "lava" in wanted, stack)

    def _open_chip(self, program: Program, with_lava: bool, stack: ExitStack) -> None:
        self.emulator = Emulator(program)
        if [(p.name, p.shape) for p in program.populations] != [
            (x.name, x.shape) for x in self.circuit.layers
        ]:
            raise InputError("the program's layers are not the network's; compile it from the same network")
        if self.subject.task.stateful:
            self.simulators[DELAYED] = self.subject.baseline()
        self.simulators["fixed"] = self.emulator
        self.failures += verdict.fit_failures(program)
        if with_lava:
            from neurodyn_hw_targets.lava import Lava

            lava = stack.enter_context(Lava(program))
            self.simulators["lava"] = Lockstep(lava, Emulator(program), program.output.population)
            self.versions["lava-nc"] = lava.versions["lava-nc"]

    def score(self, name: str, required: bool, wanted: list[str]) -> Condition:
        task = self.subject.task
        outcomes = {
            key: task.evaluate(simulator, name, self.limit) for key, simulator in self.simulators.items()
        }
        scores = {key: scoring.per_sample(outcome, outcomes["float"]) for key, outcome in outcomes.items()}
        self.in_float = self.in_float or outcomes["float"]
        means = {key: float(values.mean()) for key, values in scores.items() if key in (*wanted, DELAYED)}
        if self.program is None:
            return Condition(name, required, len(scores["float"]), means)
        totals = replay(task, name, self.simulators["float"], self.emulator, self.limit)
        comparison = self._compare(scores, totals)
        if required:
            self.failures += verdict.overflow_failures(name, comparison, self.program)
        if required and verdict.drops(comparison):
            attributor = Attributor(task, self.circuit, self.emulator, totals.kept)
            self.failures.append(
                verdict.drop_failure(name, task.metric, comparison, self.program, attributor)
            )
        lava_equal = self._lava_equal(totals.kept if self.training is None else None)
        self.training = self.training or totals
        return Condition(name, required, len(scores["float"]), means, comparison, lava_equal)

    def _compare(self, scores: dict[str, Array], totals: Replay) -> Comparison:
        metric, baseline = self.subject.task.metric, DELAYED if DELAYED in scores else "float"
        return Comparison(
            scoring.paired_difference(baseline, scores[baseline], scores["fixed"], binary=metric != "return"),
            scoring.allowed_drop(self.max_drop, metric, float(scores[baseline].mean())),
            equal_decisions=1 - ratio(totals.changed),
            output_error=ratio(totals.error),
            clipped_inputs=ratio(totals.clipped),
            overflows={layer: dict(counts) for layer, counts in totals.overflows.items()},
        )

    def _lava_equal(self, recorded: Array | None) -> bool | None:
        """Whether Lava has matched since the last call, also in every register on the start of `recorded`."""
        if not isinstance(lava := self.simulators.get("lava"), Lockstep):
            return None
        if recorded is not None:
            neurons = sum(layer.size for layer in self.circuit.layers)
            lava.run(recordable(recorded[:_LAVA_RECORDED_STEPS], neurons, samples=2), record=True)
        failure, lava.failure = lava.failure, None
        if failure and not any(known.kind == "lava" for known in self.failures):
            self.failures.append(failure)
        return failure is None

    def deployment(self, training: Condition) -> Deployment | None:
        if self.program is None or self.training is None or self.in_float is None:
            return None
        task, totals = self.subject.task, self.training
        layers, recordings = diagnose(self.circuit, self.emulator, totals)
        attribution = Attributor(task, self.circuit, self.emulator, totals.kept).by_cause()
        inspection = inspect(self.subject.network, self.program, activity=totals.activity, task=task)
        firing = [layer for layer in layers if self.program.population(layer.name).fires]
        warned = cautions(training, self.in_float, firing, self.program.latency_steps)
        parts = tuple(layers), tuple(attribution), tuple(warned), tuple(recordings)
        return Deployment(self.program.target, inspection, *parts)
