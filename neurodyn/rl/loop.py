"""Training a policy to the end: validation, the best weights, and checkpoints that resume."""

import copy
import hashlib
import json
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodyn.data import npz
from neurodyn.progress import progress
from neurodyn.rl.actor import mean_return
from neurodyn.rl.learner import Learner
from neurodyn.rl.ppo import PPO
from neurodyn.rl.reinforce import Reinforce
from neurodyn.tasks.control import Control
from neurodyn.training.session import session
from neurodyn.training.settings import History, PolicySettings, PPOSettings
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike, atomic_write
from neurodyn_exporters.ops import Array

FORMAT, VERSION = "neurodyn-checkpoint", 1
CHECKPOINT_SECONDS = 5.0


def make_learner(model: nn.Module, task: Control, settings: PolicySettings) -> Learner[Any]:
    if isinstance(settings, PPOSettings):
        return PPO(model, task, settings)
    return Reinforce(model, task, settings)


def train_policy(
    model: nn.Module, task: Control, settings: PolicySettings, checkpoint: PathLike | None = None
) -> History:
    """Train `model` in place, from its current weights, in the task's training condition.

    Returns each update's mean sampled return, and the greedy one wherever it was validated.
    """
    # Dropout or batch statistics would make the replayed policy differ from the one that played.
    with (
        session(model, settings.device, settings.seed),
        make_learner(model.eval(), task, settings) as learner,
    ):
        return _Training(learner, None if checkpoint is None else Path(checkpoint)).finish()


class _Training:
    def __init__(self, learner: Learner[Any], checkpoint: Path | None) -> None:
        self.learner, self.settings, self.checkpoint = learner, learner.settings, checkpoint
        self.history: History = []
        self.best_score, self.best = (-math.inf, -math.inf), copy.deepcopy(learner.model.state_dict())
        self.identity = _identity(learner)
        if checkpoint is not None:
            self._resume(checkpoint) if checkpoint.exists() else self._save()

    def finish(self) -> History:
        learner, settings, saved_at = self.learner, self.settings, time.monotonic()
        target = math.inf if settings.target_return is None else settings.target_return
        with progress(learner.task.name, settings.updates - learner.updates) as tick:
            while True:
                last = learner.updates >= settings.updates
                if last or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    self._save()
                    saved_at = time.monotonic()
                episodes = learner.collect()
                sampled = mean_return(episodes)
                entry = {"update": learner.updates, "episodes": learner.episodes, "steps": learner.steps}
                self.history.append(entry | {"return": sampled})
                if last or sampled >= target or learner.updates % settings.validate_every == 0:
                    self.history[-1]["validation"] = greedy = self._validate(sampled)
                    if min(sampled, greedy) >= target:
                        return self.history
                if last:
                    learner.model.load_state_dict(self.best)
                    return self.history
                learner.learn(episodes)
                tick(f"return {sampled:.1f}")

    def _validate(self, sampled: float) -> float:
        """The greedy return. The sampled one breaks ties, since it rises with the policy's margins."""
        greedy = self.learner.validate(self.settings.validation_episodes)
        if (greedy, sampled) >= self.best_score:
            self.best_score, self.best = (greedy, sampled), copy.deepcopy(self.learner.model.state_dict())
        return greedy

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        learner = self.learner
        record = {
            "identity": self.identity,
            "counts": [learner.updates, learner.episodes, learner.steps],
            "rng": learner.rng.bit_generator.state,
            "best_score": self.best_score,
            "history": self.history,
        }
        arrays = {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)}
        weights = {name: network.state_dict() for name, network in learner.networks.items()}
        for group, state in (weights | {"best": self.best}).items():
            arrays |= {f"{group}/{name}": value.cpu().numpy() for name, value in state.items()}
        for group, optimiser in learner.optimisers.items():
            arrays |= {f"{group}-adam/{name}": value for name, value in optimiser.state().items()}
        with atomic_write(self.checkpoint, overwrite=True) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def _resume(self, path: Path) -> None:
        learner, arrays = self.learner, npz.read_arrays(path)
        try:
            record = json.loads(arrays["record"].tobytes())
            for name, value in self.identity.items():
                if record["identity"][name] != value:
                    raise InputError(
                        f"{path} is the checkpoint of another training ({name} differs); repeat that "
                        "training's settings, or delete the file to start again"
                    )
            learner.updates, learner.episodes, learner.steps = record["counts"]
            learner.rng.bit_generator.state = record["rng"]
            self.best_score, self.history = tuple(record["best_score"]), record["history"]
            self.best = _tensors(arrays, "best")
            for name, network in learner.networks.items():
                learner.optimisers[name].restore(_group(arrays, f"{name}-adam"))
                network.load_state_dict(_tensors(arrays, name))
        except InputError:
            raise
        except (KeyError, ValueError, TypeError, RuntimeError):
            raise InputError(f"{path} is not a neurodyn checkpoint; choose another path") from None


def _identity(learner: Learner[Any]) -> dict[str, Any]:
    """What must not change between a checkpoint and its resumption. `updates` may."""
    settings = {name: value for name, value in asdict(learner.settings).items() if name != "updates"}
    weights = [value.cpu().numpy() for value in learner.model.state_dict().values()]
    identity = {
        "format": FORMAT,
        "version": VERSION,
        "the algorithm": type(learner).__name__,
        **settings,
        "the task": [learner.task.name, learner.task.stateful, _digest([learner.task.sample()])],
        "the initial model": _digest(weights),
    }
    return dict(json.loads(json.dumps(identity, default=lambda number: number.item())))


def _digest(arrays: list[Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _group(arrays: dict[str, Array], group: str) -> dict[str, Array]:
    prefix = f"{group}/"
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _tensors(arrays: dict[str, Array], group: str) -> dict[str, Any]:
    return {name: torch.tensor(value) for name, value in _group(arrays, group).items()}
