"""The one integrator: classical RK4 on an even grid, interpolated linearly at the sample times.

The slope at the end of a step, which the next step needs anyway, gives an embedded third-order estimate of the
step's error. A trajectory whose estimate is ever too large starts again on a finer grid. So the result is plain
RK4 wherever that is accurate, and no trajectory depends on the others.

The same code is compiled for the built-in fields, and runs in NumPy for a user's. States are (coordinates, n).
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
MAX_STEPS = 1_000_000
BLOCK = 256  # trajectories advanced together, few enough to stay in the CPU's cache
LARGEST = float(np.finfo(np.float32).max)

Field = Callable[[Array], Array]


class BuiltIn(NamedTuple):
    """A compiled vector field. Its equations are in the docstring of the encoder of the same name."""

    name: str
    constants: tuple[float, ...]

    def __call__(self, state: Array) -> Array:
        return _slope(self._packed(), state)

    def _packed(self) -> tuple[int, Array]:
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
        halvings, level = np.zeros(starts.shape[1]), 0
        while (halvings >= level).any() and self.times[-1] <= max_steps * (step := self.max_step / 2**level):
            pending = np.flatnonzero(halvings == level)
            for first in range(0, len(pending), BLOCK):
                block = pending[first : first + BLOCK]
                found, error = self._on_grid(np.ascontiguousarray(starts[:, block]), step)
                accurate = error <= TOLERANCE
                states[:, block[accurate]] = found.transpose(0, 2, 1)[:, accurate]
                halvings[block[~accurate]] += _halvings_for(error[~accurate])
            level += 1
        return states

    def _on_grid(self, starts: Array, step: float) -> tuple[Array, Array]:
        times = np.array(self.times)
        if isinstance(self.slope, BuiltIn):
            return _compiled_march(self.slope._packed(), starts, times, step)
        with np.errstate(all="ignore"):
            return _march(_call, self.slope, starts, times, step)

    def _require_solved(self, starts: Array) -> Array:
        states = self.attempt(starts, MAX_STEPS)
        solved = (np.abs(states) < LARGEST).all(axis=(0, 2))
        if not solved.all():
            start = ", ".join(f"{value:.4g}" for value in starts[:, solved.argmin()])
            raise InputError(
                f"{self.describe()}: the trajectory from ({start}) diverges, or is too stiff to follow, before "
                f"t = {self.times[-1]:g}; change the damping, shorten the duration, or fit() the encoder to "
                "scale its input"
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
    kind, constants = system
    x, y, z = state[0], state[1], state[2]
    slope = np.empty_like(state)
    if kind == 0:
        alpha, beta, gamma, delta, omega = constants
        for i in range(len(x)):
            slope[0, i] = y[i]
            slope[1, i] = -alpha * x[i] - beta * x[i] * x[i] * x[i] - delta * y[i] + gamma * z[i]
            slope[2, i] = -omega * x[i] - delta * z[i] + gamma * x[i] * y[i]
    elif kind == 1:
        sigma, rho, beta = constants
        for i in range(len(x)):
            slope[0, i] = sigma * (y[i] - x[i])
            slope[1, i] = x[i] * (rho - z[i]) - y[i]
            slope[2, i] = x[i] * y[i] - beta * z[i]
    else:
        b = constants[0]
        for i in range(len(x)):
            slope[0, i] = np.sin(y[i]) - b * x[i]
            slope[1, i] = np.sin(z[i]) - b * y[i]
            slope[2, i] = np.sin(x[i]) - b * z[i]
    return slope


@register_jitable
def _move(state: Array, h: float, slope: Array) -> Array:
    """Flat, because Numba vectorises one axis far better than two."""
    return (state.ravel() + h * slope.ravel()).reshape(state.shape)


@register_jitable
def _rk4(slope: Any, system: Any, state: Array, k1: Array, h: float) -> tuple[Array, Array, Array]:
    """The next state, the slope there, and the last stage, which differs from it by 6 / h times the error."""
    k2 = slope(system, _move(state, h / 2, k1))
    k3 = slope(system, _move(state, h / 2, k2))
    k4 = slope(system, _move(state, h, k3))
    after = _move(state, h / 6, k1.ravel() + 2 * (k2.ravel() + k3.ravel()) + k4.ravel())
    return after, slope(system, after), k4


@register_jitable
def _march(slope: Any, system: Any, starts: Array, times: Array, h: float) -> tuple[Array, Array]:
    """The states, (times, coordinates, n), and each trajectory's worst relative error of one step."""
    states = np.empty((len(times), starts.shape[0], starts.shape[1]))
    before, after, k1, taken = starts, starts, slope(system, starts), 0
    peak, worst = np.full(starts.shape[1], 1e-300), np.zeros(starts.shape[1])
    for t in range(len(times)):
        while taken < times[t] / h - 1e-9:
            before, taken = after, taken + 1
            after, k1, k4 = _rk4(slope, system, before, k1, h)
            for j in range(len(after)):
                np.maximum(peak, np.abs(after[j]), peak)
            for j in range(len(after)):
                np.maximum(worst, np.abs(k4[j] - k1[j]) / peak, worst)
            if taken % 64 == 0 and np.isnan(worst).all():
                return states, worst
        states[t] = _move(after, taken - times[t] / h, before - after)
    return states, worst * h / 6


@njit(cache=True, nogil=True, error_model="numpy")
def _compiled_march(system: tuple[int, Array], starts: Array, times: Array, h: float) -> tuple[Array, Array]:
    return _march(_slope, system, starts, times, h)
