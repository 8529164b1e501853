"""Rounding one connection's weights to mantissas and a shared exponent.

Weights here are in accumulator units: what one unit from the source adds to a_in.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.target import MANTISSA_BITS, Target

OUTLIER_RATIO = 5.0  # the largest weight over the root mean square
_MAX_COMPENSATED_INPUTS = 2048
_SEARCHED_WEIGHTS = 2048
_DAMPING = 0.01
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Grid:
    """The mantissas that a group can hold: multiples of `granule` from `low` to `high`."""

    granule: int
    low: int
    high: int
    min_exponent: int
    max_exponent: int

    @classmethod
    def for_weights(cls, weights: Array, target: Target, min_exponent: int, max_exponent: int) -> Self:
        """Mixed signs cost a bit. The range is symmetric, since Lava clips -256 if no weight is positive."""
        negative, positive = bool((weights < 0).any()), bool((weights > 0).any())
        granule = 1 << (MANTISSA_BITS - target.weight_bits + (negative and positive))
        top = (1 << MANTISSA_BITS) - granule
        return cls(granule, -top * negative, top * positive, min_exponent, max_exponent)

    @property
    def top(self) -> int:
        return max(self.high, -self.low, 1)

    def exponent_for(self, peak: Array | float) -> Array:
        """The lowest exponent at which `peak` is within rounding of the largest mantissa."""
        exact = np.log2(np.maximum(peak, 1e-300) / (self.top + self.granule / 2))
        return np.asarray(np.clip(np.ceil(exact), self.min_exponent, self.max_exponent))

    def nearest(self, weights: Array, exponent: Array | int) -> Array:
        mantissas = np.rint(weights / (self.granule * 2.0**exponent)) * self.granule
        return np.asarray(np.clip(mantissas, self.low, self.high))


class Part(NamedTuple):
    """One synapse group's share of a kernel."""

    mantissas: Array
    exponent: int

    @property
    def weights(self) -> Array:
        return self.mantissas * 2.0**self.exponent


class Rounding(NamedTuple):
    """The groups that stand for a kernel, and the root mean squared membrane error that they cause."""

    parts: list[Part]
    noise: float


@dataclass(frozen=True, eq=False)
class Connection:
    """A connection, and how an error in its weights shows in the membrane.

    Attributes:
        filtered: The source's calibration signal after the layer's leaks, as (frames, inputs).
    """

    wiring: Wiring
    filtered: Array
    grid: Grid

    @cached_property
    def has_outliers(self) -> bool:
        weights = self.wiring.kernel[self.wiring.kernel != 0]
        return bool(np.abs(weights).max() > OUTLIER_RATIO * math.sqrt(np.mean(np.square(weights))))

    @cached_property
    def power(self) -> Array:
        """What each weight's squared error adds to the mean squared membrane error: (taps, inputs, 1)."""
        wiring = self.wiring
        by_channel = np.mean(np.square(self.filtered), axis=0).reshape(-1, wiring.in_positions).mean(axis=1)
        by_channel += 0.02 * (by_channel.mean() or 1.0)  # an input that calibration never saw still matters
        uses = np.bincount(wiring.taps, minlength=len(wiring.kernel)) / wiring.shape[0]
        return np.asarray(uses[:, None, None] * by_channel[:, None], np.float64)

    @cached_property
    def moments(self) -> Array | None:
        """The inputs' damped second moments, for a dense connection that is small enough."""
        if not self.wiring.is_dense or not 1 < self.wiring.shape[1] <= _MAX_COMPENSATED_INPUTS:
            return None
        moments = self.filtered.T.astype(np.float64) @ self.filtered / len(self.filtered)
        # Few frames for many inputs would let the compensation fit noise.
        damping = _DAMPING + len(moments) / len(self.filtered)
        return moments + np.diag(damping * self.power.ravel() * self.wiring.shape[0])

    def squared_errors(self, factors: Array) -> Array:
        """The mean squared membrane error of rounding the weights times each factor, in their own units."""
        weights, power = self._searched
        scaled = factors[:, None] * weights
        fitting = self.grid.exponent_for(factors[:, None] * np.abs(weights).max())
        errors = [
            np.square(self.grid.nearest(scaled, exponent) * 2.0**exponent - scaled) @ power
            for exponent in np.maximum(fitting - np.arange(3)[:, None, None], self.grid.min_exponent)
        ]
        return np.asarray(np.min(errors, axis=0) / factors**2)

    def are_whole(self, factors: Array) -> Array:
        """For each factor, whether it makes the weights whole accumulator units, which no shift floors."""
        scaled = factors[:, None] * self._searched[0]
        return np.asarray((np.abs(scaled - np.rint(scaled)) < 1e-3).all(axis=1))

    @cached_property
    def _searched(self) -> tuple[Array, Array]:
        return _subsample(self.wiring.kernel, self.power)

    def rounded(self, kernel: Array, grid: Grid, exponent: int) -> Rounding:
        """Round to nearest, or pass each input's error on to correlated inputs, as GPTQ does."""
        if self.moments is None:
            part = Part(grid.nearest(kernel, exponent), exponent)
            return Rounding([part], math.sqrt(np.sum(np.square(part.weights - kernel) * self.power)))
        order, spread = self._elimination
        mantissas, errors = _compensated(kernel[0, order], spread, grid, exponent)
        # The weights' error is spread @ errors, and spread.T @ moments @ spread is the identity.
        noise = math.sqrt(np.vdot(errors, errors) / self.wiring.shape[0])
        return Rounding([Part(mantissas[None, np.argsort(order)], exponent)], noise)

    @cached_property
    def _elimination(self) -> tuple[Array, Array]:
        assert self.moments is not None
        order = np.argsort(-np.diag(self.moments), kind="stable")
        return order, np.linalg.cholesky(np.linalg.inv(self.moments[np.ix_(order, order)]))


