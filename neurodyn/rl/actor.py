"""What the algorithms need from a policy: to play episodes, to score them again, and to take a gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from neurodyn_exporters.ops import Array

LossGradient = Callable[[Array, slice], Array]
"""From the (moves, actions) logits of a span of the moves, episode after episode, to their gradient."""


@dataclass(frozen=True, eq=False)
class Episode:
    """One whole episode, played from rest.

    Attributes:
        frames: The network's input, (moves, steps per move, ...).
        observations: One before each move, and one after the last.
        terminated: False if a time limit cut the episode short, so that its last observation still has value.
    """

    frames: Array
    observations: Array
    actions: Array
    rewards: Array
    terminated: bool

    def __len__(self) -> int:
        return len(self.actions)


class Actor(Protocol):
    parameters: Sequence[Tensor]

    def play(self, seeds: Sequence[int], explore: np.random.Generator | None = None) -> list[Episode]:
        """One episode per seed. With `explore`, actions are drawn from the softmax; otherwise the best."""

    def differentiate(self, episodes: Sequence[Episode], loss: LossGradient) -> None:
        """Replay under the current weights, as late as when playing, and replace the gradients."""

    def close(self) -> None: ...


def mean_return(episodes: Sequence[Episode]) -> float:
    return float(sum(episode.rewards.sum() for episode in episodes)) / len(episodes)


def log_softmax(scores: Array) -> Array:
    """SciPy's takes longer than a short episode's whole replay."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    logarithms: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logarithms


def choice_gradient(probabilities: Array, actions: Array, weights: Array) -> Array:
    """The gradient in the scores of -sum(weights * log p(action))."""
    gradient: Array = probabilities * weights[:, None]
    gradient[np.arange(len(actions)), actions] -= weights
    return gradient
