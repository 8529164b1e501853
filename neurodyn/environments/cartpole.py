"""CartPole's physics, for any number of carts at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodyn_exporters.lanes import kernel
from neurodyn_exporters.ops import Array

GRAVITY_M_S2 = 9.8
CART_MASS_KG = 1.0
FORCE_N = 10.0
STEP_S = 0.02
MAX_POSITION_M = 2.4
MAX_ANGLE_RAD = 0.209
MAX_STEPS = 200


@dataclass(frozen=True)
class Difficulty:
    """One version of CartPole. Calling it makes the Gymnasium environment.

    Attributes:
        force_noise_n: The standard deviation of a Gaussian added to the push.
        start_range: Each state variable starts uniformly within plus or minus this.
    """

    half_length_m: float
    pole_mass_kg: float
    force_noise_n: float
    start_range: float

    def __call__(self, render_mode: str | None = None) -> Any:
        from neurodyn.environments.gym import CartPole

        return CartPole(self, render_mode)

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """An episode's first state, and the noise on each of its pushes."""
        state = rng.uniform(-self.start_range, self.start_range, 4).astype(np.float32)
        return state, rng.normal(0, self.force_noise_n, MAX_STEPS)

    def lockstep(self, seeds: Sequence[int]) -> "Carts":
        return Carts(self, [np.random.default_rng(seed) for seed in seeds])


# Table 14 of "Constraint Breeds Generalization".
DIFFICULTIES = {
    "easy": Difficulty(0.5, 0.1, 0.0, 0.05),
    "medium": Difficulty(0.8, 0.3, 0.005, 0.08),
    "hard": Difficulty(1.2, 0.5, 0.01, 0.10),
    "very-hard": Difficulty(1.5, 0.7, 0.015, 0.12),
}


class Carts:
    """One episode per generator. `state` is (carts, 4): position, velocity, angle and angular velocity.

    Action 0 pushes left and 1 right. Each step earns 1, except the step on which the pole or cart leaves
    its bounds.
    """

    action_count = 2

    def __init__(self, difficulty: Difficulty, generators: Sequence[np.random.Generator]) -> None:
        self.difficulty, self.steps = difficulty, 0
        states, noises_n = zip(*map(difficulty.draw, generators), strict=True)
        self.state, self._noise_n = np.stack(states), np.stack(noises_n, 1)

    def observe(self) -> Array:
        return self.state.copy()

    def step(self, actions: Array, live: Array) -> tuple[Array, Array, Array]:
        pole, failed = (self.difficulty.half_length_m, self.difficulty.pole_mass_kg), ~live
        _push_all(self.state, actions, self._noise_n[self.steps % MAX_STEPS], *pole, failed)
        self.steps += 1
        return 1.0 - failed, failed, np.full(len(live), self.steps >= MAX_STEPS)


@kernel
def push(state: Array, action: int, noise_n: float, length: float, mass: float) -> bool:
    """Take an Euler step in place, and say whether the episode has failed.

    The equations are those of Barto, Sutton and Anderson (1983), without friction.
    """
    position, velocity = np.float64(state[0]), np.float64(state[1])
    angle, spin = np.float64(state[2]), np.float64(state[3])
    sin, cos, total = math.sin(angle), math.cos(angle), CART_MASS_KG + mass
    thrust = (FORCE_N * (2 * action - 1) + noise_n + mass * length * spin * spin * sin) / total
    angular = (GRAVITY_M_S2 * sin - cos * thrust) / (length * (4 / 3 - mass / total * cos * cos))
    state[0] = position + STEP_S * velocity
    state[1] = velocity + STEP_S * (thrust - mass * length / total * angular * cos)
    state[2] = angle + STEP_S * spin
    state[3] = spin + STEP_S * angular
    return bool(abs(state[0]) > np.float32(MAX_POSITION_M) or abs(state[2]) > np.float32(MAX_ANGLE_RAD))


@kernel
def _push_all(states: Array, actions: Array, noise_n: Array, length: float, mass: float, over: Array) -> None:
    for i in range(len(states)):
        over[i] = over[i] or push(states[i], actions[i], noise_n[i], length, mass)
