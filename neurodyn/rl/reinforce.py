"""REINFORCE (Williams 1992): raise the log-probability of each action by the return that followed it."""

import math
from collections.abc import Sequence

import numpy as np

from neurodyn.rl.actor import Episode, choice_gradient, log_softmax
from neurodyn.rl.learner import Learner, discounted, standardised
from neurodyn.training.settings import ReinforceSettings
from neurodyn_exporters.ops import Array


class Reinforce(Learner[ReinforceSettings]):
    def collect(self) -> list[Episode]:
        return self._explore(self.settings.episodes)

    def _improve(self, episodes: Sequence[Episode]) -> None:
        weights = move_weights([episode.rewards for episode in episodes], self.settings.discount)
        actions = np.concatenate([episode.actions for episode in episodes])

        def loss(scores: Array, span: slice) -> Array:
            return choice_gradient(np.exp(log_softmax(scores)), actions[span], weights[span])

        self._descend(episodes, loss)


def move_weights(rewards: Sequence[Array], discount: float) -> Array:
    """What multiplies each move's log-probability in the objective.

    With several episodes it is the discounted return less its mean over episodes at that move, at unit scale,
    and averaged over moves. Ended episodes count in the mean with their return of 0, so that outliving them
    is an advantage. One episode has no peers: its returns are standardised, and summed over moves.
    """
    returns = [discounted(own, discount) for own in rewards]
    if len(returns) == 1:
        return standardised(returns[0])
    moves = np.concatenate([np.arange(len(own)) for own in returns])
    joined = np.concatenate(returns)
    centred: Array = joined - (np.bincount(moves, joined) / len(returns))[moves]
    return centred / ((math.sqrt(np.mean(centred**2)) + 1e-8) * len(centred))
