"""The flat arrays that the float simulator's and the emulator's kernels work on.

Layers lie side by side, padded to whole vectors. A convolution's layer is stored channels last, so that one
event updates a contiguous run of neurons. Each source keeps its last few steps as lists of events.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurodyn_exporters.circuit import BIAS
from neurodyn_exporters.lanes import LANES
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring

INPUT_SOURCE, BIAS_SOURCE, FIRST_LAYER = 0, 1, 2
TILE_STEPS = 4
_SOURCE_FIELDS = "start size width first_group end_group events lists history_mask constant_from"
_GROUP_FIELDS = "source delay exponent bit dense in_positions channels stride starts weights"


def table(fields: str, rows: Sequence[Sequence[Any]]) -> Array:
    """Rows of integers whose columns kernels read by name."""
    return np.array([tuple(row) for row in rows], dtype=[(name, np.int64) for name in fields.split()])


class Connection(NamedTuple):
    """`delay_steps` is the whole delay. `exponent` and `bit` apply to integers only: see `SynapseGroup`."""

    source: str
    target: str
    wiring: Wiring
    delay_steps: int
    binary: bool
    exponent: int = 0
    bit: int | None = None


class Plan(NamedTuple):
    """What kernels read. The sources are the input, the bias line, and then the layers.

    Attributes:
        neuron_at: For each slot of the flat arrays, its neuron's index within the layer.
        constant: Per slot, the bias that starts at its layer's `constant_from`. It needs no events.
        feedback: Per slot, what the neuron's own spike adds a step later. Nor does that.
        tiles, tile_weights: The input's groups again, as words of one float or two int16 inputs, for input
            too dense for events. Empty unless those groups are all dense and undelayed.
    """

    sources: Array
    groups: Array
    neuron_at: Array
    link_starts: Array
    link_targets: Array
    link_weights: Array
    weights: Array
    constant: Array
    feedback: Array
    tiles: Array
    tile_weights: Array


class State(NamedTuple):
    """What kernels write, with one row for each sample in flight."""

    current: Array
    voltage: Array
    spikes: Array
    event_neurons: Array
    event_values: Array
    event_counts: Array


class Scratch(NamedTuple):
    """One thread's working space.

    Attributes:
        sums: A layer's summed input and one group's sum, with slack for a vector that overhangs.
        spare: One vector of floats, for the end of an input frame.
        frames, words: `TILE_STEPS` frames of input, as values and as the words of `Plan.tile_weights`.
        tile: What those frames add to each slot.
    """

    sums: Array
    spare: Array
    frames: Array
    words: Array
    tile: Array


@dataclass(frozen=True)
class Layout:
    """A plan, and where each layer's neurons lie in its flat arrays."""

    plan: Plan
    slots: dict[str, Array]
    width: int
    events: int
    lists: int

    def spread(self, values: dict[str, Any], dtype: type, padding: float = 0) -> Array:
        """Per-layer parameters as one flat array."""
        flat = aligned((self.width,), dtype)
        flat[:] = padding
        for name, value in values.items():
            flat[self.slots[name]] = value
        return flat

    def state(self, rows: int) -> State:
        dtype, events = self.plan.constant.dtype, (rows, self.events)
        lists = np.zeros(events, np.int32), np.zeros(events, dtype), np.zeros((rows, self.lists), np.int32)
        return State._make((*aligned((3, rows, self.width), dtype), *lists))

    def scratch(self) -> Scratch:
        plan, dtype = self.plan, self.plan.constant.dtype
        widths, steps = plan.sources["width"].tolist(), TILE_STEPS * bool(len(plan.tiles))
        frames, sums = (
            np.zeros((steps, widths[0]), plan.weights.dtype),
            aligned((2, max(widths) + LANES), dtype),
        )
        tile = aligned((steps, self.width), dtype)
        return Scratch(sums, np.zeros(LANES, np.float32), frames, frames.view(dtype), tile)


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def lay_out(
    inputs: int, layers: dict[str, int], connections: Sequence[Connection], dtype: type, tiled: bool
) -> Layout:
    """Pack layers (name to size, in update order) and their connections, with weights as `dtype`.

    `tiled` says that the input fits `dtype` and that its connections have no delay to spare.
    """
    sizes = {INPUT: inputs, BIAS: 1, **layers}
    incoming: dict[str, list[Connection]] = {name: [] for name in sizes}
    history = dict.fromkeys(sizes, 1)
    # The input goes first, so that floats are summed in one order with tiles and without.
    for connection in sorted(connections, key=lambda connection: connection.source != INPUT):
        incoming[connection.target].append(connection)
        history[connection.source] = max(history[connection.source], 1 << connection.delay_steps.bit_length())
    tiled &= all(c.wiring.is_dense and c.bit is None for c in connections if c.source == INPUT)
    packer = _Packer(sizes, dtype, tiled)
    for name, size in sizes.items():
        packer.add_layer(name, size, incoming[name], history[name])
    return packer.finish()


def _is_convolution(wiring: Wiring) -> bool:
    return wiring.out_positions > 1 and wiring.kernel.shape[2] > 1


def _is_feedback(c: Connection) -> bool:
    one_to_one = c.wiring.kernel.shape[1:] == (1, 1) and np.array_equal(c.wiring.sources, c.wiring.targets)
    return c.binary and c.source == c.target and c.delay_steps == 1 and one_to_one


