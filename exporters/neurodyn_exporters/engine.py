"""Kernel parts that the float simulator and the emulator share: reset rules, events and recording."""

from typing import Any

from neurodyn_exporters.delivery import event_list
from neurodyn_exporters.lanes import (
    HAS_AVX512,
    LANES,
    bits,
    count_ones,
    inlined,
    load,
    packed,
    prefetch,
    store,
    where,
)
from neurodyn_exporters.layout import BIAS_SOURCE, Plan, Scratch, State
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


@inlined
def begin_sample(plan: Plan, state: State, scratch: Scratch, row: int) -> None:
    """Put a row at rest, with the bias line on. Older events need no clearing: no step before 0 is read."""
    width = state.current.shape[1]
    for slot in range(row * width, (row + 1) * width, LANES):
        store(state.current, slot, 0)
        store(state.voltage, slot, 0)
        store(state.spikes, slot, 0)
    for slot in range(0, scratch.tile.size, LANES):  # the last tile may have run past the end
        store(scratch.tile, slot, 0)
    bias = plan.sources[BIAS_SOURCE]
    for step in range(bias.history_mask + 1):
        store(state.event_neurons, event_list(state, row, bias, step), 0)
        store(state.event_values, event_list(state, row, bias, step), 1)
        state.event_counts[row, bias.lists + step] = 1


@inlined
def emit(plan: Plan, state: State, end: int, slot: int, values: Any) -> Any:
    """Append the non-zero lanes of `values`, the neurons from `slot`, at `end`. Returns the new end."""
    active = values != 0
    # Packing is one instruction with AVX-512, and there a mispredicted branch would cost more.
    if HAS_AVX512 or bits(active):
        store(state.event_values, end, packed(values, active))
        store(state.event_neurons, end, packed(load(plan.neuron_at, slot), active))
    return end + count_ones(bits(active))


@inlined
def close_events(state: State, row: int, source: Any, step: int, end: int) -> None:
    state.event_counts[row, source.lists + (step & source.history_mask)] = end - event_list(
        state, row, source, step
    )


@inlined
def input_lanes(x: Array, start: int, remaining: int, spare: Array) -> Any:
    """The input from flat index `start`, with zeros after the `remaining` values of this frame."""
    prefetch(x, start + x.shape[2])  # the next sample, since a sample's own frames lie far apart
    if remaining >= LANES:
        return load(x, start)
    store(spare, 0, 0)
    for lane in range(remaining):
        spare[lane] = x.flat[start + lane]
    return load(spare, 0)


@inlined
def take_drive(
    plan: Plan, state: State, scratch: Scratch, slot: int, offset: int, at: int, tile_row: int, biased: bool
) -> Any:
    """The whole synaptic input of one vector of neurons, clearing what it was summed in.

    The vector is at `slot` of the flat arrays, `offset` of its layer and `at` of the state.
    """
    drive = load(scratch.sums, offset)
    store(scratch.sums, offset, 0)
    if tile_row >= 0:
        drive = drive + load(scratch.tile, tile_row * scratch.tile.shape[1] + slot)
        store(scratch.tile, tile_row * scratch.tile.shape[1] + slot, 0)
    if biased:
        drive = drive + load(plan.constant, slot)
    return drive + where(load(state.spikes, at) != 0, load(plan.feedback, slot), 0)


@inlined
def record(traces: Array, frame: int, slot: int, spikes: Any, current: Any, voltage: Any) -> None:
    """Write one vector of the (3, time, batch, slots) traces, if any. `frame` is time * batch + sample."""
    plane = traces.shape[1] * traces.shape[2] * traces.shape[3]
    if plane:
        at = frame * traces.shape[3] + slot
        store(traces, at, spikes)
        store(traces, at + plane, current)
        store(traces, at + 2 * plane, voltage)
