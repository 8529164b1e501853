"""Kernel parts that carry spikes and graded values through synapses, in float and integer alike."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neurodyn_exporters.lanes import HAS_AVX512, LANES, add_pairs, add_product, filled, inlined, load, store
from neurodyn_exporters.layout import TILE_STEPS, Plan, Scratch, State
from neurodyn_exporters.ops import Array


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
def gather(plan: Plan, state: State, row: int, layer: Any, step: int, sums: Array) -> None:
    """Add a layer's synaptic input at `step` to `sums[0]`. The caller clears what it takes from there."""
    for number in range(layer.first_group, layer.end_group):
        group = plan.groups[number]
        source, sent = plan.sources[group.source], step - group.delay
        count = state.event_counts[row, source.lists + (sent & source.history_mask)]
        if sent >= 0 and count > 0:
            first = event_list(state, row, source, sent)
            if group.dense:
                _deliver_dense(plan.weights, state, group, np.uintp(first), np.uintp(first + count), sums)
            else:
                _deliver_linked(plan, state, group, np.uintp(first), np.uintp(first + count), sums)
                for slot in range(0, layer.width, LANES):
                    _add(sums, slot, load(sums, sums.shape[1] + slot), group.exponent)
                    store(sums, sums.shape[1] + slot, 0)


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
def _deliver_linked(plan: Plan, state: State, group: Any, first: Any, end: Any, sums: Array) -> None:
    """Follow each event's links, adding to `sums[1]`."""
    stride, bit, positions, channels = group.stride, group.bit, np.uint32(group.in_positions), group.channels
    starts, origin, spare = group.starts, group.weights, sums.shape[1]
    for event in range(first, end):
        neuron = np.uint32(state.event_neurons.flat[event])
        value = _payload(state.event_values.flat[event], bit)
        channel = np.intp(neuron // positions) if channels > 1 else 0
        position = np.uintp(starts + np.intp(neuron) - channel * np.intp(positions))
        for link in range(plan.link_starts[position], plan.link_starts[position + np.uintp(1)]):
            target = spare + np.intp(plan.link_targets[link])
            at = origin + np.intp(plan.link_weights[link]) + channel * stride
            if stride == 1:
                sums.flat[np.uintp(target)] += plan.weights[np.uintp(at)] * value
            else:
                for offset in range(0, stride, LANES):
                    total = add_product(load(sums, target + offset), load(plan.weights, at + offset), value)
                    store(sums, target + offset, total)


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
    words, weights, tile = scratch.words, plan.tile_weights, scratch.tile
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
