"""Gymnasium's own LunarLander, with a difficulty's gravity, weather, launch and landing zone."""

import warnings
from typing import Any

import numpy as np

from neurodyn.environments.gym import named
from neurodyn.environments.lunarlander import DIFFICULTIES, MAX_STEPS, Difficulty
from neurodyn_exporters.ops import Array

# Box2D's bindings warn as they load, and crash the interpreter if warnings are errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from gymnasium.envs.box2d import lunar_lander

GRAVITY_M_S2 = 10.0
ZONE_HALF_WIDTH = 0.3  # in the observation's units, where the screen's edge is 1
ZONE_PENALTY = 50.0
SPEED_PENALTY = 100.0  # Gymnasium's, per unit of observed speed


class LunarLander(lunar_lander.LunarLander):
    """`neurodyn/LunarLander-v0`: four discrete actions, for at most 1,000 steps.

    Gymnasium rewards each fall in speed, and so the first step earns whatever `launch_scale` took away,
    whichever action is taken. The paper's returns include this. `reset` gives it as `launch_reward`.
    """

    def __init__(self, difficulty: str | Difficulty = "easy", render_mode: str | None = None) -> None:
        self.difficulty = named(difficulty, DIFFICULTIES, "LunarLander")
        super().__init__(render_mode, gravity=-GRAVITY_M_S2 * self.difficulty.gravity_scale)
        self._ezpickle_args, self._ezpickle_kwargs = (self.difficulty, render_mode), {}
        self._steps = 0
        self._forces_n: list[list[float]] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        self._forces_n = []  # Gymnasium's reset takes one step, in still air
        observation, _ = super().reset(seed=seed, options=options)
        body: Any = self.lander
        scale, speed = self.difficulty.launch_scale, float(np.hypot(*observation[2:4]))
        body.linearVelocity = body.linearVelocity * scale
        observation[2:4] *= scale
        self._steps, self._forces_n = 0, self._weather()
        return observation, {"launch_reward": SPEED_PENALTY * speed * (1 - scale)}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._forces_n:
            body: Any = self.lander
            body.ApplyForceToCenter(self._forces_n[self._steps % MAX_STEPS], True)
        observation, reward, terminated, _, info = super().step(action)  # type: ignore[no-untyped-call]
        self._steps += 1
        if terminated and abs(observation[0]) > ZONE_HALF_WIDTH * self.difficulty.zone_scale:
            reward -= ZONE_PENALTY
        return observation, float(reward), terminated, self._steps >= MAX_STEPS, info

    def _weather(self) -> list[list[float]]:
        """The force at each step. Still air draws nothing, so it plays out as Gymnasium's own episode."""
        wind_n, turbulence_n = self.difficulty.wind_n, self.difficulty.turbulence_n
        if not (wind_n or turbulence_n):
            return []
        forces = self.np_random.normal(0, turbulence_n, (MAX_STEPS, 2))
        forces[:, 0] += self.np_random.uniform(-wind_n, wind_n, MAX_STEPS)
        return list(forces.tolist())
