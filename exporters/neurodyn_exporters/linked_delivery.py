"""Kernel parts for convolutions and sparse connections: by each event's links, and by windows."""

from typing import Any

import numpy as np

from neurodyn_exporters.lanes import (
    LANES,
    add_pairs,
    add_product,
    filled,
    inlined,
    load,
    store,
)
from neurodyn_exporters.layout import Plan, Scratch, State
from neurodyn_exporters.ops import Array
from neurodyn_exporters.sums import move, payload
from neurodyn_exporters.windows import WINDOWS_AT_ONCE


@inlined
def deliver_linked(
    plan: Plan, state: State, group: Any, first: Any, end: Any, partial: Array, graded: bool
) -> None:
    """Follow each event's links, two vectors of channels at a time. An event counts as 1 unless `graded`."""
    bit, positions, channels = group.bit, np.uint32(group.in_positions), group.channels
    starts, origin, stride = group.starts, group.weights, group.stride
    for event in range(first, end):
        neuron = np.uint32(state.event_neurons.flat[event])
        value = payload(state.event_values.flat[event], bit) if graded else np.int8(1)
        channel = np.intp(neuron // positions) if channels > 1 else 0
        position = np.uintp(starts + np.intp(neuron) - channel * np.intp(positions))
        links = range(
            np.uintp(plan.link_starts[position]), np.uintp(plan.link_starts[position + np.uintp(1)])
        )
        row, offset = origin + channel * stride, 0
        while offset + LANES < stride:
            for link in links:
                target, at = _link(plan, link, offset, row)
                _add_link(partial, target, load(plan.weights, at), value)
                _add_link(partial, target + LANES, load(plan.weights, at + LANES), value)
            offset += 2 * LANES
        if stride == 1:
            for link in links:
                target, at = _link(plan, link, 0, row)
                partial[np.uintp(target)] += plan.weights[np.uintp(at)] * value
        elif offset < stride:
            for link in links:
                target, at = _link(plan, link, offset, row)
                _add_link(partial, target, load(plan.weights, at), value)


@inlined
def _link(plan: Plan, link: Any, offset: int, row: int) -> Any:
    return offset + np.intp(plan.link_targets[link]), row + offset + np.intp(plan.link_weights[link])


@inlined
def _add_link(partial: Array, target: int, weights: Any, value: Any) -> None:
    store(partial, target, add_product(load(partial, target), weights, value))


@inlined
def spread_events(
    plan: Plan, state: State, scratch: Scratch, source: Any, bit: int, first: Any, end: Any
) -> None:
    """Fill `scratch.sent`. An int16 goes in twice: to begin its own word, and to end the one before."""
    for word in range(0, source.width + LANES, LANES):
        store(scratch.sent, word, 0)
    values = scratch.sent.view(plan.weights.dtype)
    start, per_word = source.start, 4 // values.itemsize
    for event in range(first, end):
        at = per_word * np.intp(plan.slot_of[np.uintp(start + state.event_neurons.flat[event])])
        value = payload(state.event_values.flat[event], bit)
        values[np.uintp(at + per_word)] = values[np.uintp(at + 1)] = value


@inlined
def sum_windows(plan: Plan, group: Any, words: Array, partial: Array) -> None:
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
def close_up(group: Any, partial: Array, sums: Array, factor: int) -> None:
    """Move a group's padded runs into `sums`, in turns so that no vector overlaps the one before it."""
    runs, length, stride, exponent = group.runs, group.run_length, group.stride, group.exponent
    turns = (length + 2 * LANES - 2) // length if runs > 1 else 1
    for turn in range(turns):
        if length <= LANES:
            for run in range(turn, runs, turns):
                move(partial, run * LANES, sums, run * length, factor, exponent)
        else:
            for run in range(turn, runs, turns):
                for offset in range(0, length, LANES):
                    move(partial, run * stride + offset, sums, run * length + offset, factor, exponent)
