"""Our environments under Gymnasium's interface. Importing this module registers them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import gymnasium
import numpy as np

from neurodyn.environments import cartpole, lunarlander
from neurodyn.environments.cartpole import MAX_ANGLE_RAD, MAX_POSITION_M, MAX_STEPS, STEP_S, Difficulty
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

Level = TypeVar("Level")


def named(difficulty: str | Level, known: Mapping[str, Level], environment: str) -> Level:
    if not isinstance(difficulty, str):
        return difficulty
    if difficulty not in known:
        raise InputError(f"{environment} has no difficulty {difficulty!r}; it has {', '.join(known)}")
    return known[difficulty]


class CartPole(gymnasium.Env[Array, np.int64]):
    """`neurodyn/CartPole-v0`: a single cart, for at most 200 steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_S)}  # noqa: RUF012 (Gymnasium's)

    def __init__(self, difficulty: str | Difficulty = "easy", render_mode: str | None = None) -> None:
        self.difficulty, self.render_mode = named(difficulty, cartpole.DIFFICULTIES, "CartPole"), render_mode
        fastest = np.finfo(np.float32).max
        bound = np.array([2 * MAX_POSITION_M, fastest, 2 * MAX_ANGLE_RAD, fastest], np.float32)
        self.observation_space = gymnasium.spaces.Box(-bound, bound)
        self.action_space = gymnasium.spaces.Discrete(cartpole.Carts.action_count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self._noise_n = self.difficulty.draw(self.np_random)
        self._steps = 0
        return self.state.copy(), {}

    def step(self, action: int | np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not ((type(action) is int and 0 <= action <= 1) or self.action_space.contains(action)):
            raise InputError(f"CartPole's actions are 0 and 1, not {action!r}")
        pole, noise_n = self.difficulty, self._noise_n.item(self._steps % MAX_STEPS)
        failed = cartpole.push(self.state, int(action), noise_n, pole.half_length_m, pole.pole_mass_kg)
        self._steps += 1
        return self.state.copy(), 1.0 - failed, failed, self._steps >= MAX_STEPS, {}

    def render(self) -> Any:
        from neurodyn.environments.drawing import draw_cartpole

        return None if self.render_mode is None else draw_cartpole(self.state, self.difficulty)


gymnasium.register("neurodyn/CartPole-v0", f"{__name__}:CartPole")
gymnasium.register(
    "neurodyn/LunarLander-v0",
    "neurodyn.environments.box2d:LunarLander",
    max_episode_steps=lunarlander.MAX_STEPS,
)
