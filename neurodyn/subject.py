"""What a check, a sweep or fine-tuning works on: a network, its task, and the model that it came from."""

import copy
from dataclasses import dataclass
from typing import Any, cast

from neurodyn.readouts import last_step, sum_over_time
from neurodyn.runs import Run
from neurodyn.tasks.delayed import Delayed
from neurodyn.tasks.task import Task
from neurodyn_exporters.circuit import to_circuit
from neurodyn_exporters.errors import InputError, NeurodynError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Simulator
from neurodyn_hw_targets.lowering import depths
from neurodyn_hw_targets.target import LOIHI2, Target, get_target


@dataclass(frozen=True)
class Subject:
    """`source` is a model, a run that builds one when asked, or None. `sample` is what the model takes."""

    network: Network
    task: Task
    source: Any = None
    sample: Any = None

    @classmethod
    def of(
        cls, given: Any, task: Task | None, sample: Any = None, network: Network | None = None
    ) -> "Subject":
        """From a model, a `Network` or a `Run`. `network` replaces the model's own export."""
        if not (isinstance(given, Network | Run) or hasattr(given, "named_modules")):
            raise InputError(
                f"expected an snnTorch model, a Network or a Run, not a {type(given).__name__}; "
                "files open with load and load_run"
            )
        if task is None and not isinstance(given, Run):
            raise InputError("give a task, such as Classification(x, y) or Control(environment)")
        task = given.task if task is None else task
        if not hasattr(task, "evaluate"):
            raise InputError(
                f"the task must be a Classification, a Control or a Task, not a {type(task).__name__}; "
                "use Classification(x, y) for data, and task_for for a file"
            )
        if isinstance(given, Network):
            return cls(given, _read_as(given, task))
        if isinstance(given, Run):
            return cls(network or given.network, task, given, task.sample()[0])
        exported, sample = _export(given, task.sample(), sample)
        return cls(network or exported, _read_as(exported, task), given, sample)

    def __post_init__(self) -> None:
        if (shape := self.task.sample().shape[2:]) != self.network.input_shape:
            raise InputError(
                f"{self.task.name} gives inputs of shape {shape}, but the network takes "
                f"{self.network.input_shape}"
            )

    @property
    def model(self) -> Any:
        return self.source.model if isinstance(self.source, Run) else self.source

    def baseline(self) -> Simulator:
        """The float simulator that fixed point is judged against: as late as the chip, if that matters."""
        circuit = to_circuit(self.network)
        reference = Reference(circuit)
        return Delayed(reference, depths(circuit)[circuit.output]) if self.task.stateful else reference

    def calibration(self) -> Array:
        return self.task.calibration(self.baseline())


def target_for(subject: Any, target: Target | PathLike | None) -> Target:
    """The target asked for; or else the one that a run was fine-tuned for; or else loihi2."""
    if target is None:
        target = (subject.target if isinstance(subject, Run) else None) or LOIHI2
    return get_target(target)


def _read_as(network: Network, task: Any) -> Task:
    """The task, reading only the last step if that is how the model gives its answer."""
    if network.readout == "last" and getattr(task, "readout", None) is sum_over_time:
        task = copy.copy(task)
        task.readout = last_step
    return cast(Task, task)


def _export(model: Any, x: Array, sample: Any) -> tuple[Network, Any]:
    """Without a sample, find out whether the model takes one step, or a sequence with time or batch first."""
    from neurodyn_exporters.capture import export

    if sample is not None:
        return export(model, sample), sample
    errors: list[NeurodynError] = []
    for candidate in (x[0], x, x.swapaxes(0, 1).copy()):
        try:
            if (network := export(model, candidate)).input_shape == x.shape[2:]:
                return network, candidate
        except NeurodynError as error:
            errors.append(error)
    # A refusal says more than the model's failure to take a sample of the wrong form.
    errors.append(
        InputError(f"the model does not take the task's inputs of shape {x.shape[2:]}; pass sample=")
    )
    raise min(errors, key=lambda error: isinstance(error, InputError))
