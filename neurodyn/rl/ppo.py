"""Proximal policy optimisation (Schulman et al. 2017) with generalised advantage estimation."""

import math
from collections.abc import Sequence

import numpy as np
from torch import nn

from neurodyn.baselines import LayerNormMLP
from neurodyn.models import Architecture
from neurodyn.rl.actor import Episode, choice_gradient, log_softmax
from neurodyn.rl.initial import orthogonal
from neurodyn.rl.learner import Learner, discounted, standardised
from neurodyn.rl.stack import Stack
from neurodyn.rl.stack_actor import StackActor
from neurodyn.rl.stages import read_stages
from neurodyn.tasks.control import Control
from neurodyn.training.settings import PPOSettings
from neurodyn_exporters.ops import Array

MAX_LOCKSTEP_EPISODES = 128
CRITIC_ROWS = 126  # at a time: whole tiles of a product, which stay in the cache


class PPO(Learner[PPOSettings]):
    """The critic is a LayerNorm MLP on the normalised observation. It runs on the CPU, undeployed."""

    def __init__(self, model: nn.Module, task: Control, settings: PPOSettings) -> None:
        sizes = Architecture((math.prod(task.observation_shape),), settings.critic_hidden, 1)
        critic = orthogonal(LayerNormMLP(sizes, settings.seed), settings.seed, head_gain=1.0)
        self._critic = Stack(read_stages(critic) or ())
        super().__init__(model, task, settings)
        self.networks["critic"], self.optimisers["critic"] = critic, self._adam([self._critic.parameter])

    def collect(self) -> list[Episode]:
        """Whole episodes, until they make `rollout_steps`."""
        episodes: list[Episode] = []
        while (left := self.settings.rollout_steps - sum(map(len, episodes))) > 0:
            # The general actor is as quick with many episodes as with one.
            expected = left * self.episodes / self.steps if self.steps else 1
            count = (
                1 if isinstance(self.actor, StackActor) else min(math.ceil(expected), MAX_LOCKSTEP_EPISODES)
            )
            episodes += self._explore(count, len(episodes))
        return episodes

    def _improve(self, episodes: Sequence[Episode]) -> None:
        settings = self.settings
        remaining = max(1 - self.updates / settings.updates, 0) if settings.linear_decay else 1
        self.optimisers["model"].learning_rate = remaining * settings.learning_rate
        self.optimisers["critic"].learning_rate = remaining * settings.critic_learning_rate
        observed = self.task.features(np.concatenate([episode.observations for episode in episodes]))
        observed = observed.reshape(len(observed), -1)
        values = self._critic.forward(observed)[:, 0].astype(np.float64)
        ends = np.cumsum([len(episode) + 1 for episode in episodes])
        split = zip(episodes, np.split(values, ends[:-1]), strict=True)
        gains = np.concatenate([advantages(episode, own, settings) for episode, own in split])
        self._fit_critic(np.delete(observed, ends - 1, axis=0), np.delete(values, ends - 1) + gains)
        loss = ClippedLoss(np.concatenate([each.actions for each in episodes]), standardised(gains), settings)
        for _ in range(settings.epochs):
            self._descend(episodes, loss)

    def _fit_critic(self, observed: Array, targets: Array) -> None:
        """Descend on half the mean squared error."""
        for _ in range(self.settings.epochs):
            for first in range(0, len(targets), CRITIC_ROWS):
                span = slice(first, first + CRITIC_ROWS)
                errors = self._critic.forward(observed[span]) - targets[span, None]
                self._critic.backward(errors / len(targets), add=first > 0)
            self.optimisers["critic"].step()


def advantages(episode: Episode, values: Array, settings: PPOSettings) -> Array:
    """A[t] = sum over k of (discount * lambda)^k (r + discount * V' - V)[t + k].

    `values` has one entry for each observation. The last counts as 0 only if the episode terminated.
    """
    following = values[1:].copy()
    following[-1] *= not episode.terminated
    errors = settings.reward_scale * episode.rewards + settings.discount * following - values[:-1]
    return discounted(errors, settings.discount * settings.gae_lambda)


class ClippedLoss:
    """The `LossGradient` of -mean(min(ratio * gain, clip(ratio) * gain) + entropy_weight * entropy).

    The ratio is to the policy that played, whose scores are the first that each move is given.
    """

    def __init__(self, actions: Array, gains: Array, settings: PPOSettings) -> None:
        self._actions, self._gains, self._settings = actions, gains, settings
        self._old = np.full(len(actions), np.nan)

    def __call__(self, scores: Array, span: slice) -> Array:
        actions, gains, old, clip = (
            self._actions[span],
            self._gains[span],
            self._old[span],
            self._settings.clip,
        )
        logarithms = log_softmax(scores)
        taken, probabilities = logarithms[np.arange(len(actions)), actions], np.exp(logarithms)
        if np.isnan(old[0]):
            old[:] = taken
        ratio = np.exp(taken - old)
        clipped = np.where(gains > 0, ratio > 1 + clip, ratio < 1 - clip)
        entropy = -(probabilities * logarithms).sum(axis=1, keepdims=True)
        gradient = choice_gradient(probabilities, actions, np.where(clipped, 0, ratio * gains))
        gradient += self._settings.entropy_weight * probabilities * (logarithms + entropy)
        return gradient / len(self._actions)
