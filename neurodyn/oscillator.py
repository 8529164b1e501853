"""The Duffing encoder's numerics: RK4, and a table of its results.

A trajectory depends on one scalar, so most are interpolated from a table. Each interval of the table is
checked against RK4 at its midpoint. Values in an interval that fails, or outside the table, are integrated.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array

STEP = 0.01
MAX_CHANGE_PER_STEP = 0.1  # step * fastest rate; stiffer systems divide the step
MAX_STEPS = 2_000_000
TABLE_LIMIT = 2.0
TABLE_INTERVALS = 256
TABLE_TOLERANCE = 1e-6  # of the trajectory's peak
SPACING = 2 * TABLE_LIMIT / TABLE_INTERVALS

Constants = tuple[float, ...]


class Oscillator(NamedTuple):
    constants: Constants  # alpha, beta, gamma, delta, omega
    steps: int
    duration: float

    def trajectories(self, starts: Array) -> Array:
        """(n,) values of v to (steps, n, 3) float32 states."""
        _require_tractable(self, float(np.abs(starts).max()))
        states = np.empty((self.steps, len(starts), 3), np.float32)
        missed = _interpolate(*_table(self), starts, states)
        if missed.any():
            distinct, inverse = np.unique(starts[missed], return_inverse=True)
            states[:, missed] = _require_bounded(self, distinct, self.integrate(distinct))[:, inverse]
        return states

    def integrate(self, starts: Array) -> Array:
        """The same by RK4 alone, in float64."""
        return _integrate(self.constants, np.linspace(0, self.duration, self.steps), starts)


def _require_tractable(oscillator: Oscillator, peak: float) -> None:
    if oscillator.duration / _step_size(oscillator.constants, peak) > MAX_STEPS:
        raise InputError(
            f"Duffing: a scaled input of {peak:g} with delta={oscillator.constants[3]:g} and duration="
            f"{oscillator.duration:g} needs over {MAX_STEPS:,} RK4 steps; fit() the encoder, or lower these"
        )


def _require_bounded(oscillator: Oscillator, starts: Array, states: Array) -> Array:
    bounded = (np.abs(states) < np.finfo(np.float32).max).all(axis=(0, 2))
    if not bounded.all():
        raise InputError(
            f"Duffing: the trajectory from {starts[~bounded][0]:g} diverges with delta="
            f"{oscillator.constants[3]:g} and duration={oscillator.duration:g}; raise delta, shorten the "
            "duration, or fit() the encoder to scale its input"
        )
    return states


@lru_cache(maxsize=32)
def _table(oscillator: Oscillator) -> tuple[Array, Array]:
    """The states at each knot, (steps, knots, 3), and whether each interval can be trusted."""
    knots = np.arange(-1, TABLE_INTERVALS + 2) * SPACING - TABLE_LIMIT
    midpoints = knots[1:-2] + SPACING / 2
    table, exact = oscillator.integrate(knots), oscillator.integrate(midpoints)
    estimate = np.empty(exact.shape, np.float32)
    _interpolate(table, np.ones(TABLE_INTERVALS, np.bool_), midpoints, estimate)
    with np.errstate(invalid="ignore"):
        error = np.abs(estimate - exact).max(axis=(0, 2))
    return table, error < TABLE_TOLERANCE * np.abs(exact).max(axis=(0, 2))


@njit(cache=True, nogil=True)
def _interpolate(table: Array, trusted: Array, starts: Array, states: Array) -> Array:
    """Fill `states` from the cubic through the four nearest knots; return which starts were left out."""
    missed = np.ones(len(starts), np.bool_)
    for i, v in enumerate(starts):
        position = v / SPACING
        if not abs(v) < TABLE_LIMIT:
            continue
        k, f = math.floor(position) + TABLE_INTERVALS // 2, position - math.floor(position)
        if not trusted[k]:
            continue
        missed[i] = False
        a, b = -f * (f - 1) * (f - 2) / 6, (f + 1) * (f - 1) * (f - 2) / 2
        c, d = -(f + 1) * f * (f - 2) / 2, (f + 1) * f * (f - 1) / 6
        for t in range(len(table)):
            for j in range(3):
                near = b * table[t, k + 1, j] + c * table[t, k + 2, j]
                states[t, i, j] = near + a * table[t, k, j] + d * table[t, k + 3, j]
    return missed


@njit(cache=True, nogil=True)
def _step_size(constants: Constants, v: float) -> float:
    alpha, beta, _, delta, _ = constants
    rate = max(abs(delta), math.sqrt(abs(alpha) + 3 * abs(beta) * v * v))
    return STEP / max(1.0, float(np.ceil(rate * STEP / MAX_CHANGE_PER_STEP - 1e-9)))


State = tuple[float, float, float]


@njit(cache=True, nogil=True)
def _slope(constants: Constants, state: State) -> State:
    alpha, beta, gamma, delta, omega = constants
    x, y, z = state
    return y, -alpha * x - beta * x * x * x - delta * y + gamma * z, -omega * x - delta * z + gamma * x * y


@njit(cache=True, nogil=True)
def _move(state: State, h: float, slope: State) -> State:
    return state[0] + h * slope[0], state[1] + h * slope[1], state[2] + h * slope[2]


@njit(cache=True, nogil=True)
def _rk4(constants: Constants, state: State, h: float) -> State:
    k1 = _slope(constants, state)
    k2 = _slope(constants, _move(state, h / 2, k1))
    k3 = _slope(constants, _move(state, h / 2, k2))
    k4 = _slope(constants, _move(state, h, k3))
    return _move(state, h / 6, _move(_move(_move(k1, 2.0, k2), 2.0, k3), 1.0, k4))


@njit(cache=True, nogil=True)
def _integrate(constants: Constants, times: Array, starts: Array) -> Array:
    """RK4 on a fixed grid, interpolated linearly at `times`."""
    states = np.empty((len(times), len(starts), 3))
    for i, v in enumerate(starts):
        h, taken = _step_size(constants, v), 0
        before = after = (v, 0.2 * v, -v)
        for t, time in enumerate(times):
            while taken < time / h - 1e-9:
                before, after, taken = after, _rk4(constants, after, h), taken + 1
            for j in range(3):
                states[t, i, j] = after[j] + (taken - time / h) * (before[j] - after[j])
    return states
