"""A table of trajectories, which stands in for the integrator wherever it agrees with it.

A trajectory depends on one scalar v, so most can be interpolated. Each interval of the table is checked
against the integrator at its midpoint. Values outside the table, or in an interval that fails, as those of a
chaotic flow do, are integrated.
"""

import math
from functools import lru_cache

import numpy as np

from neurodyn.encoders.integrator import Problem
from neurodyn_exporters.lanes import kernel
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import require_finite

TABLE_LIMIT = 2.0
TABLE_TOLERANCE = 1e-6  # of the trajectory's peak
TABLE_MAX_STEPS = 100_000  # a knot that needs more is left out, since no input may ever come near it
TABLE_MAX_STATES = 1_024_000  # keeps a table under 25 MB


class Trajectories:
    """Turns features into the (times, features, coordinates) float32 states that they start."""

    def __init__(self, problem: Problem, intervals: int) -> None:
        self._problem, self._times, self._coordinates = problem, len(problem.times), len(problem.direction)
        untabled: tuple[Array, Array] = np.zeros((0, 0, 0)), np.zeros(2, np.bool_)
        fits = self._times * intervals <= TABLE_MAX_STATES
        self._table, self._trusted = _table(problem, intervals) if fits else untabled

    def __call__(self, rows: Array, scale: float) -> Array:
        """Each feature's v is itself over `scale`, or if that is 0, over the largest magnitude in its row."""
        states = np.empty((self._times, rows.size, self._coordinates), np.float32)
        starts = np.empty(rows.size)
        if _look_up(self._table, self._trusted, rows, scale, starts, states):
            missed = np.flatnonzero(np.isnan(states[0, :, 0]))
            require_finite(starts[missed])
            distinct, inverse = np.unique(starts[missed], return_inverse=True)
            states[:, missed] = self._problem.solve(self._problem.starts(distinct)).astype(np.float32)[
                :, inverse
            ]
        return states


@lru_cache(maxsize=32)
def _table(problem: Problem, intervals: int) -> tuple[Array, Array]:
    """The states at each knot, (times, knots, coordinates), and whether each interval can be trusted."""
    spacing = 2 * TABLE_LIMIT / intervals
    knots = np.arange(-1, intervals + 2) * spacing - TABLE_LIMIT
    midpoints = knots[1:-2] + spacing / 2
    both = problem.attempt(problem.starts(np.concatenate([knots, midpoints])), TABLE_MAX_STEPS)
    table, exact = both[:, : len(knots)].copy(), both[:, len(knots) :]
    estimate = np.empty(exact.shape, np.float32)
    _interpolate(table, np.ones(intervals, np.bool_), midpoints, estimate)
    error = np.abs(estimate - exact).max(axis=(0, 2))
    return table, error < TABLE_TOLERANCE * np.abs(exact).max(axis=(0, 2))


@kernel
def _look_up(table: Array, trusted: Array, rows: Array, scale: float, starts: Array, states: Array) -> int:
    for i, row in enumerate(rows):
        peak = scale
        for j in range(0 if scale else len(row)):
            peak = max(peak, abs(row[j]))
        for j in range(len(row)):
            starts[i * len(row) + j] = row[j] / (peak or 1.0)
    return int(_interpolate(table, trusted, starts, states))


@kernel
def _interpolate(table: Array, trusted: Array, starts: Array, states: Array) -> int:
    """Fill `states` from the cubic through the four nearest knots. Count the starts left out, as NaN."""
    missed, spacing = len(starts), 2 * TABLE_LIMIT / len(trusted)
    for i, v in enumerate(starts):
        position, states[0, i, 0] = v / spacing, math.nan
        if not abs(v) < TABLE_LIMIT:
            continue
        k, f = math.floor(position) + len(trusted) // 2, position - math.floor(position)
        if not trusted[k]:
            continue
        missed -= 1
        a, b = -f * (f - 1) * (f - 2) / 6, (f + 1) * (f - 1) * (f - 2) / 2
        c, d = -(f + 1) * f * (f - 2) / 2, (f + 1) * f * (f - 1) / 6
        for t in range(len(table)):
            for j in range(table.shape[2]):
                near = b * table[t, k + 1, j] + c * table[t, k + 2, j]
                states[t, i, j] = near + a * table[t, k, j] + d * table[t, k + 3, j]
    return missed
