"""The one integrator: classical RK4 on an even grid, interpolated linearly at the sample times.

The slope at the end of a step, which the next step needs anyway, gives an embedded third-order estimate of
the step's error. A trajectory whose estimate is ever too large starts again on a finer grid. So the result is
plain RK4 wherever that is accurate, and no trajectory depends on the others.

The same code is compiled for the built-in fields and interpreted for a user's. States are (coordinates, n).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

TOLERANCE = 1e-5  # one step's error, relative to the trajectory's peak so far
MAX_STEPS = 2_000_000
LARGEST = float(np.finfo(np.float32).max)

Field = Callable[[Array], Array]


class Effort(NamedTuple):
    halvings: int  # of the step, before a trajectory is given up
    block: int  # trajectories advanced together


COMPILED = Effort(halvings=12, block=256)  # a block stays in the CPU's cache
INTERPRETED = Effort(halvings=6, block=4096)  # each step is dear, however few trajectories take it


@dataclass(frozen=True)
class BuiltIn:
    """A compiled vector field. Its equations are in the docstring of the encoder of the same name."""

    name: str
    constants: tuple[float, ...]

    def __call__(self, state: Array) -> Array:
        return _slope(self.packed(), state)

    def packed(self) -> tuple[int, Array]:
        return ("Duffing", "Lorenz", "Thomas").index(self.name), np.array(self.constants, np.float64)


@dataclass(frozen=True)
class Problem:
    """A vector field, where v starts it (at v * direction), and when it is sampled."""

    slope: Field
    direction: tuple[float, ...]
    times: tuple[float, ...]
    max_step: float
    describe: Callable[[], str] = field(compare=False)

    def starts(self, values: Array) -> Array:
        return np.multiply.outer(self.direction, values)

    def solve(self, starts: Array) -> Array:
        """(coordinates, n) starts to (times, n, coordinates) float64 states."""
        if self.times[-1] / self.max_step > MAX_STEPS:
            raise InputError(
                f"{self.describe()}: a time of {self.times[-1]:g} needs over {MAX_STEPS:,} RK4 steps; "
                "shorten it, or raise max_step"
            )
        # The farthest start is the likeliest to diverge, and alone it does so quickly.
        farthest = starts[:, [np.abs(starts).max(axis=0).argmax()]]
        if starts.shape[1] > 1:
            self._require_solved(farthest)
        return self._require_solved(starts)

    def attempt(self, starts: Array, max_steps: int) -> Array:
        """As `solve`, with NaN for each trajectory that diverges or needs over `max_steps` steps."""
        states = np.full((len(self.times), *starts.T.shape), np.nan)
        effort = COMPILED if isinstance(self.slope, BuiltIn) else INTERPRETED
        finest = (
            sum(self.times[-1] / self.max_step * 2**k <= max_steps for k in range(effort.halvings + 1)) - 1
        )
        halvings = np.zeros(starts.shape[1])
        for level in range(finest + 1):
            pending = np.flatnonzero(halvings == level)
            for first in range(0, len(pending), effort.block):
                block = pending[first : first + effort.block]
                found, error = self._on_grid(np.ascontiguousarray(starts[:, block]), self.max_step / 2**level)
                accurate = error <= TOLERANCE
                states[:, block[accurate]] = found[:, accurate]
                halvings[block[~accurate]] = np.minimum(level + _halvings_for(error[~accurate]), finest)
        return states

    def _on_grid(self, starts: Array, step: float) -> tuple[Array, Array]:
        """The states, and each trajectory's worst relative error in one step."""
        states, errors = np.empty((len(self.times), *starts.T.shape)), np.full((2, starts.shape[1]), 1e-300)
        arguments = starts, np.array(self.times), step, states, errors
        if isinstance(self.slope, BuiltIn):
            _compiled_march(self.slope.packed(), *arguments)
        else:
            with np.errstate(all="ignore"):
                _march(_call, self.slope, *arguments)
        return states, errors[1]

    def _require_solved(self, starts: Array) -> Array:
        states = self.attempt(starts, MAX_STEPS)
        solved = (np.abs(states) < LARGEST).all(axis=(0, 2))
        if not solved.all():
            start = ", ".join(f"{value:.4g}" for value in starts[:, solved.argmin()])
            raise InputError(
                f"{self.describe()}: the trajectory from ({start}) diverges or is too stiff to follow to "
                f"t = {self.times[-1]:g}; change the damping, shorten the duration, fit() the encoder to "
                "scale its input, or lower max_step"
            )
        return states


