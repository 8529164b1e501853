"""When training stops. Checks leave training's random stream alone, so one run serves every protocol."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodyn.rl.learner import Learner
from neurodyn.studies.study import Data

FIXED, SUFFICIENT, FIRST_SUCCESS, EQUAL = "fixed budget", "sufficient", "first success", "equal steps"
SOLVED, STALLED, EPISODE_LIMIT, STEP_LIMIT = "solved", "stalled", "episode limit", "step limit"
CHECK_EPISODES = 20


@dataclass(kw_only=True)
class Protocol:
    """Stops at a limit, or by progress checks if there is a `threshold`.

    Attributes:
        check_every: Episodes between checks, each of which plays the same 20 validation episodes.
        streak: Checks in a row at the threshold that count as solved.
        patience: Episodes without a better check after which training has stalled.
        sampled: Whether a check samples its actions.
    """

    episodes: float = math.inf
    steps: float = math.inf
    threshold: float | None = None
    check_every: int = 1
    streak: int = 1
    patience: float = math.inf
    sampled: bool = False
    checks: list[tuple[int, float]] = field(default_factory=list)

    def reason_to_stop(self, learner: Learner[Any]) -> str | None:
        if self.threshold is not None and self._is_due(learner.episodes):
            explore = np.random.default_rng(learner.settings.seed) if self.sampled else None
            self.checks.append((learner.episodes, learner.validate(CHECK_EPISODES, explore)))
            if sum(score >= self.threshold for _, score in self.checks[-self.streak :]) == self.streak:
                return SOLVED
            if learner.episodes - max(self.checks, key=lambda check: check[1])[0] >= self.patience:
                return STALLED
        if learner.episodes >= self.episodes:
            return EPISODE_LIMIT
        return STEP_LIMIT if learner.steps >= self.steps else None

    def _is_due(self, episodes: int) -> bool:
        last = self.checks[-1][0] if self.checks else 0
        return episodes // self.check_every > last // self.check_every


@dataclass(frozen=True)
class Snapshot:
    """The last weights under one protocol, and the columns that say when and why it stopped."""

    weights: dict[str, Any]
    columns: dict[str, Any]


def train(learner: Learner[Any], protocols: Mapping[str, Protocol]) -> tuple[list[Snapshot], Data]:
    """Train until every protocol has stopped. The arrays have each training episode's return and length."""
    running, snapshots, returns, lengths = dict(protocols), [], [], list[int]()
    while running:
        episodes = learner.collect()
        learner.learn(episodes)
        returns += [episode.rewards.sum() for episode in episodes]
        lengths += map(len, episodes)
        for name, protocol in list(running.items()):
            if stop := protocol.reason_to_stop(learner):
                columns = {
                    "protocol": name,
                    "stop": stop,
                    "episodes": learner.episodes,
                    "steps": learner.steps,
                }
                snapshots.append(Snapshot(copy.deepcopy(learner.model.state_dict()), columns))
                del running[name]
    checks = [check for protocol in protocols.values() for check in protocol.checks]
    return snapshots, {
        "returns": np.array(returns, np.float32),
        "lengths": np.array(lengths, np.int32),
        "checks": np.array(checks, np.float32).reshape(-1, 2),
    }
