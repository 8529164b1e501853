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


class PPO(Learner[PPOSettings]):
    """The critic is a LayerNorm MLP on the normalised observation. It stays on the CPU, and is not deployed."""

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
        actions, gains = np.concatenate([episode.actions for episode in episodes]), standardised(gains)
        old = None
        for _ in range(settings.epochs):
            logarithms = log_softmax(self.actor.scores(episodes))
            old = logarithms[np.arange(len(actions)), actions] if old is None else old
            self._descend(clipped_gradient(logarithms, actions, old, gains, settings))

    def _fit_critic(self, observed: Array, targets: Array) -> None:
        """Descend on half the mean squared error."""
        for _ in range(self.settings.epochs):
            self._critic.backward((self._critic.forward(observed) - targets[:, None]) / len(targets))
            self.optimisers["critic"].step()


def advantages(episode: Episode, values: Array, settings: PPOSettings) -> Array:
    """A[t] = sum over k of (discount * lambda)^k (r + discount * V' - V)[t + k].

    `values` has one entry for each observation. The last counts as 0 only if the episode terminated.
    """
    following = values[1:].copy()
    following[-1] *= not episode.terminated
    errors = settings.reward_scale * episode.rewards + settings.discount * following - values[:-1]
    return discounted(errors, settings.discount * settings.gae_lambda)


def clipped_gradient(
    logarithms: Array, actions: Array, old: Array, gains: Array, settings: PPOSettings
) -> Array:
    """The gradient in the scores of -mean(min(ratio * A, clip(ratio) * A) + entropy_weight * entropy)."""
    probabilities = np.exp(logarithms)
    ratio = np.exp(logarithms[np.arange(len(actions)), actions] - old)
    clipped = np.where(gains > 0, ratio > 1 + settings.clip, ratio < 1 - settings.clip)
    entropy = -(probabilities * logarithms).sum(axis=1, keepdims=True)
    gradient = choice_gradient(probabilities, actions, np.where(clipped, 0, ratio * gains))
    gradient += settings.entropy_weight * probabilities * (logarithms + entropy)
    return gradient / len(actions)
