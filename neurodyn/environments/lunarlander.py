"""LunarLander's difficulties. Box2D is imported only when an environment is made."""

from dataclasses import dataclass
from typing import Any

from neurodyn_exporters.errors import InputError

MAX_STEPS = 1000


@dataclass(frozen=True)
class Difficulty:
    """One version of LunarLander. Calling it makes the Gymnasium environment.

    Attributes:
        gravity_scale: Multiplies 10 m/s^2.
        wind_n: A horizontal force, uniform within plus or minus this, and drawn again at each step.
        turbulence_n: The standard deviation of a Gaussian force on each axis.
        launch_scale: Multiplies the body's initial velocity.
        zone_scale: Multiplies the width within which an episode can end without a penalty.
    """

    gravity_scale: float
    wind_n: float
    turbulence_n: float
    launch_scale: float
    zone_scale: float

    def __call__(self, render_mode: str | None = None) -> Any:
        from gymnasium.error import DependencyNotInstalled

        try:
            from neurodyn.environments.box2d import LunarLander
        except DependencyNotInstalled:
            raise InputError('LunarLander needs Box2D; run pip install "gymnasium[box2d]"') from None
        return LunarLander(self, render_mode)


# Table 15 of "Constraint Breeds Generalization".
DIFFICULTIES = {
    "easy": Difficulty(0.8, 0.0, 0.0, 0.3, 2.0),
    "medium": Difficulty(0.9, 3.0, 0.3, 0.6, 1.5),
    "hard": Difficulty(1.0, 6.0, 0.7, 0.9, 1.2),
    "very-hard": Difficulty(1.1, 8.0, 1.0, 1.2, 0.9),
}