def _compensated(weights: Array, spread: Array, grid: Grid, exponent: int) -> tuple[Array, Array]:
    """Round row by row, less what `spread` passes on of earlier errors. Returns mantissas and errors."""
    mantissas, errors = np.empty_like(weights), np.empty_like(weights)
    for first in range(0, len(weights), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        for row, owed in enumerate(weights[rows] - spread[rows, :first] @ errors[:first], first):
            wanted = owed - spread[row, first:row] @ errors[first:row]
            mantissas[row] = grid.nearest(wanted, exponent) * (weights[row] != 0)  # pruned ones stay pruned
            errors[row] = (wanted - mantissas[row] * 2.0**exponent) / spread[row, row]
    return mantissas, errors


def _subsample(kernel: Array, power: Array) -> tuple[Array, Array]:
    """The largest weights, and an even sample of the others that stands for them all."""
    weights, power = kernel.ravel(), np.broadcast_to(power, kernel.shape).ravel()
    if len(weights) <= _SEARCHED_WEIGHTS:
        return weights, power
    exact = _SEARCHED_WEIGHTS // 8
    order = np.argpartition(-np.abs(weights), exact)
    others = order[np.linspace(exact, len(order) - 1, _SEARCHED_WEIGHTS - exact).astype(int)]
    share = (len(weights) - exact) / len(others)
    return weights[np.r_[order[:exact], others]], np.r_[power[order[:exact]], power[others] * share]


def single_group(connection: Connection, kernel: Array) -> Rounding:
    """The best of the exponent that holds every weight and two that clip the largest."""
    grid = connection.grid
    fitting = int(grid.exponent_for(np.abs(kernel).max()))
    exponents = range(fitting, max(fitting - 3, grid.min_exponent - 1), -1)
    best = min(
        exponents,
        key=lambda e: np.sum(np.square(grid.nearest(kernel, e) * 2.0**e - kernel) * connection.power),
    )
    return connection.rounded(kernel, grid, best)


def two_groups(
    connection: Connection, kernel: Array, target: Target, tolerance: float, share: float
) -> Rounding:
    """Move the largest weights to a coarse group, so that a fine one can hold the rest and their remainders.

    The fine exponent falls until the membrane error is within `tolerance`, or until the coarse group would
    need more than `share` of the synapses. The noise is infinite if no split is possible.
    """
    grid, split = connection.grid, Rounding([], math.inf)
    coarse_exponent = int(grid.exponent_for(np.abs(kernel).max()))
    fine_grid = Grid.for_weights(np.array([-1, 1]), target, grid.min_exponent, grid.max_exponent)
    for exponent in range(
        coarse_exponent - 1, max(coarse_exponent - target.weight_bits, grid.min_exponent - 1), -1
    ):
        outlying = np.abs(kernel) > fine_grid.top * 2.0**exponent
        if np.count_nonzero(outlying) > share * np.count_nonzero(kernel):
            break
        coarse = Part(grid.nearest(kernel, coarse_exponent) * outlying, coarse_exponent)
        fine, noise = connection.rounded(kernel - coarse.weights, fine_grid, exponent)
        split = Rounding([coarse, *fine], noise)
        if noise <= tolerance:
            break
    return split


def whole_groups(kernel: Array, target: Target, tolerance: float) -> list[Part]:
    """Up to three groups whose sum is within `tolerance` of one constant per neuron: a bias or a reset.

    Each part is a whole number of accumulator units, so that the group's shift floors nothing away.
    """
    parts: list[Part] = []
    while len(parts) < 3 and np.abs(kernel).max() > (max(0.5, tolerance) if parts else 0.5):
        grid = Grid.for_weights(kernel, target, target.min_weight_exponent, target.max_weight_exponent)
        exponent = max(int(grid.exponent_for(np.abs(kernel).max())), 1 - grid.granule.bit_length())
        parts.append(Part(grid.nearest(kernel, exponent), exponent))
        kernel = kernel - parts[-1].weights
    return parts
