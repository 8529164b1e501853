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


def table(fields: str, rows: Sequence[Sequence[Any]]) -> Array:
    """Rows of integers whose columns kernels read by name."""
    return np.array([tuple(row) for row in rows], dtype=[(name, np.int64) for name in fields.split()])


class Connection(NamedTuple):
    """`exponent` and `bit` apply to integers only: see `SynapseGroup`. `delay_steps` is the whole delay."""

    source: str
    target: str
    wiring: Wiring
    delay_steps: int
    exponent: int = 0
    bit: int | None = None


class Plan(NamedTuple):
    """What kernels read. The sources are the input, the bias line, and then the layers."""

    sources: Array
    groups: Array
    neuron_at: Array  # for each slot of the flat arrays, its neuron's index within the layer
    link_starts: Array
    link_targets: Array
    link_weights: Array
    weights: Array


class State(NamedTuple):
    """What kernels write, with one row for each sample in flight."""

    current: Array
    voltage: Array
    event_neurons: Array
    event_values: Array
    event_counts: Array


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
        flat = np.full(self.width, padding, dtype)
        for name, value in values.items():
            flat[self.slots[name]] = value
        return flat

    def state(self, rows: int, dtype: type) -> State:
        shapes = (self.width, dtype), (self.width, dtype), (self.events, np.int32), (self.events, dtype)
        return State(*(aligned((rows, size), kind) for size, kind in (*shapes, (self.lists, np.int32))))

    def scratch(self, dtype: type) -> Array:
        """Room for a layer's summed input and for one group's sum, with slack for a vector that overhangs."""
        return aligned((2, int(self.plan.sources["width"].max()) + LANES), dtype)


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _padded(size: int) -> int:
    return -(-size // LANES) * LANES


def lay_out(inputs: int, layers: dict[str, int], connections: Sequence[Connection], dtype: type) -> Layout:
    """Pack layers (name to size, in update order) and their connections, with weights as `dtype`."""
    sizes = {INPUT: inputs, BIAS: 1, **layers}
    numbers = {name: number for number, name in enumerate(sizes)}
    incoming: dict[str, list[Connection]] = {name: [] for name in sizes}
    history = dict.fromkeys(sizes, 1)
    for connection in connections:
        incoming[connection.target].append(connection)
        history[connection.source] = max(history[connection.source], 1 << connection.delay_steps.bit_length())
    packer, sources, slots, neuron_at = _Packer(), [], {}, []
    start = events = lists = 0
    for name, size in sizes.items():
        channels = next((c.wiring.kernel.shape[2] for c in incoming[name] if _is_convolution(c.wiring)), 1)
        order = np.arange(size).reshape(channels, -1).T.ravel()
        place, width, first_group = np.argsort(order), _padded(size), len(packer.groups)
        for connection in incoming[name]:
            packer.add(connection, numbers[connection.source], place, channels)
        sources.append(
            (start, size, width, first_group, len(packer.groups), events, lists, history[name] - 1)
        )
        slots[name] = start + place
        neuron_at.append(np.pad(order, (0, width - size)))
        start, events, lists = start + width, events + width * history[name], lists + history[name]
    plan = Plan(
        table("start size width first_group end_group events lists history_mask", sources),
        table("source delay exponent bit dense in_positions channels stride starts weights", packer.groups),
        np.concatenate(neuron_at).astype(np.int32),
        *(np.concatenate(part).astype(np.uint32) for part in (packer.starts, packer.targets, packer.offsets)),
        aligned((packer.weight_count,), dtype),
    )
    np.concatenate(packer.weights, out=plan.weights, casting="unsafe")
    return Layout(plan, slots, start, events, _padded(lists))


def _is_convolution(wiring: Wiring) -> bool:
    return wiring.out_positions > 1 and wiring.kernel.shape[2] > 1


class _Packer:
    def __init__(self) -> None:
        empty = np.zeros(0, np.int64)
        self.groups: list[tuple[int, ...]] = []
        self.starts, self.targets, self.offsets, self.weights = (
            [empty],
            [empty],
            [empty],
            [empty.astype(np.int16)],
        )
        self.start_count = self.link_count = self.weight_count = 0

    def add(self, connection: Connection, source: int, place: Array, channels: int) -> None:
        """Append a group, for a layer whose neuron k lies at `place[k]`, in runs of `channels`."""
        wiring = connection.wiring
        if _is_convolution(wiring) and wiring.kernel.shape[2] != channels:
            wiring = Wiring.from_sparse(wiring.to_sparse())
        kernel = wiring.kernel[:, :, np.argsort(place)] if wiring.out_positions == 1 else wiring.kernel
        _, in_channels, out_channels = kernel.shape
        stride = out_channels if out_channels == 1 and not wiring.is_dense else _padded(out_channels)
        bit = -1 if connection.bit is None else connection.bit
        timing = source, connection.delay_steps, connection.exponent, bit, wiring.is_dense
        self.groups.append(
            (*timing, wiring.in_positions, in_channels, stride, self.start_count, self.weight_count)
        )
        self.starts.append(
            self.link_count + np.searchsorted(wiring.sources, np.arange(wiring.in_positions + 1))
        )
        self.targets.append(place[wiring.targets] if wiring.out_positions > 1 else wiring.targets)
        self.offsets.append(wiring.taps * in_channels * stride)
        weights = np.pad(kernel, ((0, 0), (0, 0), (0, stride - out_channels))).ravel()
        self.weights.append(np.pad(weights, (0, -len(weights) % (2 * LANES))))
        self.start_count += len(self.starts[-1])
        self.link_count += len(wiring.taps)
        self.weight_count += len(self.weights[-1])
