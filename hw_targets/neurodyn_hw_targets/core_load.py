"""What a population asks of the cores that hold it, worked out from its wirings' shared blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import BIAS, SynapseGroup
from neurodyn_hw_targets.target import Target


@dataclass(frozen=True, eq=False)
class Stored:
    """A synapse group in the smaller of two formats.

    Dense rows keep their zeros and pay for one neuron index per row. Sparse rows pay for one per synapse.

    Attributes:
        slots: The group's wiring, with True for each weight that is stored.
    """

    group: SynapseGroup
    slots: Wiring
    slot_bits: int
    row_bits: int

    @classmethod
    def of(cls, group: SynapseGroup, target: Target) -> Self:
        delayed = group.delay_steps > 0 and group.source != BIAS
        weight_bits = target.weight_bits + delayed * target.max_delay_steps.bit_length()
        index_bits = (target.neurons_per_core - 1).bit_length()
        used = group.wiring.kernel != 0
        rows = used.any(axis=2, keepdims=True)
        if rows.sum() * (index_bits + used.shape[2] * weight_bits) < used.sum() * (index_bits + weight_bits):
            return cls(
                group, group.wiring.with_kernel(np.broadcast_to(rows, used.shape)), weight_bits, index_bits
            )
        return cls(group, group.wiring.with_kernel(used), weight_bits + index_bits, 0)

    @property
    def line(self) -> tuple[str, int | None]:
        """Groups that hear the same spikes share their axons. A bias line is told apart by its start."""
        return self.group.source, self.group.delay_steps if self.group.source == BIAS else self.group.bit

    @property
    def shared_bits(self) -> int:
        """The memory that every core needs if the population is cut by position only."""
        shared = len(self.slots.taps) > 2 * len(self.slots.kernel)
        return int(self._block_bits(self.slots.kernel).sum()) if shared else 0

    def fan_in(self) -> Array:
        """Stored synapses per neuron."""
        return self.slots.with_kernel(self.slots.kernel.sum(axis=1, keepdims=True)) @ np.ones(
            self.slots.in_positions
        )

    def bits(self, core_of: Array, cores: int) -> Array:
        """Synapse memory per core, given each neuron's core. A core holds each block that it uses once."""
        total = np.zeros(cores)
        for kernel, link_cores in self._slabs(core_of):
            core, tap = np.divmod(np.unique(link_cores * len(kernel) + self.slots.taps), len(kernel))
            total += np.bincount(core, self._block_bits(kernel)[tap], cores)
        return total

    def axons(self, core_of: Array, cores: int) -> Any:
        """A sparse (cores, source lines) matrix that is True where the core hears the line."""
        positions, rows, columns = self.slots.in_positions, [], []
        for kernel, link_cores in self._slabs(core_of):
            pairs, pair = np.unique(link_cores * positions + self.slots.sources, return_inverse=True)
            uses = sparse.csr_array(
                (np.ones(len(pair), bool), (pair, self.slots.taps)), (len(pairs), len(kernel))
            )
            heard, channel = np.nonzero(uses @ kernel.any(axis=2))
            rows.append(pairs[heard] // positions)
            columns.append(channel * positions + pairs[heard] % positions)
        where = np.concatenate(rows), np.concatenate(columns)
        return sparse.csr_array((np.ones(len(where[0]), bool), where), (cores, self.slots.shape[1]))

    def _block_bits(self, kernel: Array) -> Array:
        return np.asarray(
            kernel.sum(axis=(1, 2)) * self.slot_bits + kernel.any(axis=2).sum(axis=1) * self.row_bits
        )

    def _slabs(self, core_of: Array) -> Iterator[tuple[Array, Array]]:
        """For each set of output channels that lie on the same cores: its blocks, and each link's core."""
        by_channel = core_of.reshape(-1, self.slots.out_positions)
        # Sums of random 64-bit tags tell the rows apart without sorting them.
        tags = np.random.default_rng(0).integers(1, 1 << 64, by_channel.shape[1], dtype=np.uint64)
        keys = by_channel.astype(np.uint64) @ tags
        order = np.argsort(keys, kind="stable")
        for channels in np.split(order, np.unique(keys[order], return_index=True)[1][1:]):
            yield self.slots.kernel[:, :, channels], by_channel[channels[0], self.slots.targets]


@dataclass(frozen=True, eq=False)
class Grid:
    """A population of (channels, positions), cut along both. Each cell is one core.

    Attributes:
        cuts: Per axis, the sorted bounds of its parts, from 0 to its length.
    """

    cuts: tuple[Array, Array]

    @classmethod
    def even(cls, lengths: tuple[int, int], parts: tuple[int, int]) -> Self:
        return cls((_even_cuts(lengths[0], parts[0]), _even_cuts(lengths[1], parts[1])))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cuts[0]) - 1, len(self.cuts[1]) - 1

    @property
    def cores(self) -> int:
        return math.prod(self.shape)

    def core_of(self) -> Array:
        """Each neuron's core."""
        channel, position = (np.repeat(np.arange(len(cuts) - 1), np.diff(cuts)) for cuts in self.cuts)
        return np.asarray(channel[:, None] * self.shape[1] + position).ravel()

    def refined(self, load: Array, axis: int, *, evenly: bool) -> Self | None:
        """Cut `axis` more finely to relieve the cores whose `load` is above 1. None if it cannot be cut."""
        cuts, loads = self.cuts[axis], load.reshape(self.shape).max(axis=1 - axis)
        crowded = (loads > 1) & (np.diff(cuts) > 1)
        if not crowded.any():
            return None
        if evenly and 2 * crowded.sum() >= len(loads):
            finer = _even_cuts(cuts[-1], math.ceil(len(loads) * np.median(loads[crowded])))
        else:
            parts = [
                cuts[i] + _even_cuts(cuts[i + 1] - cuts[i], math.ceil(loads[i]))
                for i in np.flatnonzero(crowded)
            ]
            finer = np.unique(np.concatenate([cuts, *parts]))
        return type(self)((self.cuts[0], finer) if axis else (finer, self.cuts[1]))


def _even_cuts(length: int, parts: int) -> Array:
    parts = min(parts, length)
    return np.arange(parts + 1) * length // parts
