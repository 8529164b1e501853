"""A table of trajectories, which stands in for the integrator wherever it agrees with it.

A trajectory depends on one scalar v, so most can be interpolated. Each interval of the table is checked
against the integrator at its midpoint. Values outside the table, or in an interval that fails, as those of a
chaotic flow do, are integrated.
"""

import math
from functools import lru_cache

import numpy as np
from numba import njit

from neurodyn.encoders.integrator import Problem
from neurodyn_exporters.ops import Array

TABLE_LIMIT = 2.0
TABLE_INTERVALS = 1024
TABLE_TOLERANCE = 1e-6  # of the trajectory's peak
TABLE_MAX_STEPS = 100_000  # a knot that needs more is left out, since no input may ever come near it
TABLE_MAX_TIMES = 1000  # keeps a table under 25 MB
SPACING = 2 * TABLE_LIMIT / TABLE_INTERVALS


def trajectories(problem: Problem, values: Array) -> Array:
    """(n,) values of v to (times, n, coordinates) float32 states."""
    states = np.empty((len(problem.times), len(values), len(problem.direction)), np.float32)
    missed = np.ones(len(values), np.bool_)
    if len(problem.times) <= TABLE_MAX_TIMES:
        missed = _interpolate(*_table(problem), values, states)
    if missed.any():
        distinct, inverse = np.unique(values[missed], return_inverse=True)
        states[:, missed] = problem.solve(problem.starts(distinct)).astype(np.float32)[:, inverse]
    return states


@lru_cache(maxsize=32)
def _table(problem: Problem) -> tuple[Array, Array]:
    """The states at each knot, (times, knots, coordinates), and whether each interval can be trusted."""
    knots = np.arange(-1, TABLE_INTERVALS + 2) * SPACING - TABLE_LIMIT
    midpoints = knots[1:-2] + SPACING / 2
    both = problem.attempt(problem.starts(np.concatenate([knots, midpoints])), TABLE_MAX_STEPS)
    table, exact = both[:, : len(knots)].copy(), both[:, len(knots) :]
    estimate = np.empty(exact.shape, np.float32)
    _interpolate(table, np.ones(TABLE_INTERVALS, np.bool_), midpoints, estimate)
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
            for j in range(table.shape[2]):
                near = b * table[t, k + 1, j] + c * table[t, k + 2, j]
                states[t, i, j] = near + a * table[t, k, j] + d * table[t, k + 3, j]
    return missed
