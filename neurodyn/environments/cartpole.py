"""CartPole's physics, for any number of carts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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

    def __call__(self) -> Any:
        from neurodyn.environments.gym import CartPole

        return CartPole(self)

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
    """One episode per generator. `state` is (4, carts): position, velocity, angle and angular velocity.

    Action 0 pushes left and 1 right. Each step earns 1, except the step on which the pole or cart leaves
    its bounds.
    """

    action_count = 2

    def __init__(self, difficulty: Difficulty, generators: Sequence[np.random.Generator]) -> None:
        self.difficulty, self.steps = difficulty, 0
        reach = difficulty.start_range
        self.state = np.stack([rng.uniform(-reach, reach, 4) for rng in generators], axis=1).astype(
            np.float32
        )
        self._noise_n = np.stack(
            [rng.normal(0, difficulty.force_noise_n, MAX_STEPS) for rng in generators], 1
        )

    def observe(self) -> Array:
        return self.state.T.copy()

    def step(self, actions: Array, live: Array) -> tuple[Array, Array]:
        force_n = FORCE_N * (2 * actions - 1) + self._noise_n[self.steps % MAX_STEPS]
        state = self.state.astype(np.float64)
        self.state = (state + STEP_S * live * _rates(self.difficulty, state, force_n)).astype(np.float32)
        self.steps += 1
        failed = (np.abs(self.state[0]) > MAX_POSITION_M) | (np.abs(self.state[2]) > MAX_ANGLE_RAD)
        return 1.0 - failed, failed | (self.steps >= MAX_STEPS)


def _rates(difficulty: Difficulty, state: Array, force_n: Array) -> Array:
    """The time derivative of the state, from Barto, Sutton and Anderson (1983) without friction."""
    _, velocity, angle, spin = state
    length, mass = difficulty.half_length_m, difficulty.pole_mass_kg
    sin, cos, total = np.sin(angle), np.cos(angle), CART_MASS_KG + mass
    push = (force_n + mass * length * spin * spin * sin) / total
    angular = (GRAVITY_M_S2 * sin - cos * push) / (length * (4 / 3 - mass / total * cos * cos))
    return np.array([velocity, push - mass * length / total * angular * cos, spin, angular])
