"""Kernel parts that the float simulator and the emulator share: event delivery and the reset rules."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neurodyn_exporters.lanes import LANES, bits, count_ones, filled, inlined, load, lowest_one, store, where
from neurodyn_exporters.layout import BIAS_SOURCE, Plan, State
from neurodyn_exporters.ops import Array, Reset

_ZERO_AFTER, _ZERO_OLD, _ZERO_NEW, _SUBTRACT_BEFORE, _SUBTRACT_AFTER = 1, 2, 4, 8, 16
RULES: dict[Reset, int] = {
    "none": 0,
    "zero": _ZERO_AFTER,
    "zero-next-step": _ZERO_OLD,
    "zero-discard": _ZERO_NEW,
    "subtract": _SUBTRACT_BEFORE,
    "subtract-same-step": _SUBTRACT_AFTER,
    "subtract-eager": _SUBTRACT_BEFORE | _SUBTRACT_AFTER,
}


@inlined
def integrate(rule: int, old: Any, decayed: Any, drive: Any, threshold: Any) -> Any:
    """The voltage from which spikes are taken: the "before" column of `Neuron`'s table."""
    if rule & _SUBTRACT_BEFORE:
        return where(old > threshold, decayed + drive - threshold, decayed + drive)
    if rule & _ZERO_OLD:
        return where(old > threshold, drive, decayed + drive)
    if rule & _ZERO_NEW:
        return where(old > threshold, threshold * 0, decayed + drive)
    return decayed + drive


@inlined
def after_spike(rule: int, old: Any, voltage: Any, threshold: Any, v_reset: Any) -> Any:
    """The voltage that the step ends with: the "after" column of `Neuron`'s table."""
    if rule & _ZERO_AFTER:
        return where(voltage > threshold, v_reset, voltage)
    if rule & _SUBTRACT_AFTER:
        owed = where(voltage > threshold, threshold, 0)
        return voltage - (owed - where(old > threshold, threshold, 0) if rule & _SUBTRACT_BEFORE else owed)
    return voltage


def _shifted(total: Any, exponent: int) -> Any:
    """Integer sums times 2**exponent, floored; float sums as they are."""


def _payload(value: Any, bit: int) -> Any:
    """An event's value, or one bit of an integer's."""


@overload(_shifted, jit_options={"forceinline": True})
def _shifted_overload(total: Any, exponent: Any) -> Any:
    def on_floats(total: Any, exponent: Any) -> Any:
        return total

    def on_ints(total: Any, exponent: Any) -> Any:
        return total << exponent if exponent > 0 else total >> -exponent

    return on_floats if isinstance(total.dtype, types.Float) else on_ints


@overload(_payload, jit_options={"forceinline": True})
def _payload_overload(value: Any, bit: Any) -> Any:
    def on_floats(value: Any, bit: Any) -> Any:
        return value

    def on_ints(value: Any, bit: Any) -> Any:
        return value if bit < 0 else (value >> bit) & 1

    return on_floats if isinstance(value, types.Float) else on_ints


@inlined
def begin_sample(plan: Plan, state: State, row: int) -> None:
    """Put a row at rest, with the bias line on. Older events need no clearing: no step before 0 is read."""
    width = state.current.shape[1]
    for slot in range(row * width, (row + 1) * width, LANES):
        store(state.current, slot, 0)
        store(state.voltage, slot, 0)
    bias = plan.sources[BIAS_SOURCE]
    for step in range(bias.history_mask + 1):
        store(state.event_neurons, event_list(state, row, bias, step), 0)
        store(state.event_values, event_list(state, row, bias, step), 1)
        state.event_counts[row, bias.lists + step] = 1


@inlined
def event_list(state: State, row: int, source: Any, step: int) -> Any:
    """The flat index at which a source's events of one step begin."""
    return row * state.event_neurons.shape[1] + source.events + (step & source.history_mask) * source.width


@inlined
def emit(plan: Plan, state: State, end: int, slot: int, values: Any) -> Any:
    """Append the non-zero lanes of `values`, the neurons from `slot`, at `end`. Returns the new end."""
    active = bits(values != 0)
    if active == 0:
        return end
    store(state.event_values, end, values)
    if count_ones(active) >= LANES - 3:  # a few zeros cost less than picking them out
        store(state.event_neurons, end, load(plan.neuron_at, slot))
        return end + LANES
    first = end
    while active:
        lane = lowest_one(active)
        state.event_neurons.flat[np.uintp(end)] = plan.neuron_at[np.uintp(slot + lane)]
        state.event_values.flat[np.uintp(end)] = state.event_values.flat[np.uintp(first + lane)]
        active &= active - 1
        end += 1
    return end


@inlined
def close_events(state: State, row: int, source: Any, step: int, end: int) -> None:
    state.event_counts[row, source.lists + (step & source.history_mask)] = end - event_list(
        state, row, source, step
    )


@inlined
def input_lanes(x: Array, start: int, remaining: int, spare: Array) -> Any:
    """The input from flat index `start`, with zeros after the `remaining` values of this frame."""
    if remaining >= LANES:
        return load(x, start)
    store(spare, 0, 0)
    for lane in range(remaining):
        spare[lane] = x.flat[start + lane]
    return load(spare, 0)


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
                _deliver_dense(plan.weights, state, group, first, first + count, sums)
            else:
                _deliver_linked(plan, state, group, first, first + count, sums)
                for slot in range(0, layer.width, LANES):
                    total = _shifted(load(sums, sums.shape[1] + slot), group.exponent)
                    store(sums, slot, load(sums, slot) + total)
                    store(sums, sums.shape[1] + slot, 0)


@inlined
def _deliver_dense(weights: Array, state: State, group: Any, first: int, end: int, sums: Array) -> None:
    """Sum the events' rows of weights in registers, four vectors at a time and then one."""
    stride, bit, exponent, slot = group.stride, group.bit, group.exponent, 0
    while slot < stride:
        origin = group.weights + slot
        a = b = c = d = filled(sums, 0)
        if slot + 4 * LANES <= stride:
            for event in range(np.uintp(first), np.uintp(end)):
                at = origin + state.event_neurons.flat[event] * stride
                value = filled(sums, _payload(state.event_values.flat[event], bit))
                a = a + load(weights, at) * value
                b = b + load(weights, at + LANES) * value
                c = c + load(weights, at + 2 * LANES) * value
                d = d + load(weights, at + 3 * LANES) * value
            for total in (a, b, c):
                store(sums, slot, load(sums, slot) + _shifted(total, exponent))
                slot += LANES
        else:
            for event in range(np.uintp(first), np.uintp(end)):
                at = origin + state.event_neurons.flat[event] * stride
                d = d + load(weights, at) * _payload(state.event_values.flat[event], bit)
        store(sums, slot, load(sums, slot) + _shifted(d, exponent))
        slot += LANES


@inlined
def _deliver_linked(plan: Plan, state: State, group: Any, first: int, end: int, sums: Array) -> None:
    """Follow each event's links, adding to `sums[1]`."""
    stride, bit, positions, channels = group.stride, group.bit, np.uint32(group.in_positions), group.channels
    starts, origin, spare = group.starts, group.weights, sums.shape[1]
    for event in range(np.uintp(first), np.uintp(end)):
        neuron, value = (
            np.uint32(state.event_neurons.flat[event]),
            _payload(state.event_values.flat[event], bit),
        )
        channel = np.intp(neuron // positions) if channels > 1 else 0
        position = np.uintp(starts + np.intp(neuron) - channel * np.intp(positions))
        for link in range(plan.link_starts[position], plan.link_starts[position + np.uintp(1)]):
            target = spare + np.intp(plan.link_targets[link])
            at = origin + np.intp(plan.link_weights[link]) + channel * stride
            if stride == 1:
                sums.flat[np.uintp(target)] += plan.weights[np.uintp(at)] * value
            else:
                for offset in range(0, stride, LANES):
                    total = load(sums, target + offset) + load(plan.weights, at + offset) * value
                    store(sums, target + offset, total)


@inlined
def record(traces: Array, frame: int, slot: int, spikes: Any, current: Any, voltage: Any) -> None:
    """Write one vector of (3, time, batch, slots) traces, if there are any. `frame` is time * batch + sample."""
    plane = traces.shape[1] * traces.shape[2] * traces.shape[3]
    if plane:
        at = frame * traces.shape[3] + slot
        store(traces, at, spikes)
        store(traces, at + plane, current)
        store(traces, at + 2 * plane, voltage)
