"""Our environments under Gymnasium's interface. Importing this module registers them."""

from typing import Any

import gymnasium
import numpy as np

from neurodyn.environments.cartpole import (
    DIFFICULTIES,
    MAX_ANGLE_RAD,
    MAX_POSITION_M,
    MAX_STEPS,
    Carts,
    Difficulty,
)
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array


class CartPole(gymnasium.Env[Array, np.int64]):
    """`neurodyn/CartPole-v0`: a single cart, for at most 200 steps."""

    def __init__(self, difficulty: str | Difficulty = "easy") -> None:
        if isinstance(difficulty, str) and difficulty not in DIFFICULTIES:
            raise InputError(f"CartPole has no difficulty {difficulty!r}; it has {', '.join(DIFFICULTIES)}")
        self.difficulty = DIFFICULTIES[difficulty] if isinstance(difficulty, str) else difficulty
        fastest = np.finfo(np.float32).max
        bound = np.array([2 * MAX_POSITION_M, fastest, 2 * MAX_ANGLE_RAD, fastest], np.float32)
        self.observation_space = gymnasium.spaces.Box(-bound, bound)
        self.action_space = gymnasium.spaces.Discrete(Carts.action_count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.carts = Carts(self.difficulty, [self.np_random])
        return self.carts.observe()[0], {}

    def step(self, action: np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise InputError(f"CartPole's actions are 0 and 1, not {action!r}")
        reward = float(self.carts.step(np.array([action], np.int64), np.array([True]))[0][0])
        return self.carts.observe()[0], reward, not reward, self.carts.steps >= MAX_STEPS, {}


gymnasium.register("neurodyn/CartPole-v0", f"{__name__}:CartPole")
