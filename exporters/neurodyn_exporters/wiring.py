"""Linear maps between layers, with a convolution's shared weights kept shared."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array, Shape

MAX_ENTRIES = 1 << 28


@dataclass(frozen=True, eq=False)
class Wiring:
    """A matrix as small blocks of weights and a list of the places where each is used.

    Both sides are (channels, positions) in C order. Link k joins input position `sources[k]` to output
    position `targets[k]` through the (in channels, out channels) block `kernel[taps[k]]`. A dense layer
    has one position, a convolution one block per tap, and an unstructured sparse matrix one channel.
    Links are sorted by source, and no two join the same positions.
    """

    kernel: Array
    sources: Array
    targets: Array
    taps: Array
    in_positions: int
    out_positions: int

    @property
    def shape(self) -> tuple[int, int]:
        """(outputs, inputs)."""
        return self.kernel.shape[2] * self.out_positions, self.kernel.shape[1] * self.in_positions

    @property
    def is_dense(self) -> bool:
        return self.in_positions == self.out_positions == len(self.taps) == len(self.kernel) == 1

    @property
    def synapses(self) -> int:
        """The matrix's non-zero entries."""
        return int(np.count_nonzero(self.kernel, axis=(1, 2))[self.taps].sum())

    @classmethod
    def dense(cls, matrix: Array) -> Self:
        """From an (outputs, inputs) array."""
        zero = np.zeros(1, np.int64)
        return cls(np.ascontiguousarray(matrix.T[None]), zero, zero, zero, 1, 1)

    @classmethod
    def diagonal(cls, values: Array) -> Self:
        each = np.arange(len(values))
        return cls(values.reshape(-1, 1, 1), each, each, each, len(values), len(values))

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """From a SciPy matrix; stored densely where that is faster to run."""
        if 8 * matrix.nnz > math.prod(matrix.shape) > max(matrix.shape) * 8 or math.prod(matrix.shape) == 1:
            return cls.dense(matrix.toarray())
        entries = sparse.csc_array(matrix).tocoo()
        kernel, taps = entries.data.reshape(-1, 1, 1), np.arange(entries.nnz)
        return cls(
            kernel, entries.col.astype(np.int64), entries.row.astype(np.int64), taps, *matrix.shape[::-1]
        )

    @classmethod
    def sliding(
        cls, kernel: Array, sides: Shape, out_sides: Shape, stride: Shape, before: Shape, dilation: Shape
    ) -> Self:
        """A convolution whose `kernel` is (*window, in channels, out channels), padded `before` each side."""
        window = kernel.shape[:-2]
        require_affordable(math.prod(window) * math.prod(out_sides))
        offsets = np.indices(window).reshape(len(window), -1, 1) * np.reshape(dilation, (-1, 1, 1))
        corners = np.indices(out_sides).reshape(len(window), 1, -1) * np.reshape(stride, (-1, 1, 1))
        places = corners + offsets - np.reshape(before, (-1, 1, 1))
        taps, targets = np.nonzero(((places >= 0) & (places < np.reshape(sides, (-1, 1, 1)))).all(axis=0))
        sources = np.ravel_multi_index(tuple(places[:, taps, targets]), sides)
        order = np.argsort(sources, kind="stable")
        blocks = kernel.reshape(-1, *kernel.shape[-2:])
        return cls(
            blocks, sources[order], targets[order], taps[order], math.prod(sides), math.prod(out_sides)
        )

    def with_kernel(self, kernel: Array) -> Self:
        return replace(self, kernel=kernel)

    def to_sparse(self) -> Any:
        """The (outputs, inputs) matrix as a SciPy CSR array."""
        require_affordable(self.synapses)
        tap, inputs, outputs = np.nonzero(self.kernel)
        link, entry = _join(self.taps, tap)
        rows = outputs[entry] * self.out_positions + self.targets[link]
        columns = inputs[entry] * self.in_positions + self.sources[link]
        return sparse.csr_array((self.kernel[tap, inputs, outputs][entry], (rows, columns)), shape=self.shape)

    def transposed(self) -> Self:
        order = np.argsort(self.targets, kind="stable")
        links = self.targets[order], self.sources[order], self.taps[order]
        return type(self)(self.kernel.transpose(0, 2, 1), *links, self.out_positions, self.in_positions)

    def __matmul__(self, x: Array) -> Array:
        """Apply the map to a flat vector, in float64."""
        by_position = x.reshape(-1, self.in_positions).T.astype(np.float64)
        if self.kernel.shape[1:] == (1, 1):
            terms = self.kernel[self.taps, 0, 0] * by_position[self.sources, 0]
            return np.bincount(self.targets, terms, minlength=self.out_positions)
        result = np.zeros((self.out_positions, self.kernel.shape[2]))
        order = np.argsort(self.taps, kind="stable")
        by_tap = np.split(order, np.searchsorted(self.taps[order], np.arange(1, len(self.kernel))))
        for block, links in zip(self.kernel, by_tap, strict=True):
            np.add.at(result, self.targets[links], by_position[self.sources[links]] @ block)
        return result.T.ravel()

    def scaled(self, *, outputs: Array | None = None, inputs: Array | None = None) -> Self:
        """diag(outputs) @ self @ diag(inputs). Weights stay shared if factors vary by channel only."""
        rows = np.ones(self.shape[0]) if outputs is None else outputs
        columns = np.ones(self.shape[1]) if inputs is None else inputs
        by_row, by_column = rows.reshape(-1, self.out_positions), columns.reshape(-1, self.in_positions)
        if (by_row == by_row[:, :1]).all() and (by_column == by_column[:, :1]).all():
            return self.with_kernel(self.kernel * by_column[:, :1] * by_row[:, 0])
        require_affordable(len(self.taps) * math.prod(self.kernel.shape[1:]))
        kernel = self.kernel[self.taps] * by_column.T[self.sources, :, None] * by_row.T[self.targets, None, :]
        return replace(self, kernel=kernel, taps=np.arange(len(self.taps)))

    def then(self, after: Self) -> Self:
        """The map that applies this one and then `after`."""
        if self.out_positions != after.in_positions or self.kernel.shape[2] == 1:
            return self.from_sparse(after.to_sparse() @ self.to_sparse())
        first, second = _join(self.targets, after.sources)
        pairs, taps = np.unique(
            self.taps[first] * len(after.kernel) + after.taps[second], return_inverse=True
        )
        require_affordable(len(pairs) * self.kernel.shape[1] * after.kernel.shape[2])
        kernel = self.kernel[pairs // len(after.kernel)] @ after.kernel[pairs % len(after.kernel)]
        links = self.sources[first], after.targets[second], taps
        return type(self)(kernel, *links, self.in_positions, after.out_positions)._merged()

    def plus(self, other: Self) -> Self:
        if (self.in_positions, self.out_positions) != (other.in_positions, other.out_positions):
            return self.from_sparse(self.to_sparse() + other.to_sparse())
        return replace(
            self,
            kernel=np.concatenate([self.kernel, other.kernel]),
            sources=np.concatenate([self.sources, other.sources]),
            targets=np.concatenate([self.targets, other.targets]),
            taps=np.concatenate([self.taps, other.taps + len(self.kernel)]),
        )._merged()

    def _merged(self) -> Self:
        """Sum the links that join the same positions. Equal sums share one block."""
        places, place = np.unique(self.sources * self.out_positions + self.targets, return_inverse=True)
        uses = sparse.csr_array((np.ones(len(place)), (place, self.taps)), (len(places), len(self.kernel)))
        # Sums of random 64-bit tags tell apart the sets of blocks that meet at a place.
        tags = np.random.default_rng(0).integers(0, 1 << 64, len(self.kernel), dtype=np.uint64)
        _, distinct, taps = np.unique(uses.astype(np.uint64) @ tags, return_index=True, return_inverse=True)
        blocks = self.kernel.reshape(len(self.kernel), math.prod(self.kernel.shape[1:]))
        kernel = (uses[distinct] @ blocks).reshape(-1, *self.kernel.shape[1:])
        sources, targets = np.divmod(places, self.out_positions)
        return replace(self, kernel=kernel, sources=sources, targets=targets, taps=taps)


def require_affordable(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise InputError(
            f"a connection needs {entries:,} separate weights or links; the limit is {MAX_ENTRIES:,}"
        )


def _join(keys: Array, sorted_keys: Array) -> tuple[Array, Array]:
    """All index pairs (i, j) with keys[i] == sorted_keys[j]."""
    first = np.searchsorted(sorted_keys, keys)
    counts = np.searchsorted(sorted_keys, keys, side="right") - first
    require_affordable(int(counts.sum()))
    left = np.repeat(np.arange(len(keys)), counts)
    return left, np.arange(len(left)) + (first - (np.cumsum(counts) - counts))[left]
