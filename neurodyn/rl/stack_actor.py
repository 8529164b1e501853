"""An actor for a plain stack of layers, which costs one kernel call per move."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from torch import Tensor

from neurodyn.encoders import repeatedly
from neurodyn.environments.lockstep import make
from neurodyn.rl.actor import Episode, LossGradient
from neurodyn.rl.stack import Stack
from neurodyn.rl.stack_kernels import BLOCK_ROWS, CUT, REST, act
from neurodyn.rl.stages import Stage
from neurodyn.tasks.control import Control
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array

BLOCK_MOVES = 64  # for which noise is drawn, and room is made, at a time


class StackActor:
    """Plays episodes one after another in one environment. See `Actor`."""

    def __init__(
        self, stages: Sequence[Stage], task: Control, latency_steps: int, gradient_moves: int | None
    ) -> None:
        self._env = make(task.environment())
        self._task, self._latency_steps, self._gradient_moves = task, latency_steps, gradient_moves
        self._steps, self._frames = len(task.sample()), _framer(task, self._env.observation_space.shape)
        self._stack = Stack(stages, through_time=(gradient_moves, self._steps) != (1, 1))
        self.parameters: Sequence[Tensor] = [self._stack.parameter]
        self._no_noise = np.zeros((1, task.action_count))
        self._pattern = np.zeros(0, np.uint8)
        self._ran: tuple[Episode, int] | None = None  # what the stack's rows hold, and under which weights

    def play(self, seeds: Sequence[int], explore: np.random.Generator | None = None) -> list[Episode]:
        return [self._episode(seed, explore) for seed in seeds]

    def differentiate(self, episodes: Sequence[Episode], loss: LossGradient) -> None:
        stack, first = self._stack, 0
        fresh, self._ran = self._ran == (episodes[0], stack.parameter._version), None
        for group in self._groups(episodes):
            lengths = [len(episode) * self._steps for episode in group]
            if not (fresh and len(episodes) == 1):
                frames = np.concatenate([episode.frames for episode in group]).reshape(sum(lengths), -1)
                stack.forward(frames, np.concatenate([self._marks(length) for length in lengths]))
            late = self._shifted(stack.outputs[: sum(lengths)], lengths, backwards=False)
            scores = late.reshape(-1, self._steps, late.shape[1]).sum(axis=1)
            d_late = loss(scores, slice(first, first + len(scores))).repeat(self._steps, axis=0)
            stack.backward(self._shifted(d_late, lengths, backwards=True), add=first > 0)
            first += len(scores)

    def close(self) -> None:
        self._stack.close()
        self._env.close()

    def _episode(self, seed: int, explore: np.random.Generator | None) -> Episode:
        stack, step, to_frames, noise = self._stack, self._env.step, self._frames, self._no_noise
        first_action, latency_steps = int(self._env.action_space.start), self._latency_steps
        observations, actions, rewards = [np.array(self._env.reset(seed=seed)[0], np.float32)], [], []
        for move in range(self._task.max_steps):
            if not move % BLOCK_MOVES:
                rows = (move + BLOCK_MOVES) * self._steps
                stack.reserve(rows)
                stack.marks[:rows] = self._marks(rows)
                if explore is not None:
                    noise = explore.gumbel(size=(BLOCK_MOVES, self._task.action_count))
            frames = to_frames(observations[-1])
            action = act(stack.layers, stack.marks, stack.room, frames, move, latency_steps, noise)
            if action < 0:
                raise InputError(
                    f"{self._task.name}: the environment gave an observation with NaN or infinity"
                )
            observation, reward, terminated, truncated, _ = step(first_action + action)
            observations.append(np.array(observation, np.float32))
            actions.append(action)
            rewards.append(reward)
            if terminated or truncated:
                break
        played = stack.inputs[: len(actions) * self._steps].reshape(len(actions), self._steps, -1).copy()
        episode = Episode(
            played, np.array(observations), np.array(actions), np.array(rewards, float), terminated
        )
        self._ran = episode, stack.parameter._version
        return episode

    def _groups(self, episodes: Sequence[Episode]) -> Iterator[Sequence[Episode]]:
        """Runs of episodes whose activity is still in the cache when their gradient needs it."""
        start = rows = 0
        for end, episode in enumerate(episodes):
            if rows and rows + len(episode) * self._steps > BLOCK_ROWS:
                yield episodes[start:end]
                start, rows = end, 0
            rows += len(episode) * self._steps
        yield episodes[start:]

    def _marks(self, rows: int) -> Array:
        """The marks of an episode's first rows."""
        if rows > len(self._pattern):
            self._pattern = np.zeros(2 * rows, np.uint8)
            if self._gradient_moves:
                self._pattern[:: self._gradient_moves * self._steps] = CUT
            self._pattern[:: 2 * rows if self._task.stateful else self._steps] = REST | CUT
        return self._pattern[:rows]

    def _shifted(self, rows: Array, lengths: Sequence[int], backwards: bool) -> Array:
        """Delay each episode's rows by the latency, or do the reverse to their gradient."""
        late = self._latency_steps
        if not late:
            return rows
        shifted = np.zeros_like(rows)
        for start, end in pairwise(accumulate(lengths, initial=0)):
            early, later = slice(start, max(end - late, start)), slice(start + late, end)
            shifted[early if backwards else later] = rows[later if backwards else early]
        return shifted


def _framer(task: Control, observed: tuple[int, ...]) -> Callable[[Array], Array]:
    """One observation to (steps, 1, features) float32 frames, without the checks that `act` makes anyway."""
    scale, encoder, sample = task.normalisation, task.encoder, task.sample()
    steps, features = len(sample), math.prod(sample.shape[2:])
    shape = (1, *(observed or (1,)))
    coder = None if encoder is None else repeatedly(encoder)

    def frames(observation: Array) -> Array:
        x = observation.reshape(shape)
        x = x if scale is None else as_array(scale(x))
        return (x if coder is None else np.ascontiguousarray(coder(x))).reshape(steps, 1, features)

    return frames
