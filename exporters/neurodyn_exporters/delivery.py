"""Kernel parts that carry spikes and graded values through synapses, in float and integer alike."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neurodyn_exporters.lanes import HAS_AVX512, LANES, add_pairs, add_product, filled, inlined, load, store
from neurodyn_exporters.layout import TILE_STEPS, Plan, Scratch, State
from neurodyn_exporters.ops import Array
from neurodyn_exporters.windows import WINDOWS_AT_ONCE


def _shifted(total: Any, exponent: int) -> Any:
    """Integer sums times 2**exponent, floored; float sums as they are."""


def _payload(value: Any, bit: int) -> Any:
    """An event's value, or one bit of an integer's."""


@overload(_shifted, jit_options={"forceinline": True})
def _shifted_overload(total: Any, exponent: Any) -> Any:
    def on_floats(total: Any, exponent: Any) -> Any:
        return total

    def on_ints(total: Any, exponent: Any) -> Any:
        return (total << max(exponent, 0)) >> max(-exponent, 0)

    return on_floats if isinstance(total.dtype, types.Float) else on_ints


@overload(_payload, jit_options={"forceinline": True})
def _payload_overload(value: Any, bit: Any) -> Any:
    def on_floats(value: Any, bit: Any) -> Any:
        return value

    def on_ints(value: Any, bit: Any) -> Any:
        return (value >> max(bit, 0)) & (-1 if bit < 0 else 1)

    return on_floats if isinstance(value, types.Float) else on_ints


@inlined
def event_list(state: State, row: int, source: Any, step: int) -> Any:
    """The flat index at which a source's events of one step begin."""
    return row * state.event_neurons.shape[1] + source.events + (step & source.history_mask) * source.width


@inlined
def _list_number(state: State, row: int, source: Any, step: int) -> Any:
    return np.uintp(row * state.event_counts.shape[1] + source.lists + (step & source.history_mask))


@inlined
def close_events(state: State, row: int, source: Any, step: int, end: int) -> None:
    state.event_counts.flat[_list_number(state, row, source, step)] = end - event_list(
        state, row, source, step
    )


@inlined
def gather(plan: Plan, state: State, scratch: Scratch, row: int, layer: Any, step: int) -> None:
    """Add a layer's synaptic input at `step` to `scratch.sums`, which the caller clears as it takes it."""
    for number in range(layer.first_group, layer.end_group):
        group = plan.groups[number]
        source, sent = plan.sources[group.source], step - group.delay
        count = state.event_counts.flat[_list_number(state, row, source, sent)]
        if sent >= 0 and count > 0:
            start = event_list(state, row, source, sent)
            first, end = np.uintp(start), np.uintp(start + count)
            if group.dense:
                _deliver_dense(plan.weights, state, group, first, end, scratch.sums)
                continue
            if count < group.busy_from:
                _deliver_linked(plan, state, group, first, end, scratch.partial)
            else:
                _spread_events(plan, state, scratch, source, group.bit, first, end)
                _sum_windows(plan, group, scratch.sent, scratch.partial)
            _close_up(group, scratch.partial, scratch.sums)
            store(scratch.sums, layer.width, 0)


@inlined
def _close_up(group: Any, partial: Array, sums: Array) -> None:
    """Move a group's padded runs into `sums`, in turns so that no vector overlaps the one before it."""
    runs, length, stride, exponent = group.runs, group.run_length, group.stride, group.exponent
    turns = (length + 2 * LANES - 2) // length if runs > 1 else 1
    for turn in range(turns):
        if length <= LANES:
            for run in range(turn, runs, turns):
                _move(partial, run * LANES, sums, run * length, exponent)
        else:
            for run in range(turn, runs, turns):
                for offset in range(0, length, LANES):
                    _move(partial, run * stride + offset, sums, run * length + offset, exponent)


@inlined
def _move(partial: Array, at: int, sums: Array, slot: int, exponent: int) -> None:
    _add(sums, slot, load(partial, at), exponent)
    store(partial, at, 0)


