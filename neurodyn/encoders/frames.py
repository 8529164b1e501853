"""Encoders with no dynamics: each frame is the features, scaled, jittered or turned into spikes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt

from neurodyn.encoders.features import as_features, peak_of
from neurodyn.validation import require_count, require_number
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array


@dataclass
class Static:
    """The same features at each of `steps` steps: (batch, ...) becomes (steps, batch, ...)."""

    steps: int = 16

    def __post_init__(self) -> None:
        require_count(self, "steps")

    def __call__(self, features: npt.ArrayLike) -> Array:
        return np.repeat(as_features(features)[None], self.steps, axis=0)


@dataclass
class Linear:
    """The features times a ramp from 0 to 1, both included: (batch, ...) becomes (steps, batch, ...)."""

    steps: int = 5

    def __post_init__(self) -> None:
        require_count(self, "steps", least=2)

    def __call__(self, features: npt.ArrayLike) -> Array:
        return np.multiply.outer(np.linspace(0, 1, self.steps, dtype=np.float32), as_features(features))


@dataclass
class Jitter:
    """The features plus Gaussian noise of standard deviation `noise`, drawn anew at each step.

    (batch, ...) becomes (steps, batch, ...). The noise depends on `seed` and on the sample's values.
    """

    steps: int = 5
    seed: int = 0
    noise: float = 0.1

    def __post_init__(self) -> None:
        require_count(self, "steps")
        require_count(self, "seed", least=0)
        require_number(self, "noise", above=0)

    def __call__(self, features: npt.ArrayLike) -> Array:
        x = as_features(features)
        shape = (self.steps, *x.shape[1:])
        draws = [rng.standard_normal(shape, np.float32) for rng in _generators(x, self.seed)]
        frames: Array = x + np.float32(self.noise) * np.stack(draws, axis=1)
        return frames


@dataclass
class Poisson:
    """Independent binary spikes with probability gain * feature + offset at each step, clipped to [0, 1].

    (batch, ...) becomes (steps, batch, ...). The draws depend on `seed` and on the sample's values.
    """

    steps: int = 5
    seed: int = 0
    gain: float = 0.25
    offset: float = 0.25

    def __post_init__(self) -> None:
        require_count(self, "steps")
        require_count(self, "seed", least=0)
        require_number(self, "gain", "offset")

    def __call__(self, features: npt.ArrayLike) -> Array:
        x = as_features(features)
        draws = [rng.random((self.steps, *x.shape[1:]), np.float32) for rng in _generators(x, self.seed)]
        spikes: Array = np.stack(draws, axis=1) < self.gain * x + self.offset
        return spikes.astype(np.float32)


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
        x = as_features(features)
        self.scale, self.signed = peak_of(x), self.signed or bool(x.min() < 0)
        return self

    def __call__(self, features: npt.ArrayLike) -> Array:
        x = as_features(features)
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


def _generators(x: Array, seed: int) -> Iterator[np.random.Generator]:
    """One per sample, keyed by its values, so that every simulator is shown the same noise in any batch."""
    for sample in x:
        digest = hashlib.blake2b(sample.tobytes(), digest_size=16).digest()
        yield np.random.default_rng([seed, int.from_bytes(digest)])
