"""`check`: one task on several simulators, with a verdict."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from neurodyn.checking import scoring
from neurodyn.checking.learning import learning_curves
from neurodyn.checking.report import Report
from neurodyn.checking.session import Session
from neurodyn.checking.sweep import precision_sweep
from neurodyn.progress import progress
from neurodyn.runs import Run
from neurodyn.subject import Subject, target_for
from neurodyn.tasks.task import Task
from neurodyn.training.settings import History
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network
from neurodyn_hw_targets.compiler import HEADROOM, compile
from neurodyn_hw_targets.lava.worker import Worker
from neurodyn_hw_targets.program import Program
from neurodyn_hw_targets.target import Target

SIMULATORS = ("snntorch", "float", "onnx", "fixed", "lava")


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
    history: History | None = None,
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
        history: What `train_model` returned, for the page's learning curves. By default a run's own.
    """
    chip, checked = target_for(subject, target), Subject.of(subject, task, sample, network)
    task, wanted = checked.task, _simulator_names(on, checked)
    required = _required(task, require)
    scoring.allowed_drop(max_drop, task.metric, 1)
    if history is None:
        history = subject.history if isinstance(subject, Run) else []
    curves = learning_curves(history)
    with ExitStack() as stack:
        # Lava takes a second to start, which it can spend while the network is compiled.
        worker = stack.enter_context(closing(Worker())) if "lava" in wanted else None
        if program is None and {"fixed", "lava"} & set(wanted):
            program = compile(
                checked.network, chip, checked.calibration(), headroom=headroom, max_steps=max_steps
            )
        if sweep and program is None:
            raise InputError("a sweep is of fixed point, so add fixed to the simulators")
        session = Session(checked, program, max_drop, limit)
        session.open(wanted, worker, stack)
        with progress(f"checking {task.name}", len(task.conditions) * len(session.simulators)) as tick:
            conditions = [session.score(name, name in required, wanted, tick) for name in task.conditions]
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
        curves,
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
