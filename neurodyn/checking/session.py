"""The simulators of one check, and what they find in each condition."""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

from neurodyn.checking import scoring, verdict
from neurodyn.checking.cautions import cautions
from neurodyn.checking.diagnosis import Attributor, diagnose, recordable
from neurodyn.checking.fidelity import fidelity_failure
from neurodyn.checking.findings import DELAYED, Comparison, Condition, Failure
from neurodyn.checking.lockstep import Lockstep
from neurodyn.checking.playing import Episode, evaluate
from neurodyn.checking.replay import Replay, Replayer, ratio
from neurodyn.checking.report import Deployment
from neurodyn.inspection import inspect
from neurodyn.subject import Subject
from neurodyn.tasks.task import Outcome
from neurodyn_exporters.circuit import to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.lava import Lava
from neurodyn_hw_targets.lava.worker import Worker
from neurodyn_hw_targets.program import Program

_LIBRARIES = {"snntorch": ("torch", "snntorch"), "onnx": ("onnxruntime",), "float": ("nir", "numpy", "numba")}
_LAVA_RECORDED_STEPS = 32


@dataclass
class Session:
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
    first_episodes: dict[str, dict[str, Episode]] = field(default_factory=dict)

    def open(self, wanted: list[str], worker: Worker | None, stack: ExitStack) -> None:
        """`worker` is for Lava, if that is wanted."""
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
        if compared := [name for name in simulators if name != "float"]:
            x = next(iter(task.inputs(simulators["float"], task.conditions[0], self.limit)))
            self.failures += filter(
                None, (fidelity_failure(name, simulators[name], network, x) for name in compared)
            )
        if self.program is not None:
            self._open_chip(self.program, worker, stack)

    def _open_chip(self, program: Program, worker: Worker | None, stack: ExitStack) -> None:
        self.emulator = Emulator(program)
        if [(p.name, p.shape) for p in program.populations] != [
            (x.name, x.shape) for x in self.circuit.layers
        ]:
            raise InputError("the program's layers are not the network's; compile it from the same network")
        if self.subject.task.stateful:
            self.simulators[DELAYED] = self.subject.baseline()
        self.simulators["fixed"] = self.emulator
        self.failures += verdict.fit_failures(program)
        if worker:
            lava = stack.enter_context(Lava(program, spare=worker))
            self.simulators["lava"] = Lockstep(lava, Emulator(program), program.output.population)
            self.versions["lava-nc"] = lava.versions["lava-nc"]

    def score(self, name: str, required: bool, wanted: list[str], tick: Callable[[str], None]) -> Condition:
        metric = self.subject.task.metric
        outcomes, totals = self._evaluate(name, tick)
        scores = {key: scoring.per_sample(outcome, outcomes["float"]) for key, outcome in outcomes.items()}
        self.in_float = self.in_float or outcomes["float"]
        listed = {key: values for key, values in scores.items() if key in (*wanted, DELAYED)}
        binary = metric == "accuracy" and all(map(scoring.is_binary, scores.values()))
        condition = Condition(
            name,
            required,
            len(scores["float"]),
            {key: float(values.mean()) for key, values in listed.items()},
            intervals={
                key: scoring.interval(values, binary=binary)
                for key, values in listed.items()
                if metric != "agreement"
            },
        )
        if totals is None:
            return condition
        self.training = self.training or totals
        comparison = self._compare(scores, totals)
        if required:
            self._judge(name, comparison, totals)
        return replace(
            condition,
            comparison=comparison,
            lava_equal=self._lava_equal(totals.kept if totals is self.training else None),
            error_bound=scoring.error_bound(scores["fixed"]) if binary else None,
        )

    @property
    def _baseline(self) -> str:
        return DELAYED if DELAYED in self.simulators else "float"

    def _evaluate(
        self, condition: str, tick: Callable[[str], None]
    ) -> tuple[dict[str, Outcome], Replay | None]:
        """Each simulator's outcome, and with a program the totals of replaying fixed point's inputs."""
        task, outcomes = self.subject.task, {}
        first: dict[str, Episode] = {}
        replayer = self.program and Replayer(task, self.simulators["float"], self.emulator)
        for key, simulator in self.simulators.items():
            if replayer and key in (self._baseline, "fixed"):
                take_input = replayer.add if key == "fixed" else None
                outcomes[key], episode = evaluate(task, simulator, condition, self.limit, take_input)
                first |= {key: episode} if episode else {}
            else:
                outcomes[key] = task.evaluate(simulator, condition, self.limit)
            tick(f"{condition}, {key}")
        if first:
            self.first_episodes[condition] = first
        return outcomes, replayer.totals if replayer else None

    def _judge(self, condition: str, comparison: Comparison, totals: Replay) -> None:
        task, program = self.subject.task, self.emulator.program
        self.failures += verdict.overflow_failures(condition, comparison, program)
        if verdict.drops(comparison):
            attributor = self._training_attributor if totals is self.training else self._attributor(totals)
            self.failures.append(
                verdict.drop_failure(condition, task.metric, comparison, program, attributor)
            )

    def _attributor(self, totals: Replay) -> Attributor:
        return Attributor(self.subject.task, self.circuit, self.emulator, totals.kept)

    @cached_property
    def _training_attributor(self) -> Attributor:
        assert self.training is not None
        return self._attributor(self.training)

    def _compare(self, scores: dict[str, Array], totals: Replay) -> Comparison:
        metric, baseline = self.subject.task.metric, self._baseline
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
        attribution = self._training_attributor.by_cause
        inspection = inspect(self.subject.network, self.program, activity=totals.activity, task=task)
        firing = [layer for layer in layers if self.program.population(layer.name).fires]
        warned = cautions(training, self.in_float, firing, self.program.latency_steps)
        parts = tuple(layers), tuple(attribution), tuple(warned), tuple(recordings)
        return Deployment(self.program.target, inspection, *parts, first_episodes=self.first_episodes)
