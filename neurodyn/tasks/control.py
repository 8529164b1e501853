"""Acting in a Gymnasium environment."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from neurodyn.data.normalisation import Scaler
from neurodyn.encoders import Encoder, encode
from neurodyn.environments.lockstep import Environment, start
from neurodyn.readouts import Readout, read, sum_over_time
from neurodyn.tasks.task import Outcome, describe_host_work, require_condition
from neurodyn.validation import require_count
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Simulator, as_array

MAX_BATCH = 128
SAMPLE_EPISODES = 4
CALIBRATION_EPISODES = 32
MAX_CALIBRATION_DECISIONS = 4096
REPLAY_BATCH = 1024


class Purpose(IntEnum):
    """Episode seeds differ modulo 4 by purpose, so no two purposes share an episode."""

    EVALUATION = 0
    CALIBRATION = 1
    TRAINING = 2
    VALIDATION = 3

    def seeds(self, seed: int, count: int, first: int = 0) -> list[int]:
        return [len(Purpose) * (_origin(seed) + i) + self for i in range(first, first + count)]


@lru_cache(maxsize=8)
def _origin(seed: int) -> int:
    return int(np.random.default_rng(seed).integers(1 << 28))


class Move(NamedTuple):
    """One environment step of a batch. `frames` is the network's input, (time, batch, ...).

    `before` and `after` are the observations. An episode that ends without being `terminated` was cut short.
    """

    frames: Array
    live: Array
    actions: Array
    rewards: Array
    before: Array
    after: Array
    terminated: Array

    def first(self, episodes: int) -> "Move":
        return Move(self.frames[:, :episodes], *(values[:episodes] for values in self[1:]))


class Control:
    """Scores a policy by its return over seeded episodes, taking the action with the highest score.

    Args:
        environment: A Gymnasium id, or a function that makes a new environment.
        encoder: Turns each observation into several steps. By default it is one step's input as it is.
        stateful: Whether the network keeps its state through the episode, and so acts `latency_steps`
            late. Otherwise it is reset at each environment step and waited for. By default a policy is
            stateful if it has no encoder.
        normalisation: Applied to each batch of observations before the encoder.
        shifted: By name, other ids or factories.
        max_steps: Ends an episode that the environment has not ended by then.
    """

    metric: Literal["return"] = "return"

    def __init__(
        self,
        environment: Environment,
        *,
        encoder: Encoder | None = None,
        readout: Readout = sum_over_time,
        stateful: bool | None = None,
        normalisation: Scaler | None = None,
        shifted: Mapping[str, Environment] | None = None,
        episodes: int = 100,
        max_steps: int = 10_000,
        name: str | None = None,
        condition: str = "original",
        seed: int = 0,
    ) -> None:
        self.name = name or (environment if isinstance(environment, str) else "control")
        self.encoder, self.readout, self.normalisation = encoder, readout, normalisation
        self.stateful = encoder is None if stateful is None else stateful
        self.episodes, self.max_steps, self.seed = episodes, max_steps, seed
        require_count(self, "episodes", "max_steps")
        require_count(self, "seed", least=0)
        if condition in (shifted or {}):
            raise InputError(f"{self.name}: the condition {condition!r} is named twice")
        self._environments = {condition: environment, **(shifted or {})}
        if not all(isinstance(source, str) or callable(source) for source in self._environments.values()):
            raise InputError(f"{self.name}: give an environment's id, or a function that makes a new one")
        with start(environment, Purpose.CALIBRATION.seeds(seed, SAMPLE_EPISODES)) as started:
            self.action_count, self._sample = started.action_count, self._frames(started.observe())
            self.observation_shape = started.observe().shape[1:]

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(self._environments)

    @property
    def host_work(self) -> tuple[str, ...]:
        return ("environment", *describe_host_work(self.normalisation, self.encoder, self.readout))

    def environment(self, condition: str | None = None) -> Environment:
        """A condition's id or factory. By default the training condition's."""
        return self._environments[require_condition(self, condition)]

    def sample(self) -> Array:
        return self._sample.copy()

    def calibration(self, reference: Simulator) -> Array:
        seeds = Purpose.CALIBRATION.seeds(self.seed, CALIBRATION_EPISODES)
        x = self.replay(list(self.play(reference, seeds)))
        return np.ascontiguousarray(x[:, :: -(-x.shape[1] // MAX_CALIBRATION_DECISIONS)])

    def evaluate(
        self, simulator: Simulator, condition: str | None = None, limit: int | None = None
    ) -> Outcome:
        condition = require_condition(self, condition, limit)
        returns = [self.returns(simulator, seeds, condition) for seeds in self._seed_batches(limit)]
        return Outcome(np.concatenate(returns)[: min(limit or self.episodes, self.episodes)])

    def inputs(
        self, reference: Simulator, condition: str | None = None, limit: int | None = None
    ) -> Iterator[Array]:
        for moves in self.rollouts(reference, condition, limit):
            yield from self.replay_batches(moves)

    def rollouts(
        self, simulator: Simulator, condition: str | None = None, limit: int | None = None
    ) -> Iterator[list[Move]]:
        """The moves of the episodes that `evaluate` scores, a batch of episodes at a time."""
        left = min(limit or self.episodes, self.episodes)
        for seeds in self._seed_batches(limit):
            yield [move.first(left) for move in self.play(simulator, seeds, condition)]
            left -= len(seeds)

    def replay_batches(self, moves: Sequence[Move]) -> Iterator[Array]:
        x = self.replay(moves)
        return (np.ascontiguousarray(x[:, i : i + REPLAY_BATCH]) for i in range(0, x.shape[1], REPLAY_BATCH))

    def decide(self, output: Array) -> Array:
        return np.asarray(as_array(self.action_scores(output)).argmax(axis=-1))

    def action_scores(self, output: Any) -> Any:
        """Read out a replay, array or tensor, as (batch, actions), or if stateful (moves, batch, actions)."""
        if not self.stateful:
            return self._read(output)
        frames, batch, shape = len(self._sample), output.shape[1], output.shape[2:]
        moves = output.reshape(-1, frames, batch, *shape).swapaxes(0, 1).reshape(frames, -1, *shape)
        return self._read(moves).reshape(-1, batch, self.action_count)

    def replay(self, moves: Sequence[Move]) -> Array:
        """The moves' input for `run`: a column per episode if stateful, or else per decision taken."""
        if self.stateful:
            return np.concatenate([move.frames for move in moves])
        return np.concatenate([move.frames[:, move.live] for move in moves], axis=1)

    def returns(
        self,
        simulator: Simulator,
        seeds: Sequence[int],
        condition: str | None = None,
        explore: np.random.Generator | None = None,
    ) -> Array:
        moves = self.play(simulator, seeds, condition, explore)
        return sum((move.rewards for move in moves), np.zeros(len(seeds)))

    def play(
        self,
        simulator: Simulator,
        seeds: Sequence[int],
        condition: str | None = None,
        explore: np.random.Generator | None = None,
    ) -> Iterator[Move]:
        """Play one episode per seed until all have ended. Those that have are fed zeros and earn nothing.

        With `explore`, actions are drawn from the softmax of their scores.
        """
        live = np.ones(len(seeds), bool)
        simulator.reset()
        with start(self.environment(condition), seeds) as episodes:
            for _ in range(self.max_steps):
                observations = episodes.observe().copy()
                observations[~live] = 0
                frames = self._frames(observations) * live.reshape(-1, *[1] * (self._sample.ndim - 2))
                scores = as_array(self._read(self._respond(simulator, frames)))
                if explore is not None:
                    scores = scores + explore.gumbel(size=scores.shape)
                actions = scores.argmax(axis=1)
                rewards, terminated, truncated = episodes.step(actions, live)
                after = episodes.observe().copy()
                yield Move(frames, live, actions, rewards * live, observations, after, terminated)
                if not (live := live & ~terminated & ~truncated).any():
                    break
        simulator.reset()

    def features(self, observations: Array) -> Array:
        """A batch of observations as the encoder takes them."""
        if not np.isfinite(observations).all():
            raise InputError(f"{self.name}: the environment gave an observation with NaN or infinity")
        x = observations.reshape(-1, 1) if observations.ndim == 1 else observations
        return x if self.normalisation is None else as_array(self.normalisation(x))

    def __repr__(self) -> str:
        return f"Control({self.name!r}, {self.episodes} episodes, conditions={self.conditions})"

    def _seed_batches(self, limit: int | None) -> Iterator[list[int]]:
        """Batches of one size, since a new size costs Lava a compilation. The last may play spare seeds."""
        count = min(limit or self.episodes, self.episodes)
        size = -(-count // -(-count // MAX_BATCH))
        return (Purpose.EVALUATION.seeds(self.seed, size, first) for first in range(0, count, size))

    def _frames(self, observations: Array) -> Array:
        x = self.features(observations)
        return x[None] if self.encoder is None else encode(self.encoder, x)

    def _respond(self, simulator: Simulator, frames: Array) -> Array:
        if self.stateful:
            return np.array([np.array(simulator.step(frame)) for frame in frames])
        return simulator.run(frames).output

    def _read(self, output: Any) -> Any:
        scores = read(self.readout, output)
        if scores.shape[1] != self.action_count:
            raise InputError(
                f"{self.name}: the network has {scores.shape[1]} outputs but the environment has "
                f"{self.action_count} actions; give it one output per action"
            )
        return scores
