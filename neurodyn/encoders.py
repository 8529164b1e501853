"""Encoders turn features, (batch, ...), into a network's input, (time, batch, ...).

Any callable with those shapes is an encoder. In the ones here, a sample's code never depends on its batch.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from neurodyn.validation import require_count, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array, require_finite

Encoder = Callable[[Array], Any]


@dataclass
class Duffing:
    """Each feature starts a damped oscillator at (v, 0.2 v, -v), where v = feature / scale.

        x' = y
        y' = -alpha x - beta x^3 - delta y + gamma z
        z' = -omega x - delta z + gamma x y

    The states are sampled at `steps` even times from 0 to `duration`, both included. (batch, d) becomes
    (steps, batch, 3 d), with channel = 3 * feature + coordinate. A negative `delta` makes them grow.
    """

    delta: float = 2.0
    steps: int = 30
    duration: float = 4.0
    alpha: float = 2.0
    beta: float = 0.1
    gamma: float = 0.1
    omega: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        require_count(self, "steps")
        require_number(self, "delta", "alpha", "beta", "gamma", "omega")
        require_number(self, "duration", "scale", above=0)

    def fit(self, features: npt.ArrayLike) -> Self:
        """Set `scale` to the largest magnitude in the training data. Larger values are not clipped."""
        self.scale = _peak(_features(features))
        return self

    def __call__(self, features: npt.ArrayLike) -> Array:
        from neurodyn.oscillator import Oscillator

        x = _features(features)
        constants = (self.alpha, self.beta, self.gamma, self.delta, self.omega)
        oscillator = Oscillator(tuple(map(float, constants)), self.steps, float(self.duration))
        starts = x.ravel() / np.float64(self.scale)
        return oscillator.trajectories(starts).reshape(self.steps, len(x), -1)


@dataclass
class Static:
    """The same features at each of `steps` steps: (batch, ...) becomes (steps, batch, ...)."""

    steps: int = 16

    def __post_init__(self) -> None:
        require_count(self, "steps")

    def __call__(self, features: npt.ArrayLike) -> Array:
        return np.repeat(_features(features)[None], self.steps, axis=0)


@dataclass
class Rate:
    """Binary spikes at a rate of feature / scale per step, at most 1, for chips without graded input.

    Spikes are evenly spaced from a seeded phase per channel, so a count is within one of steps * rate.
    (batch, ...) becomes (steps, batch, ...). If `signed`, the first feature axis doubles: the positive
    parts, then the negative parts.
    """

    steps: int = 30
    seed: int = 0
    scale: float = 1.0
    signed: bool = False

    def __post_init__(self) -> None:
        require_count(self, "steps")
        require_count(self, "seed", least=0)
        require_number(self, "scale", above=0)

    def fit(self, features: npt.ArrayLike) -> Self:
        """Set `scale` to the training data's largest magnitude, and `signed` if any of it is negative."""
        x = _features(features)
        self.scale, self.signed = _peak(x), self.signed or bool(x.min() < 0)
        return self

    def __call__(self, features: npt.ArrayLike) -> Array:
        x = _features(features)
        if self.signed:
            x = np.concatenate([x, -x], axis=1)
        elif x.min() < 0:
            raise InputError(f"Rate: {x.min():g} is negative, which no spike rate is; use signed=True")
        rate = np.clip(x / np.float64(self.scale), 0, 1)
        charge = np.random.default_rng(self.seed).random(x.shape[1:]) + np.zeros_like(rate)
        spikes = np.empty((self.steps, *x.shape), np.float32)
        for frame in spikes:
            charge += rate
            frame[...] = charge >= 1
            charge -= frame
        return spikes


KINDS: dict[str, type[Duffing | Static | Rate]] = {"duffing": Duffing, "static": Static, "rate": Rate}


def encode(encoder: Encoder, features: Array) -> Array:
    """Call any encoder, and check what it gives."""
    x = as_array(encoder(features))
    if x.ndim < 3 or x.shape[1] != len(features) or not x.size:
        raise InputError(
            f"the encoder turned {features.shape} into {x.shape}; it must give (time, {len(features)}, ...)"
        )
    if not isinstance(encoder, tuple(KINDS.values())) and not np.isfinite(x).all():
        raise InputError("the encoder gave NaN or infinity for finite features; check it for divergence")
    return x


def to_settings(encoder: Encoder) -> dict[str, Any]:
    """An encoder as JSON values."""
    for kind, cls in KINDS.items():
        if type(encoder) is cls:
            return {"kind": kind, **asdict(encoder)}
    raise InputError(
        f"the encoder {name_of(encoder)} is code, which a run folder cannot hold; use a built-in encoder, "
        "or save the network alone with run.network.save()"
    )


def from_settings(settings: dict[str, Any]) -> Encoder:
    return KINDS[settings["kind"]](**{name: value for name, value in settings.items() if name != "kind"})


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _features(features: npt.ArrayLike) -> Array:
    x = as_array(features)
    if x.ndim < 2 or not math.prod(x.shape):
        raise InputError(f"an encoder takes (batch, features) with no empty axis, not {x.shape}")
    require_finite(x)
    return x


def _peak(x: Array) -> float:
    return float(np.abs(x).max()) or 1.0
