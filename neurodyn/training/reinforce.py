"""Policy-gradient training for both kinds of policy.

Episodes are played without gradients, then replayed in one pass for the log-probabilities. A stateful policy
is replayed as whole episodes, delayed by the chip's latency, so its gradient flows through time.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from neurodyn.baselines import Baseline
from neurodyn.progress import progress
from neurodyn.tasks.control import Control, Move, Purpose
from neurodyn.tasks.delayed import Delayed
from neurodyn.training.adam import Adam
from neurodyn.training.policy import Policy, chip_latency_steps
from neurodyn.training.sequence import Forward, over_time
from neurodyn.training.session import neuron_limits, session
from neurodyn.training.settings import MAX_GRADIENT_NORM, History, ReinforceSettings
from neurodyn_exporters.ops import Array


def reinforce(model: nn.Module, task: Control, settings: ReinforceSettings | None = None) -> History:
    """Train `model` in place, from its current weights, in the task's training condition.

    Returns each update's mean sampled return, and the greedy one wherever it was validated.
    """
    settings = settings or ReinforceSettings()
    latency_steps = settings.latency_steps if task.stateful else 0
    if latency_steps is None:
        latency_steps = 0 if isinstance(model, Baseline) else chip_latency_steps(model, task.sample())
    with session(model, settings.device, settings.seed) as device:
        # Dropout or batch statistics would make the replayed policy differ from the one that played.
        return _Learner(model.eval(), task, settings, latency_steps, device).train()


class _Learner:
    def __init__(
        self,
        model: nn.Module,
        task: Control,
        settings: ReinforceSettings,
        latency_steps: int,
        device: torch.device,
    ) -> None:
        self.model, self.task, self.settings, self.device = model, task, settings, device
        self.forward = over_time(model)
        player = (
            model.simulator()
            if isinstance(model, Baseline)
            else Policy(model, self.forward, task.sample(), device)
        )
        self.policy = Delayed(player, latency_steps)
        self.optimiser = Adam(model.parameters(), settings.learning_rate, max_gradient_norm=MAX_GRADIENT_NORM)
        self.limit_neurons = neuron_limits(model)
        self.rng = np.random.default_rng(settings.seed)
        self.target = math.inf if settings.target_return is None else settings.target_return
        self.best_score, self.best_state = (-math.inf, -math.inf), copy.deepcopy(model.state_dict())

    def train(self) -> History:
        history: History = []
        with progress(self.task.name, self.settings.updates) as tick:
            for update in range(self.settings.updates + 1):
                moves, last = self._explore(update), update == self.settings.updates
                sampled = float(sum(move.rewards.mean() for move in moves))
                history.append({"update": update, "return": sampled})
                if last or sampled >= self.target or update % self.settings.validate_every == 0:
                    history[-1]["validation"] = greedy = self._validate(sampled)
                    if min(sampled, greedy) >= self.target:
                        return history
                if not last:
                    self.optimiser.descend(self._loss(moves))
                    self.limit_neurons()
                    tick(f"return {sampled:.1f}")
        self.model.load_state_dict(self.best_state)
        return history

    def _explore(self, update: int) -> list[Move]:
        count = self.settings.episodes
        seeds = Purpose.TRAINING.seeds(self.settings.seed, count, update * count)
        with parametrize.cached(), torch.no_grad():
            return list(self.task.play(self.policy, seeds, explore=self.rng))

    def _validate(self, sampled: float) -> float:
        """The greedy return. The sampled one breaks ties, since it rises with the policy's margins."""
        seeds = Purpose.VALIDATION.seeds(self.settings.seed, self.settings.episodes)
        with parametrize.cached(), torch.no_grad():
            greedy = float(self.task.returns(self.policy, seeds).mean())
        if (greedy, sampled) >= self.best_score:
            self.best_score, self.best_state = (greedy, sampled), copy.deepcopy(self.model.state_dict())
        return greedy

    def _loss(self, moves: Sequence[Move]) -> torch.Tensor:
        rewards, live = np.array([move.rewards for move in moves]), np.array([move.live for move in moves])
        weights = torch.as_tensor(advantages(rewards, live, self.settings.discount), device=self.device)
        taken = log_probabilities(self.forward, self.task, moves, self.policy.latency_steps, self.device)
        return -(weights * taken).mean()


def log_probabilities(
    fast: Forward,
    task: Control,
    moves: Sequence[Move],
    latency_steps: int,
    device: torch.device,
) -> torch.Tensor:
    """The log-probability of each action taken in a live episode, ordered by move and then by episode."""
    live = np.array([move.live for move in moves])
    actions = torch.as_tensor(np.array([move.actions for move in moves])[live], device=device)
    output = fast(torch.as_tensor(task.replay(moves), device=device))
    late = torch.cat([output.new_zeros(latency_steps, *output.shape[1:]), output])[: len(output)]
    scores = task.action_scores(late)
    scores = scores[torch.as_tensor(live, device=device)] if task.stateful else scores
    return -nn.functional.cross_entropy(scores, actions, reduction="none")


def advantages(rewards: Array, live: Array, discount: float) -> Array:
    """Each live move's discounted return, less the mean over episodes at that move, at unit scale.

    Both arguments are (moves, episodes). Ended episodes count in the mean with their return of 0, so that
    outliving them is an advantage.
    """
    returns = rewards.astype(np.float64)
    for t in reversed(range(len(returns) - 1)):
        returns[t] += discount * returns[t + 1]
    centred = (returns - returns.mean(axis=1, keepdims=True))[live]
    return np.asarray(centred / (np.sqrt(np.mean(centred**2)) + 1e-8), np.float32)
