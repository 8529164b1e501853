"""Policy-gradient training for both kinds of policy.

Episodes are played without gradients, then replayed in one pass for the log-probabilities. A stateful policy
is replayed as whole episodes, delayed by the chip's latency, so its gradient flows through time.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from neurodyn.progress import progress
from neurodyn.tasks.control import Control, Move, Purpose
from neurodyn.training.policy import Policy, chip_latency_steps
from neurodyn.training.session import Forward, descend, over_time, session
from neurodyn.training.settings import History, ReinforceSettings
from neurodyn_exporters.ops import Array


def reinforce(model: nn.Module, task: Control, settings: ReinforceSettings | None = None) -> History:
    """Train `model` in place, from its current weights, in the task's training condition.

    Returns each update's mean sampled return, and the greedy one wherever it was validated.
    """
    settings = settings or ReinforceSettings()
    latency_steps = settings.latency_steps if task.stateful else 0
    if latency_steps is None:
        latency_steps = chip_latency_steps(model, task.sample())
    rng, history = np.random.default_rng(settings.seed), []
    with (
        session(model, settings.device, settings.seed) as device,
        progress(task.name, settings.updates) as tick,
    ):
        fast, policy = over_time(model), Policy(model, task.sample(), latency_steps, device)
        optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate)
        best = _Best(model)
        for update in range(settings.updates + 1):
            seeds = Purpose.TRAINING.seeds(settings.seed, settings.episodes, update * settings.episodes)
            with policy.simulator() as simulator:
                moves = list(task.play(simulator, seeds, explore=rng))
                sampled = float(sum(move.rewards.mean() for move in moves))
                history.append({"update": update, "return": sampled})
                reached = settings.target_return is not None and sampled >= settings.target_return
                if reached or update % settings.validate_every == 0 or update == settings.updates:
                    seeds = Purpose.VALIDATION.seeds(settings.seed, settings.episodes)
                    history[-1]["validation"] = greedy = float(task.returns(simulator, seeds).mean())
                    best.offer((greedy, sampled))
                    reached = reached and greedy >= (settings.target_return or 0)
            if reached or update == settings.updates:
                break
            descend(optimiser, _loss(fast, task, moves, settings.discount, latency_steps, device))
            tick(f"return {sampled:.1f}")
        if not reached:
            model.load_state_dict(best.state)
    return history


class _Best:
    """The weights with the highest score so far."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._score = model, (-np.inf, -np.inf)
        self.state = copy.deepcopy(model.state_dict())

    def offer(self, score: tuple[float, float]) -> None:
        if score >= self._score:
            self._score, self.state = score, copy.deepcopy(self._model.state_dict())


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


def _loss(
    fast: Forward,
    task: Control,
    moves: Sequence[Move],
    discount: float,
    latency_steps: int,
    device: torch.device,
) -> torch.Tensor:
    weights = advantages(np.array([m.rewards for m in moves]), np.array([m.live for m in moves]), discount)
    taken = log_probabilities(fast, task, moves, latency_steps, device)
    return -(torch.as_tensor(weights, device=device) * taken).mean()
