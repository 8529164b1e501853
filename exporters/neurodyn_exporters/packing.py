"""Packing layers and their connections into a `Layout`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn_exporters.circuit import BIAS
from neurodyn_exporters.lanes import LANES
from neurodyn_exporters.layout import SIGNALS, Layout, Plan, aligned, padded, spread_over, table
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.windows import Windows, break_even_events, windows_of
from neurodyn_exporters.wiring import Wiring

_SOURCE_FIELDS = (
    "start width first_group end_group events lists history_mask constant_from tiled outputs signal"
)
_GROUP_FIELDS = (
    "source delay exponent bit dense in_positions channels stride starts weights runs run_length "
    "spikes_at_once busy_from spikes_busy_from first_block end_block"
)


class Connection(NamedTuple):
    """`delay_steps` is the whole delay.

    The last three apply to integers only. See `SynapseGroup` for `exponent` and `bit`. `narrow` says that
    what the source sends fits the type of the weights.
    """

    source: str
    target: str
    wiring: Wiring
    delay_steps: int
    binary: bool
    exponent: int = 0
    bit: int | None = None
    narrow: bool = True


class Readout(NamedTuple):
    """The output is float32(`signal` of `layer`) * `gain`."""

    layer: str
    signal: str
    gain: Array


def lay_out(
    inputs: int,
    layers: Mapping[str, Sequence[Array]],
    connections: Sequence[Connection],
    readout: Readout,
    dtype: type,
    tiled: bool,
) -> Layout:
    """Pack layers (name to per-neuron parameters, in update order) and connections, with weights as `dtype`.

    `tiled` says that the input's connections have no delay to spare.
    """
    sizes = {INPUT: inputs, BIAS: 1} | {name: len(parameters[0]) for name, parameters in layers.items()}
    incoming: dict[str, list[Connection]] = {name: [] for name in sizes}
    history = dict.fromkeys(sizes, 1)
    # The input goes first, so that floats are summed in one order with tiles and without.
    for connection in sorted(connections, key=lambda connection: connection.source != INPUT):
        incoming[connection.target].append(connection)
        history[connection.source] = max(history[connection.source], 1 << connection.delay_steps.bit_length())
    tiled &= all(c.wiring.is_dense and c.narrow and c.bit is None for c in connections if c.source == INPUT)
    packer = _Packer(
        {name: _order(size, incoming[name]) for name, size in sizes.items()}, readout, dtype, tiled
    )
    for name in sizes:
        packer.add_layer(name, incoming[name], history[name])
    return packer.finish(layers)


def _is_convolution(wiring: Wiring) -> bool:
    return wiring.out_positions > 1 and wiring.kernel.shape[2] > 1


def _order(size: int, incoming: list[Connection]) -> Array:
    """A layer's neurons as they are stored: (runs, channels)."""
    channels = next((c.wiring.kernel.shape[2] for c in incoming if _is_convolution(c.wiring)), 1)
    return np.arange(size).reshape(channels, -1).T


def _is_feedback(c: Connection) -> bool:
    one_to_one = c.wiring.kernel.shape[1:] == (1, 1) and np.array_equal(c.wiring.sources, c.wiring.targets)
    return c.binary and c.source == c.target and c.delay_steps == 1 and one_to_one


