"""The flat arrays that the float simulator's and the emulator's kernels work on.

Layers lie side by side, padded to whole vectors. A convolution's layer is stored channels last, so that one
event updates a contiguous run of neurons. Each source keeps its last few steps as lists of events.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurodyn_exporters.lanes import LANES
from neurodyn_exporters.ops import Array

INPUT_SOURCE, BIAS_SOURCE, FIRST_LAYER = 0, 1, 2
TILE_STEPS = 4
QUIET_VECTORS = 4  # so many without a spike are passed over together
SIGNALS = ("spikes", "current", "voltage")
REGISTERS, CURRENT, VOLTAGE = 2, 0, LANES  # how many a vector has, and where each lies among them
CONSTANT, FEEDBACK, OWN_PARAMETERS = 0, LANES, 2 * LANES  # and among its parameters


def table(fields: str, rows: Sequence[Sequence[Any]]) -> Array:
    """Rows of integers whose columns kernels read by name."""
    return np.array([tuple(row) for row in rows], dtype=[(name, np.int64) for name in fields.split()])


class Plan(NamedTuple):
    """What kernels read. The sources are the input, the bias line, and then the layers.

    Attributes:
        neuron_at, slot_of: From a slot of the flat arrays to its neuron's index within the layer, and back.
        parameters: Blocks of vectors, each stored once, so that a large layer's stay in the cache. `CONSTANT`
            is the bias that starts at the layer's `constant_from`, and `FEEDBACK` what a neuron's own spike
            adds a step later; neither needs events. The simulator's own follow.
        parameters_at: For each vector of slots, where its block begins.
        outputs, gains: For each output, its slot within its layer, and its factor.
        tiles: The input's groups again, for input too dense for events. Empty unless those groups are all
            dense and undelayed.
        blocks, corners, window_targets, terms: The convolutions again, as blocks of `Windows`.
        word_weights: For tiles and blocks, which take their input as words of one float or two int16.
    """

    sources: Array
    groups: Array
    neuron_at: Array
    slot_of: Array
    link_starts: Array
    link_targets: Array
    link_weights: Array
    weights: Array
    parameters: Array
    parameters_at: Array
    outputs: Array
    gains: Array
    tiles: Array
    blocks: Array
    corners: Array
    window_targets: Array
    terms: Array
    word_weights: Array


class State(NamedTuple):
    """What kernels write, with one row for each sample in flight.

    Attributes:
        registers: For each vector of slots, its `CURRENT` and `VOLTAGE`.
        fired: For each vector of slots, the `bits` of its last spikes.
        event_values: These start as ones, so a layer that sends spikes need not write them.
    """

    registers: Array
    fired: Array
    event_neurons: Array
    event_values: Array
    event_counts: Array


class Scratch(NamedTuple):
    """One thread's working space.

    Attributes:
        sums: A layer's summed input, with slack for a vector that overhangs.
        partial: One group's sum, with each run of channels padded to whole vectors.
        shorts: The same, for spikes that are summed in 16 bits.
        spare: One vector of floats, for the end of an input frame.
        frames: `TILE_STEPS` frames of input.
        tile: What those frames add to each slot.
        sent: What a convolution's source sent, as words. Word k + 1 begins with the value of slot k.
        shown: A layer's signal, on its way to the output.
    """

    sums: Array
    partial: Array
    shorts: Array
    spare: Array
    frames: Array
    tile: Array
    sent: Array
    shown: Array


@dataclass(frozen=True)
class Layout:
    """A plan, and where each layer's neurons lie in its flat arrays."""

    plan: Plan
    slots: dict[str, Array]
    width: int
    events: int
    lists: int

    def spread(self, values: dict[str, Any], dtype: type) -> Array:
        """Per-layer values as one flat array."""
        return spread_over(values, self.slots, aligned((self.width,), dtype))

    def state(self, rows: int) -> State:
        dtype, events = self.plan.parameters.dtype, (rows, self.events)
        lists = np.zeros(events, np.int32), np.ones(events, dtype), np.zeros((rows, self.lists), np.int32)
        fired = np.zeros((rows, padded(self.width // LANES + QUIET_VECTORS)), np.uint16)
        return State(aligned((rows, REGISTERS * self.width), dtype), fired, *lists)

    def scratch(self) -> Scratch:
        plan, dtype = self.plan, self.plan.parameters.dtype
        widths, steps = plan.sources["width"].tolist(), TILE_STEPS * bool(len(plan.tiles))
        sums = aligned((max(widths) + LANES,), dtype)
        longest = int((plan.groups["runs"] * plan.groups["stride"]).max(initial=len(sums)))
        partial, shorts = aligned((longest,), dtype), aligned((longest,), np.int16)
        frames = aligned((steps, widths[0]), plan.weights.dtype)
        tile = aligned((steps, self.width), dtype)
        sent = aligned((len(sums) * bool(len(plan.blocks)),), dtype)
        return Scratch(
            sums, partial, shorts, np.zeros(LANES, np.float32), frames, tile, sent, aligned(sums.shape, dtype)
        )


def spread_over(values: dict[str, Any], slots: dict[str, Array], flat: Array) -> Array:
    for name, value in values.items():
        flat[slots[name]] = value
    return flat


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES
