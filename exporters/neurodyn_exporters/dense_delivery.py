"""Kernel parts for dense connections: by events, by spikes in 16 bits, and by tiles of input."""

from typing import Any

import numpy as np

from neurodyn_exporters.lanes import (
    HAS_AVX512,
    LANES,
    add_pairs,
    add_product,
    filled,
    inlined,
    load,
    load_shorts,
    widened,
)
from neurodyn_exporters.layout import TILE_STEPS, Plan, Scratch, State
from neurodyn_exporters.ops import Array
from neurodyn_exporters.sums import add_four_to, add_to, move, payload


@inlined
def deliver_dense(weights: Array, state: State, group: Any, first: Any, end: Any, sums: Array) -> None:
    """Sum the events' rows of weights in registers, eight, four or one vector at a time."""
    stride, bit, exponent, zero, slot = group.stride, group.bit, group.exponent, filled(sums, 0), 0
    while slot + 4 * LANES <= stride:
        origin, wide = group.weights + slot, HAS_AVX512 and slot + 8 * LANES <= stride
        low = high = zero, zero, zero, zero
        for event in range(first, end):
            at = origin + state.event_neurons.flat[event] * stride
            value = payload(state.event_values.flat[event], bit)
            low = _add_products(low, _four(weights, at, LANES), value)
            if wide:
                high = _add_products(high, _four(weights, at + 4 * LANES, LANES), value)
        add_four_to(sums, slot, low, exponent)
        if wide:
            add_four_to(sums, slot + 4 * LANES, high, exponent)
        slot += 8 * LANES if wide else 4 * LANES
    for rest in range(slot, stride, LANES):
        origin, total = group.weights + rest, zero
        for event in range(first, end):
            row = load(weights, origin + state.event_neurons.flat[event] * stride)
            total = add_product(total, row, payload(state.event_values.flat[event], bit))
        add_to(sums, rest, total, exponent)


@inlined
def _four(weights: Array, at: int, pitch: int) -> Any:
    return (
        load(weights, at),
        load(weights, at + pitch),
        load(weights, at + 2 * pitch),
        load(weights, at + 3 * pitch),
    )


@inlined
def _add_products(totals: Any, weights: Any, value: Any) -> Any:
    return (
        add_product(totals[0], weights[0], value),
        add_product(totals[1], weights[1], value),
        add_product(totals[2], weights[2], value),
        add_product(totals[3], weights[3], value),
    )


@inlined
def deliver_dense_spikes(
    weights: Array, state: State, group: Any, start: int, stop: int, scratch: Scratch, value: int
) -> None:
    """Sum the spikes' rows in registers, eight vectors or one at a time, and in batches that cannot wrap."""
    stride, origin, at_once, partial = group.stride, group.weights, group.spikes_at_once, scratch.partial
    zero = load_shorts(weights, 0) & 0
    while start < stop:
        first, end, slot = np.uintp(start), np.uintp(min(start + at_once, stop)), 0
        while slot + 8 * LANES <= stride:
            low = high = zero, zero, zero, zero
            for event in range(first, end):
                at = origin + slot + state.event_neurons.flat[event] * stride
                low, high = _add_shorts(low, weights, at), _add_shorts(high, weights, at + 4 * LANES)
            for k in range(4):
                add_to(partial, slot + k * LANES, widened(low[k]), 0)
                add_to(partial, slot + (4 + k) * LANES, widened(high[k]), 0)
            slot += 8 * LANES
        for rest in range(slot, stride, LANES):
            total = zero
            for event in range(first, end):
                total = total + load_shorts(weights, origin + rest + state.event_neurons.flat[event] * stride)
            add_to(partial, rest, widened(total), 0)
        start += at_once
    for slot in range(0, stride, LANES):
        move(partial, slot, scratch.sums, slot, value, group.exponent)


@inlined
def _add_shorts(totals: Any, weights: Array, at: int) -> Any:
    return (
        totals[0] + load_shorts(weights, at),
        totals[1] + load_shorts(weights, at + LANES),
        totals[2] + load_shorts(weights, at + 2 * LANES),
        totals[3] + load_shorts(weights, at + 3 * LANES),
    )


@inlined
def multiply_tile(plan: Plan, scratch: Scratch) -> None:
    """Add the effect of `scratch.frames` to `scratch.tile`, loading each weight once for all the frames."""
    words, weights, tile = scratch.frames.view(scratch.tile.dtype), plan.word_weights, scratch.tile
    zero, row = filled(tile, 0), tile.shape[1]
    for group in plan.tiles:
        start, width, count, exponent, slot = group.start, group.width, group.words, group.exponent, 0
        while HAS_AVX512 and slot + 4 * LANES <= width:
            a = b = c = d = zero, zero, zero, zero
            for word in range(count):
                block = _four(weights, group.weights + slot * count + word * LANES, count * LANES)
                a, b = _add_words(a, block, words[0, word]), _add_words(b, block, words[1, word])
                c, d = _add_words(c, block, words[2, word]), _add_words(d, block, words[3, word])
            add_four_to(tile, start + slot, a, exponent)
            add_four_to(tile, start + slot + row, b, exponent)
            add_four_to(tile, start + slot + 2 * row, c, exponent)
            add_four_to(tile, start + slot + 3 * row, d, exponent)
            slot += 4 * LANES
        for rest in range(slot, width, LANES):
            e = f = g = h = zero
            for word in range(count):
                lanes = load(weights, group.weights + rest * count + word * LANES)
                e, f = add_pairs(e, lanes, words[0, word]), add_pairs(f, lanes, words[1, word])
                g, h = add_pairs(g, lanes, words[2, word]), add_pairs(h, lanes, words[3, word])
            totals = e, f, g, h
            for frame in range(TILE_STEPS):
                add_to(tile, start + rest + frame * row, totals[frame], exponent)


@inlined
def _add_words(totals: Any, weights: Any, word: Any) -> Any:
    return (
        add_pairs(totals[0], weights[0], word),
        add_pairs(totals[1], weights[1], word),
        add_pairs(totals[2], weights[2], word),
        add_pairs(totals[3], weights[3], word),
    )
