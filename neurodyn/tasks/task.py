"""What a check needs from an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from neurodyn.encoders import name_of
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator


@dataclass(frozen=True)
class Outcome:
    """One simulator's results in one condition, in the same order for every simulator.

    Attributes:
        scores: Per sample, 1 or 0 for right or wrong; per episode, the return. None without labels.
        decisions: Per sample, the class chosen. None for episodes, which part after one different action.
    """

    scores: Array | None
    decisions: Array | None = None


class Task(Protocol):
    """Data or an environment, with its encoder, readout, metric and shifted conditions.

    A task calls only `reset`, `step` and `run`, so one evaluation serves every simulator.
    """

    @property
    def name(self) -> str: ...

    @property
    def metric(self) -> Literal["accuracy", "return", "agreement"]:
        """The metric is "agreement" for data without labels, which is judged against float's decisions."""

    @property
    def conditions(self) -> tuple[str, ...]:
        """The training condition, then the shifted ones."""

    @property
    def stateful(self) -> bool:
        """Whether `evaluate` steps the simulator in closed loop, so that its latency delays the actions."""

    @property
    def host_work(self) -> tuple[str, ...]:
        """What the task computes off the chip, such as its encoder and readout."""

    def sample(self) -> Array:
        """A few encoded training inputs, (time, batch, ...), from which to export a model."""

    def calibration(self, reference: Simulator) -> Array:
        """Encoded (time, batch, ...) inputs, never scored, at the full length of a sample or episode.

        An environment collects them by letting `reference` play the training condition.
        """

    def evaluate(self, simulator: Simulator, condition: str, limit: int | None = None) -> Outcome:
        """Score all samples or episodes, or `limit` of them, in batches of bounded memory."""

    def inputs(self, reference: Simulator, condition: str, limit: int | None = None) -> Iterator[Array]:
        """The scored inputs as (time, batch, ...) batches, to replay on any simulator with `run`.

        For an environment these are what `reference` sees as it plays. Each column is one inference: a
        sample, one decision of a policy that is reset at each step, or a whole episode of a stateful one.
        """

    def decide(self, output: Array) -> Array:
        """The decisions in a (time, batch, ...) output: (batch,), or (time, batch) if stateful."""


def require_condition(task: Task, condition: str | None, limit: int | None = None) -> str:
    """The condition to evaluate: by default the training condition."""
    if limit is not None and limit < 1:
        raise InputError(f"{task.name}: the limit must be at least 1, not {limit}")
    if condition is not None and condition not in task.conditions:
        raise InputError(f"{task.name} has no condition {condition!r}; it has {', '.join(task.conditions)}")
    return task.conditions[0] if condition is None else condition


def describe_host_work(normalisation: object, encoder: object, readout: object) -> tuple[str, ...]:
    steps = (
        None if normalisation is None else "normalisation",
        None if encoder is None else f"encoder ({name_of(encoder)})",
        f"readout ({name_of(readout)})",
    )
    return tuple(step for step in steps if step)