def _halvings_for(error: Array) -> Array:
    """The error falls as step^4. A large one only shows instability, so it is not followed far."""
    halvings: Array = np.fmin(np.ceil(np.log2(error / TOLERANCE) / 4), 2)
    return halvings


def _call(slope: Field, state: Array) -> Array:
    return slope(state)


@register_jitable
def _slope(system: tuple[int, Array], state: Array) -> Array:
    kind, c = system
    x, y, z = state[0], state[1], state[2]
    slope = np.empty(state.shape)
    if kind == 0:
        alpha, beta, gamma, delta, omega = c[0], c[1], c[2], c[3], c[4]
        for i in range(len(x)):
            slope[0, i] = y[i]
            slope[1, i] = -alpha * x[i] - beta * x[i] * x[i] * x[i] - delta * y[i] + gamma * z[i]
            slope[2, i] = -omega * x[i] - delta * z[i] + gamma * x[i] * y[i]
    elif kind == 1:
        sigma, rho, beta = c[0], c[1], c[2]
        for i in range(len(x)):
            slope[0, i] = sigma * (y[i] - x[i])
            slope[1, i] = x[i] * (rho - z[i]) - y[i]
            slope[2, i] = x[i] * y[i] - beta * z[i]
    else:
        b = c[0]
        for i in range(len(x)):
            slope[0, i] = np.sin(y[i]) - b * x[i]
            slope[1, i] = np.sin(z[i]) - b * y[i]
            slope[2, i] = np.sin(x[i]) - b * z[i]
    return slope


@register_jitable
def _march(
    slope: Any, system: Any, starts: Array, times: Array, h: float, states: Array, errors: Array
) -> None:
    """Fill `states`, (times, n, coordinates), and `errors`, (2, n), as `_track` does."""
    before, after, k1, taken = starts, starts, slope(system, starts), 0
    for t in range(len(times)):
        while taken < times[t] / h - 1e-9:
            before, taken = after, taken + 1
            k2 = slope(system, _move(before, h / 2, k1))
            k3 = slope(system, _move(before, h / 2, k2))
            k4 = slope(system, _move(before, h, k3))
            after = _step(before, h, k1, k2, k3, k4)
            k1 = slope(system, after)
            if not _track(errors, after, h, k4, k1):
                return
        _blend(states[t], after, taken - times[t] / h, before)


@njit(cache=True, nogil=True)
def _compiled_march(
    system: tuple[int, Array], starts: Array, times: Array, h: float, states: Array, errors: Array
) -> None:
    _march(_slope, system, starts, times, h, states, errors)


# These are loops because array expressions take Numba several times longer to compile.


@njit(cache=True, nogil=True)
def _move(state: Array, h: float, slope: Array) -> Array:
    moved = np.empty(state.shape)
    for j in range(state.shape[0]):
        for i in range(state.shape[1]):
            moved[j, i] = state[j, i] + h * slope[j, i]
    return moved


@njit(cache=True, nogil=True)
def _step(state: Array, h: float, k1: Array, k2: Array, k3: Array, k4: Array) -> Array:
    after = np.empty(state.shape)
    for j in range(state.shape[0]):
        for i in range(state.shape[1]):
            after[j, i] = state[j, i] + h / 6 * (k1[j, i] + 2 * (k2[j, i] + k3[j, i]) + k4[j, i])
    return after


@njit(cache=True, nogil=True, error_model="numpy")
def _track(errors: Array, state: Array, h: float, k4: Array, slope: Array) -> bool:
    """Update each trajectory's peak and its worst error relative to that. False once all have blown up."""
    peak, worst = errors[0], errors[1]
    for j in range(state.shape[0]):
        for i in range(state.shape[1]):
            peak[i] = max(peak[i], abs(state[j, i]))
    for j in range(state.shape[0]):
        for i in range(state.shape[1]):
            error = h / 6 * abs(k4[j, i] - slope[j, i]) / peak[i]
            worst[i] = max(worst[i], error if error < np.inf else np.inf)
    for i in range(state.shape[1]):  # noqa: SIM110  (Numba has no generator expressions)
        if worst[i] < np.inf:
            return True
    return False


@njit(cache=True, nogil=True)
def _blend(frame: Array, state: Array, weight: float, other: Array) -> None:
    for j in range(state.shape[0]):
        for i in range(state.shape[1]):
            frame[i, j] = state[j, i] + weight * (other[j, i] - state[j, i])