def _spikes_at_once(wiring: Wiring) -> int:
    """How many spikes can be summed in 16 bits, whichever they are. Links take all of them or none."""
    limit, kernel = (1 << 15) - 1, wiring.kernel
    if wiring.is_dense:
        return limit // max(1, int(kernel.max()), -int(kernel.min()))
    extremes = (
        side.sum(axis=1, keepdims=True, dtype=float) for side in (kernel.clip(min=0), kernel.clip(max=0))
    )
    reach = max(np.abs(wiring.with_kernel(each) @ np.ones(wiring.in_positions)).max() for each in extremes)
    return wiring.shape[1] if reach <= limit else 0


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
    def __init__(self, orders: dict[str, Array], readout: Readout, dtype: type, tiled: bool) -> None:
        self.numbers = {name: number for number, name in enumerate(orders)}
        self.orders, self.places = (
            orders,
            {name: np.argsort(order, axis=None) for name, order in orders.items()},
        )
        self.readout, self.tiled = readout, tiled
        self.sum_type = np.float32 if dtype is np.float32 else np.int32
        self.sources: list[tuple[int, ...]] = []
        self.groups: list[tuple[int, ...]] = []
        self.tiles: list[tuple[int, ...]] = []
        self.blocks: list[tuple[int, ...]] = []
        self.slots: dict[str, Array] = {}
        self.weights, self.word_weights = _Column(dtype), _Column(dtype)
        self.neuron_at, self.slot_of = _Column(np.int32), _Column(np.uint32)
        self.starts, self.targets, self.offsets = (_Column(np.uint32) for _ in range(3))
        self.corners, self.window_targets, self.terms = (_Column(np.uint32) for _ in range(3))
        self.built_in: dict[str, Array] = {}
        self.events = self.lists = 0

    def add_layer(self, name: str, incoming: list[Connection], history: int) -> None:
        size, first_group = self.orders[name].size, len(self.groups)
        start = self.neuron_at.add(self.orders[name], LANES)
        self.slot_of.add(self.places[name], LANES)
        constant_from = next((c.delay_steps for c in incoming if c.source == BIAS), 0)
        constant, feedback = self.built_in[name] = np.zeros((2, size), self.sum_type)
        for connection in incoming:
            if connection.source == BIAS and connection.delay_steps == constant_from:
                constant += self._of_one_spike(connection)
            elif _is_feedback(connection):
                feedback += self._of_one_spike(connection)
            else:
                self._add_group(connection, start)
        groups, lists = (first_group, len(self.groups)), (self.events, self.lists, history - 1)
        tiled, outputs = any(tile[0] == start for tile in self.tiles), size * (name == self.readout.layer)
        self.sources.append(
            (
                start,
                padded(size),
                *groups,
                *lists,
                constant_from,
                tiled,
                outputs,
                SIGNALS.index(self.readout.signal),
            )
        )
        self.slots[name] = start + self.places[name]
        self.events, self.lists = self.events + padded(size) * history, self.lists + history

    def _of_one_spike(self, connection: Connection) -> Array:
        """Each neuron's only weight, shifted as the kernel would shift it."""
        weights: Array = (connection.wiring @ np.ones(connection.wiring.shape[1])).astype(self.sum_type)
        exponent = connection.exponent
        return weights << exponent if exponent > 0 else weights >> -exponent if exponent else weights

    def _add_group(self, connection: Connection, start: int) -> None:
        """For a layer that begins at the slot `start`."""
        wiring, order = connection.wiring, self.orders[connection.target]
        if _is_convolution(wiring) and wiring.kernel.shape[2] != order.shape[1]:
            wiring = Wiring.from_sparse(wiring.to_sparse())
        kernel = wiring.kernel[:, :, order.ravel()] if wiring.out_positions == 1 else wiring.kernel
        taps, in_channels, out_channels = kernel.shape
        stride = 1 if out_channels == 1 and not wiring.is_dense else padded(out_channels)
        weights = np.zeros((taps, in_channels, stride), self.weights.dtype)
        weights[:, :, :out_channels] = kernel
        bit = -1 if connection.bit is None else connection.bit
        timing = self.numbers[connection.source], connection.delay_steps, connection.exponent, bit
        shape = wiring.is_dense, wiring.in_positions, in_channels, stride
        stored = (
            self._add_links(wiring, self.places[connection.target], stride),
            self.weights.add(weights, 2 * LANES),
        )
        # A vector that overlapped the last one stored would stall, so such runs are summed apart.
        runs = order.shape if _is_convolution(wiring) and stride != out_channels else (1, padded(order.size))
        windowed = _is_convolution(wiring) and connection.narrow
        windows = windows_of(wiring, weights, self.places[connection.source]) if windowed else []
        at_once = _spikes_at_once(wiring) if weights.dtype == np.int16 and connection.bit is None else 0
        self.groups.append(
            (*timing, *shape, *stored, *runs, at_once, *self._add_blocks(wiring, windows, stride))
        )
        if self.tiled and connection.source == INPUT:
            self._add_tile(weights[0], start, connection.exponent)

    def _add_links(self, wiring: Wiring, places: Array, stride: int) -> int:
        first = self.targets.add(wiring.targets * stride if stride > 1 else places[wiring.targets])
        self.offsets.add(wiring.taps * wiring.kernel.shape[1] * stride)
        return self.starts.add(first + np.searchsorted(wiring.sources, np.arange(wiring.in_positions + 1)))

    def _add_blocks(self, wiring: Wiring, windows: list[Windows], stride: int) -> tuple[int, ...]:
        """The numbers of events, and of spikes, from which to use the blocks, and their range."""
        first, never = len(self.blocks), wiring.shape[1] + 1
        busy_from, spikes_busy_from = (int(min(count, never)) for count in break_even_events(wiring, windows))
        for shape in windows if busy_from < never else ():
            self.corners.add(shape.corners + 1)
            self.window_targets.add(shape.positions * stride)
            block = self.terms.add(shape.terms), self.terms.size, self._add_words(shape.weights)
            self.blocks += [block] * len(shape.corners)
        return busy_from, spikes_busy_from, first, len(self.blocks)

    def _add_words(self, words: Array) -> int:
        return self.word_weights.add(words) // int(words.shape[-1])

    def _add_tile(self, weights: Array, start: int, exponent: int) -> None:
        per_word = 4 // weights.itemsize
        words = np.concatenate([weights, 0 * weights[: len(weights) % per_word]])
        words = words.reshape(-1, per_word, weights.shape[1] // LANES, LANES).transpose(2, 0, 3, 1)
        self.tiles.append((start, weights.shape[1], words.shape[1], exponent, self._add_words(words)))

    def _parameter_blocks(self, layers: Mapping[str, Sequence[Array]]) -> tuple[Array, Array]:
        rows = {name: np.transpose([*self.built_in[name], *own]) for name, own in layers.items()}
        fields = next(iter(rows.values())).shape[1]
        flat = spread_over(rows, self.slots, np.zeros((self.neuron_at.size, fields), self.sum_type))
        blocks = flat.reshape(-1, LANES, fields).swapaxes(1, 2).reshape(-1, fields * LANES)
        distinct, numbers = np.unique(blocks.view(f"V{blocks[0].nbytes}").ravel(), return_inverse=True)
        parameters = _Column(self.sum_type)
        parameters.add(distinct.view(self.sum_type))
        return parameters.array(), (numbers * fields * LANES).astype(np.uintp)

    def finish(self, layers: Mapping[str, Sequence[Array]]) -> Layout:
        parameters, parameters_at = self._parameter_blocks(layers)
        outputs = self.places[self.readout.layer]
        plan = Plan(
            sources=table(_SOURCE_FIELDS, self.sources),
            groups=table(_GROUP_FIELDS, self.groups),
            neuron_at=self.neuron_at.array(),
            slot_of=self.slot_of.array(),
            link_starts=self.starts.array(),
            link_targets=self.targets.array(),
            link_weights=self.offsets.array(),
            weights=self.weights.array(),
            parameters=parameters,
            parameters_at=parameters_at,
            outputs=outputs.astype(np.uintp),
            gains=np.broadcast_to(self.readout.gain, outputs.shape).astype(np.float32),
            tiles=table("start width words exponent weights", self.tiles),
            blocks=table("first_term end_term weights", self.blocks),
            corners=self.corners.array(),
            window_targets=self.window_targets.array(),
            terms=self.terms.array(),
            word_weights=self.word_weights.array().view(self.sum_type),
        )
        return Layout(plan, self.slots, self.neuron_at.size, self.events, padded(self.lists))
