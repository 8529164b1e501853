"""What REINFORCE and PPO share: an actor, its optimiser, a random stream and a count of experience."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import TracebackType
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from torch import nn

from neurodyn.baselines import Baseline
from neurodyn.readouts import sum_over_time
from neurodyn.rl.actor import Actor, Episode, LossGradient, mean_return
from neurodyn.rl.stack_actor import StackActor
from neurodyn.rl.stages import read_stages
from neurodyn.rl.torch_actor import TorchActor
from neurodyn.tasks.control import Control, Purpose
from neurodyn.training.adam import Adam
from neurodyn.training.policy import chip_latency_steps
from neurodyn.training.session import neuron_limits
from neurodyn.training.settings import PolicySettings
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.lanes import kernel
from neurodyn_exporters.ops import Array

Settings = TypeVar("Settings", bound=PolicySettings)


class Learner(ABC, Generic[Settings]):
    """Trains `model` in place, one `collect` and `learn` at a time. Use it in a `with` block.

    Every rollout is of whole episodes, so a stateful policy is always replayed from the state that it had.
    """

    def __init__(self, model: nn.Module, task: Control, settings: Settings) -> None:
        self.model, self.task, self.settings = model, task, settings
        self.rng = np.random.default_rng(settings.seed)
        self.updates = self.episodes = self.steps = 0
        self.actor = make_actor(model, task, settings)
        self.networks, self.optimisers = {"model": model}, {"model": self._adam(self.actor.parameters)}
        self._limit_neurons = neuron_limits(model)

    @abstractmethod
    def collect(self) -> list[Episode]:
        """Explore with the current weights."""

    def learn(self, episodes: Sequence[Episode]) -> None:
        """Make one update from what `collect` has just given."""
        self._improve(episodes)
        self.updates += 1
        self.episodes += len(episodes)
        self.steps += sum(map(len, episodes))

    def validate(self, episodes: int, explore: np.random.Generator | None = None) -> float:
        """The mean return on episodes that are never trained on or scored. Training's stream is untouched."""
        return mean_return(self.actor.play(Purpose.VALIDATION.seeds(self.settings.seed, episodes), explore))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.actor.close()

    @abstractmethod
    def _improve(self, episodes: Sequence[Episode]) -> None: ...

    def _explore(self, count: int, skip: int = 0) -> list[Episode]:
        return self.actor.play(
            Purpose.TRAINING.seeds(self.settings.seed, count, self.episodes + skip), self.rng
        )

    def _adam(self, parameters: Sequence[torch.Tensor]) -> Adam:
        return Adam(
            parameters, self.settings.learning_rate, max_gradient_norm=self.settings.max_gradient_norm
        )

    def _descend(self, episodes: Sequence[Episode], loss: LossGradient) -> None:
        self.actor.differentiate(episodes, loss)
        self.optimisers["model"].step()
        self._limit_neurons()


def make_actor(model: nn.Module, task: Control, settings: PolicySettings) -> Actor:
    """The fused actor where it computes the same thing, and otherwise the general one."""
    latency_steps = settings.latency_steps if task.stateful else 0
    if latency_steps is None:
        latency_steps = 0 if isinstance(model, Baseline) else chip_latency_steps(model, task.sample())
    stages = read_stages(model) if task.readout is sum_over_time else None
    shape = task.sample().shape[2:]
    if stages and (stages[0].fan_in, stages[-1].width) == (math.prod(shape), task.action_count):
        return StackActor(stages, task, latency_steps, settings.gradient_moves)
    if settings.gradient_moves and task.stateful:
        raise InputError(
            "gradient_moves needs an nn.Sequential of Linear, Leaky and RLeaky layers on the CPU, with the "
            "default readout; leave it out to backpropagate through whole episodes"
        )
    return TorchActor(model, task, latency_steps, next(model.parameters()).device)


def discounted(values: Array, discount: float) -> Array:
    """out[t] = values[t] + discount * out[t + 1]."""
    sums = values.astype(np.float64)
    _accumulate(sums, float(discount))
    return sums


@kernel
def _accumulate(sums: Array, discount: float) -> None:
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += discount * sums[t + 1]


def standardised(values: Array) -> Array:
    """At zero mean and unit sample deviation. One value alone gives 0."""
    centred: Array = values - values.sum() / len(values)
    return centred / (math.sqrt(centred @ centred / max(len(values) - 1, 1)) + 1e-8)
