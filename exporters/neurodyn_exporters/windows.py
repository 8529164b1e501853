"""A convolution seen from its outputs, for steps in which its source is too busy for events.

Each output position reads a window of the source's slots. Windows of one shape differ only in their corner,
so several are summed at once, in registers. A window's terms are in the order of the source's events, which
makes float sums the same either way.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn_exporters.lanes import HAS_AVX512, LANES
from neurodyn_exporters.ops import Array
from neurodyn_exporters.wiring import Wiring

WINDOWS_AT_ONCE = 8 if HAS_AVX512 else 4
_MAX_SHAPES = 128
_MAX_WEIGHTS = 1 << 24
# Rough costs in cycles: of one vector of weights in a block of windows or on a link, and of starting either.
_PER_TERM, _PER_BLOCK, _PER_LINK, _PER_EVENT = 4.5, 16, 2 if HAS_AVX512 else 4, 16
_PER_LINK_IN_SHORTS = 1.5


class Windows(NamedTuple):
    """The windows of one shape. A word holds the values of one slot, or of two neighbours as int16.

    Attributes:
        positions, corners: (blocks, WINDOWS_AT_ONCE): each window's output position and first slot. The last
            block is filled up with repeats.
        terms: The words that a window reads, from its corner.
        weights: (vectors of output channels, terms, LANES, values in a word).
    """

    positions: Array
    corners: Array
    terms: Array
    weights: Array


def windows_of(wiring: Wiring, weights: Array, source_slots: Array) -> list[Windows]:
    """Every shape of window, or none if they would be too many or are not evenly laid out in the source.

    `weights` is the kernel with its output channels padded, and `source_slots` has each input's slot.
    """
    slots, inward = source_slots.reshape(-1, wiring.in_positions), wiring.transposed()
    pitch = len(slots) if slots[0, -1] >= wiring.in_positions else 1
    if not len(wiring.taps) or (slots != slots[:, :1] + pitch * np.arange(wiring.in_positions)).any():
        return []
    positions, firsts, lengths = np.unique(inward.sources, return_index=True, return_counts=True)
    corners = inward.targets[firsts]
    offsets = inward.targets - np.repeat(corners, lengths)
    examples, shape_of = _alike(offsets * len(weights) + inward.taps, firsts)
    if len(examples) > _MAX_SHAPES or lengths[examples].sum() * weights[0].size > _MAX_WEIGHTS:
        return []
    found = []
    for shape, example in enumerate(examples):
        links, members = slice(firsts[example], firsts[example] + lengths[example]), shape_of == shape
        terms = _in_words((pitch * offsets[links, None] + slots[:, 0]).ravel(), weights[inward.taps[links]])
        found.append(Windows(_in_blocks(positions[members]), _in_blocks(pitch * corners[members]), *terms))
    return found


def break_even_events(wiring: Wiring, windows: list[Windows]) -> list[float]:
    """How many events in a step make the windows quicker, and how many spikes summed in 16 bits."""
    if not windows:
        return [math.inf, math.inf]
    at_once = sum(len(w.corners) * (_PER_BLOCK + _PER_TERM * len(w.terms)) for w in windows)
    vectors, links = len(windows[0].weights), len(wiring.taps) / wiring.in_positions
    cycles = at_once * vectors + wiring.shape[1] / LANES
    return [cycles / (_PER_EVENT + cost * links * vectors) for cost in (_PER_LINK, _PER_LINK_IN_SHORTS)]


def _alike(keys: Array, firsts: Array) -> tuple[Array, Array]:
    """Of the sets of keys that begin at `firsts`: one of each kind, and the kind of each."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    # Sums of random 64-bit tags tell the sets apart without sorting them.
    tags = np.random.default_rng(0).integers(0, 1 << 64, len(distinct), dtype=np.uint64)
    return np.unique(np.add.reduceat(tags[numbers], firsts), return_index=True, return_inverse=True)[1:]


def _in_blocks(values: Array) -> Array:
    return np.pad(values, (0, -len(values) % WINDOWS_AT_ONCE), "edge").reshape(-1, WINDOWS_AT_ONCE)


def _in_words(slots: Array, weights: Array) -> tuple[Array, Array]:
    """Sort a window's slots, and let neighbours share a word where it has room for two."""
    order, per_word, each = np.argsort(slots), 4 // weights.itemsize, np.arange(len(slots))
    slots, rows = slots[order], weights.reshape(len(slots), -1, LANES)[order]
    half = (each - np.maximum.accumulate(each * (np.diff(slots, prepend=0) != 1))) % per_word
    words = np.zeros((np.count_nonzero(half == 0), *rows.shape[1:], per_word), weights.dtype)
    words[np.cumsum(half == 0) - 1, :, :, half] = rows
    return slots[half == 0], words.swapaxes(0, 1)