@inlined
def _add(sums: Array, slot: int, total: Any, exponent: int) -> None:
    store(sums, slot, load(sums, slot) + _shifted(total, exponent))


@inlined
def _add_four(sums: Array, slot: int, totals: Any, exponent: int) -> None:
    _add(sums, slot, totals[0], exponent)
    _add(sums, slot + LANES, totals[1], exponent)
    _add(sums, slot + 2 * LANES, totals[2], exponent)
    _add(sums, slot + 3 * LANES, totals[3], exponent)


@inlined
def _four(weights: Array, at: int) -> Any:
    return (
        load(weights, at),
        load(weights, at + LANES),
        load(weights, at + 2 * LANES),
        load(weights, at + 3 * LANES),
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
def _deliver_dense(weights: Array, state: State, group: Any, first: Any, end: Any, sums: Array) -> None:
    """Sum the events' rows of weights in registers, eight, four or one vector at a time."""
    stride, bit, exponent, zero, slot = group.stride, group.bit, group.exponent, filled(sums, 0), 0
    while slot + 4 * LANES <= stride:
        origin, wide = group.weights + slot, HAS_AVX512 and slot + 8 * LANES <= stride
        low = high = zero, zero, zero, zero
        for event in range(first, end):
            at = origin + state.event_neurons.flat[event] * stride
            value = _payload(state.event_values.flat[event], bit)
            low = _add_products(low, _four(weights, at), value)
            if wide:
                high = _add_products(high, _four(weights, at + 4 * LANES), value)
        _add_four(sums, slot, low, exponent)
        if wide:
            _add_four(sums, slot + 4 * LANES, high, exponent)
        slot += 8 * LANES if wide else 4 * LANES
    for rest in range(slot, stride, LANES):
        origin, total = group.weights + rest, zero
        for event in range(first, end):
            row = load(weights, origin + state.event_neurons.flat[event] * stride)
            total = add_product(total, row, _payload(state.event_values.flat[event], bit))
        _add(sums, rest, total, exponent)


@inlined
def _deliver_linked(plan: Plan, state: State, group: Any, first: Any, end: Any, partial: Array) -> None:
    """Follow each event's links."""
    bit, positions, channels = group.bit, np.uint32(group.in_positions), group.channels
    starts, origin, stride = group.starts, group.weights, group.stride
    for event in range(first, end):
        neuron = np.uint32(state.event_neurons.flat[event])
        value = _payload(state.event_values.flat[event], bit)
        channel = np.intp(neuron // positions) if channels > 1 else 0
        position = np.uintp(starts + np.intp(neuron) - channel * np.intp(positions))
        row = origin + channel * stride
        for link in range(
            np.uintp(plan.link_starts[position]), np.uintp(plan.link_starts[position + np.uintp(1)])
        ):
            target, at = np.intp(plan.link_targets[link]), row + np.intp(plan.link_weights[link])
            if stride == 1:
                partial[np.uintp(target)] += plan.weights[np.uintp(at)] * value
            else:
                _add_link(partial, target, load(plan.weights, at), value)
                for offset in range(LANES, stride, LANES):
                    _add_link(partial, target + offset, load(plan.weights, at + offset), value)


@inlined
def _add_link(partial: Array, target: int, weights: Any, value: Any) -> None:
    store(partial, target, add_product(load(partial, target), weights, value))


@inlined
def _spread_events(
    plan: Plan, state: State, scratch: Scratch, source: Any, bit: int, first: Any, end: Any
) -> None:
    """Fill `scratch.sent`. An int16 goes in twice: to begin its own word, and to end the one before."""
    for word in range(0, source.width + LANES, LANES):
        store(scratch.sent, word, 0)
    values = scratch.sent.view(plan.weights.dtype)
    start, per_word = source.start, 4 // values.itemsize
    for event in range(first, end):
        at = per_word * np.intp(plan.slot_of[np.uintp(start + state.event_neurons.flat[event])])
        value = _payload(state.event_values.flat[event], bit)
        values[np.uintp(at + per_word)] = values[np.uintp(at + 1)] = value


@inlined
def _sum_windows(plan: Plan, group: Any, words: Array, partial: Array) -> None:
    zero, stride, two_fours = filled(partial, 0), group.stride, WINDOWS_AT_ONCE > 4
    for number in range(group.first_block, group.end_block):
        block, window = plan.blocks[number], number * WINDOWS_AT_ONCE
        corners, at = _four_indices(plan.corners, window), block.weights
        further = _four_indices(plan.corners, window + WINDOWS_AT_ONCE - 4)
        for offset in range(0, stride, LANES):
            low = high = zero, zero, zero, zero
            for term in range(np.uintp(block.first_term), np.uintp(block.end_term)):
                lanes, word, at = load(plan.word_weights, at), np.uintp(plan.terms[term]), at + LANES
                low = _add_term(low, lanes, words, corners, word)
                if two_fours:
                    high = _add_term(high, lanes, words, further, word)
            _store_four(partial, _four_indices(plan.window_targets, window), offset, low)
            if two_fours:
                _store_four(partial, _four_indices(plan.window_targets, window + 4), offset, high)


@inlined
def _four_indices(indices: Array, first: int) -> Any:
    return (
        np.uintp(indices[np.uintp(first)]),
        np.uintp(indices[np.uintp(first + 1)]),
        np.uintp(indices[np.uintp(first + 2)]),
        np.uintp(indices[np.uintp(first + 3)]),
    )


@inlined
def _add_term(totals: Any, lanes: Any, words: Array, corners: Any, word: Any) -> Any:
    return (
        add_pairs(totals[0], lanes, words[corners[0] + word]),
        add_pairs(totals[1], lanes, words[corners[1] + word]),
        add_pairs(totals[2], lanes, words[corners[2] + word]),
        add_pairs(totals[3], lanes, words[corners[3] + word]),
    )


@inlined
def _store_four(partial: Array, targets: Any, offset: int, totals: Any) -> None:
    for k in range(4):
        store(partial, np.intp(targets[k]) + offset, totals[k])


@inlined
def _add_words(totals: Any, weights: Any, word: Any) -> Any:
    return (
        add_pairs(totals[0], weights[0], word),
        add_pairs(totals[1], weights[1], word),
        add_pairs(totals[2], weights[2], word),
        add_pairs(totals[3], weights[3], word),
    )


@inlined
def multiply_tile(plan: Plan, scratch: Scratch) -> None:
    """Add the effect of `scratch.frames` to `scratch.tile`, loading each weight once for all the frames."""
    words, weights, tile = scratch.frames.view(scratch.tile.dtype), plan.word_weights, scratch.tile
    zero, row = filled(tile, 0), tile.shape[1]
    for group in plan.tiles:
        start, width, exponent, slot = group.start, group.width, group.exponent, 0
        while HAS_AVX512 and slot + 4 * LANES <= width:
            a = b = c = d = zero, zero, zero, zero
            for word in range(group.words):
                block = _four(weights, group.weights + word * width + slot)
                a, b = _add_words(a, block, words[0, word]), _add_words(b, block, words[1, word])
                c, d = _add_words(c, block, words[2, word]), _add_words(d, block, words[3, word])
            _add_four(tile, start + slot, a, exponent)
            _add_four(tile, start + slot + row, b, exponent)
            _add_four(tile, start + slot + 2 * row, c, exponent)
            _add_four(tile, start + slot + 3 * row, d, exponent)
            slot += 4 * LANES
        for rest in range(slot, width, LANES):
            e = f = g = h = zero
            for word in range(group.words):
                lanes = load(weights, group.weights + word * width + rest)
                e, f = add_pairs(e, lanes, words[0, word]), add_pairs(f, lanes, words[1, word])
                g, h = add_pairs(g, lanes, words[2, word]), add_pairs(h, lanes, words[3, word])
            totals = e, f, g, h
            for frame in range(TILE_STEPS):
                _add(tile, start + rest + frame * row, totals[frame], exponent)