class _Column:
    """An array that is built from pieces."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.size = dtype, 0
        self.pieces: list[Array] = [np.zeros(0, dtype)]

    def add(self, piece: Array, multiple: int = 1) -> int:
        """Append `piece`, flat and padded to a multiple, and return where it starts."""
        start = self.size
        self.pieces += [piece.ravel(), np.zeros(-piece.size % multiple, self.dtype)]
        self.size += piece.size + len(self.pieces[-1])
        return start

    def array(self) -> Array:
        return np.concatenate(self.pieces, out=aligned((self.size,), self.dtype), casting="unsafe")


class _Packer:
    def __init__(self, sizes: dict[str, int], dtype: type, tiled: bool) -> None:
        self.numbers, self.tiled = {name: number for number, name in enumerate(sizes)}, tiled
        self.sum_type = np.float32 if dtype is np.float32 else np.int32
        self.sources: list[tuple[int, ...]] = []
        self.groups: list[tuple[int, ...]] = []
        self.tiles: list[tuple[int, ...]] = []
        self.slots: dict[str, Array] = {}
        self.neuron_at, self.weights, self.tile_weights = _Column(np.int32), _Column(dtype), _Column(dtype)
        self.starts, self.targets, self.offsets = (_Column(np.uint32) for _ in range(3))
        self.constant, self.feedback = _Column(self.sum_type), _Column(self.sum_type)
        self.events = self.lists = 0

    def add_layer(self, name: str, size: int, incoming: list[Connection], history: int) -> None:
        channels = next((c.wiring.kernel.shape[2] for c in incoming if _is_convolution(c.wiring)), 1)
        order = np.arange(size).reshape(channels, -1).T.ravel()
        start, place, first_group = self.neuron_at.add(order, LANES), np.argsort(order), len(self.groups)
        constant_from = next((c.delay_steps for c in incoming if c.source == BIAS), 0)
        constant, feedback = np.zeros((2, size), self.sum_type)
        for connection in incoming:
            if connection.source == BIAS and connection.delay_steps == constant_from:
                constant += self._of_one_spike(connection)
            elif _is_feedback(connection):
                feedback += self._of_one_spike(connection)
            else:
                self._add_group(connection, start, order, place, channels)
        self.constant.add(constant[order], LANES)
        self.feedback.add(feedback[order], LANES)
        groups, lists = (first_group, len(self.groups)), (self.events, self.lists, history - 1)
        self.sources.append((start, size, padded(size), *groups, *lists, constant_from))
        self.slots[name] = start + place
        self.events, self.lists = self.events + padded(size) * history, self.lists + history

    def _of_one_spike(self, connection: Connection) -> Array:
        """Each neuron's only weight, shifted as the kernel would shift it."""
        weights: Array = (connection.wiring @ np.ones(connection.wiring.shape[1])).astype(self.sum_type)
        exponent = connection.exponent
        return weights << exponent if exponent > 0 else weights >> -exponent if exponent else weights

    def _add_group(
        self, connection: Connection, start: int, order: Array, place: Array, channels: int
    ) -> None:
        """For a layer at `start` whose neuron k lies at `place[k]`, in runs of `channels`."""
        wiring = connection.wiring
        if _is_convolution(wiring) and wiring.kernel.shape[2] != channels:
            wiring = Wiring.from_sparse(wiring.to_sparse())
        kernel = wiring.kernel[:, :, order] if wiring.out_positions == 1 else wiring.kernel
        taps, in_channels, out_channels = kernel.shape
        stride = 1 if out_channels == 1 and not wiring.is_dense else padded(out_channels)
        weights = np.zeros((taps, in_channels, stride), self.weights.dtype)
        weights[:, :, :out_channels] = kernel
        first_link = self.targets.add(place[wiring.targets] if wiring.out_positions > 1 else wiring.targets)
        self.offsets.add(wiring.taps * in_channels * stride)
        starts = self.starts.add(
            first_link + np.searchsorted(wiring.sources, np.arange(wiring.in_positions + 1))
        )
        bit = -1 if connection.bit is None else connection.bit
        timing = self.numbers[connection.source], connection.delay_steps, connection.exponent, bit
        shape = wiring.is_dense, wiring.in_positions, in_channels, stride
        self.groups.append((*timing, *shape, starts, self.weights.add(weights, 2 * LANES)))
        if self.tiled and connection.source == INPUT:
            self._add_tile(weights[0], start, connection.exponent)

    def _add_tile(self, weights: Array, start: int, exponent: int) -> None:
        per_word = 4 // weights.itemsize
        words = np.concatenate([weights, 0 * weights[: len(weights) % per_word]])
        words = words.reshape(-1, per_word, weights.shape[1]).swapaxes(1, 2)
        self.tiles.append(
            (start, weights.shape[1], len(words), exponent, self.tile_weights.add(words) // per_word)
        )

    def finish(self) -> Layout:
        plan = Plan(
            sources=table(_SOURCE_FIELDS, self.sources),
            groups=table(_GROUP_FIELDS, self.groups),
            neuron_at=self.neuron_at.array(),
            link_starts=self.starts.array(),
            link_targets=self.targets.array(),
            link_weights=self.offsets.array(),
            weights=self.weights.array(),
            constant=self.constant.array(),
            feedback=self.feedback.array(),
            tiles=table("start width words exponent weights", self.tiles),
            tile_weights=self.tile_weights.array().view(self.sum_type),
        )
        return Layout(plan, self.slots, self.neuron_at.size, self.events, padded(self.lists))
