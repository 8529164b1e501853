"""Kernel parts that the float simulator and the emulator share: reset rules, events and recording."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn_exporters.delivery import close_events, event_count, event_list
from neurodyn_exporters.lanes import (
    LANES,
    bits,
    count_ones,
    filled,
    inlined,
    load,
    mask_of,
    prefetch,
    rounded,
    store,
    store_packed,
    where,
)
from neurodyn_exporters.layout import (
    BIAS_SOURCE,
    CONSTANT,
    CURRENT,
    FEEDBACK,
    INPUT_SOURCE,
    QUIET_VECTORS,
    REGISTERS,
    SIGNALS,
    TILE_STEPS,
    VOLTAGE,
    Plan,
    Scratch,
    State,
)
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


_SIGNALS = len(SIGNALS)
_QUIET_ONE_IN = 64  # with fewer events than this, most vectors are empty and a branch predicts well
_TILE_ABOVE = 0.2  # the share of non-zero input values from which tiles beat events


class Job(NamedTuple):
    """One thread's view of a call. `x` is (time, batch, inputs), and `output` is flat.

    Attributes:
        traces: (3, time, batch, slots), or empty unless recording.
        spikes: Each slot's count.
        extra: The kernel's own counts.
    """

    x: Array
    output: Array
    traces: Array
    spikes: Array
    extra: Array


@inlined
def wants_tiles(plan: Plan, x: Array) -> bool:
    """Whether to multiply the input a few steps at a time, instead of sending it as events."""
    if len(x) < TILE_STEPS - 1 or len(plan.tiles) == 0:
        return False
    sampled = active = 0
    for at in range(0, x.size, x.size // 256 | 1):
        sampled, active = sampled + 1, active + (x.flat[np.uintp(at)] != 0)
    return active > _TILE_ABOVE * sampled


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
def magnitude(values: Any) -> Any:
    return where(values < 0, values * -1, values)


@inlined
def begin_sample(plan: Plan, state: State, scratch: Scratch, row: int) -> None:
    """Put a row at rest, with the bias line on. Older events can stay: no step before 0 is read."""
    width = state.registers.shape[1]
    for at in range(row * width, (row + 1) * width, LANES):
        store(state.registers, at, 0)
    for at in range(0, state.fired.shape[1], LANES):
        store(state.fired, row * state.fired.shape[1] + at, 0)
    for slot in range(0, scratch.tile.size, LANES):  # the last tile may have run past the end
        store(scratch.tile, slot, 0)
    given, bias = plan.sources[INPUT_SOURCE], plan.sources[BIAS_SOURCE]
    for step in range(2):  # tiles stand in for these two lists, which an earlier run may have filled
        close_events(state, row, given, step, event_list(state, row, given, step))
    for step in range(bias.history_mask + 1):
        close_events(state, row, bias, step, event_list(state, row, bias, step) + 1)


@inlined
def emit(plan: Plan, state: State, end: int, slot: int, values: Any) -> Any:
    """Append the non-zero lanes of the vector at `slot` as events, at `end`. Returns the new end."""
    active = bits(values != 0)
    store_packed(state.event_values, end, values, active)
    store_packed(state.event_neurons, end, load(plan.neuron_at, slot), active)
    return end + count_ones(active)


@inlined
def emit_spikes(
    plan: Plan, state: State, job: Job, row: int, layer: Any, end: int, sent: bool, counted: bool
) -> Any:
    """Append a layer's spikes as events if they are `sent`, and add them to the totals if `counted`."""
    first, last, one = layer.start, layer.start + layer.width, filled(job.spikes, counted)
    for start in range(first, last, QUIET_VECTORS * LANES):
        some = np.uint16(0)
        for ahead in range(QUIET_VECTORS):
            some |= state.fired.flat[_fired_at(state, row, start) + np.uintp(ahead)]
        for slot in range(start, min(start + QUIET_VECTORS * LANES, last) if some else 0, LANES):
            fired = np.int64(state.fired.flat[_fired_at(state, row, slot)])
            store(job.spikes, slot, load(job.spikes, slot) + where(mask_of(fired), one, 0))
            if sent:
                store_packed(state.event_neurons, end, load(plan.neuron_at, slot), fired)
                end += count_ones(fired)
    return end


@inlined
def input_was_quiet(plan: Plan, state: State, row: int, step: int) -> bool:
    """Whether, to judge by the step before, it pays to pass over empty vectors of input."""
    source = plan.sources[INPUT_SOURCE]
    return bool(event_count(state, row, source, step - 1) * _QUIET_ONE_IN < source.width)


@inlined
def input_lanes(x: Array, start: int, remaining: int, spare: Array) -> Any:
    """The input from flat index `start`, with zeros after the `remaining` values of this frame."""
    # A sample's frames lie far apart, so the processor would not foresee them. The next sample follows on.
    later = start + TILE_STEPS * x.shape[1] * x.shape[2]
    prefetch(x, later if later < x.size else later - x.size + x.shape[2])
    if remaining >= LANES:
        return load(x, start)
    store(spare, 0, 0)
    for lane in range(remaining):
        spare[lane] = x.flat[start + lane]
    return load(spare, 0)


@inlined
def unfit(values: Any, whole_numbers: bool) -> Any:
    """The lanes that hold NaN, infinity, or a fraction where `whole_numbers` are wanted."""
    return (rounded(values) if whole_numbers else values) - values != 0


@inlined
def any_unfit(x: Array, whole_numbers: bool, spare: Array) -> bool:
    for start in range(0, x.size, LANES):
        if bits(unfit(input_lanes(x, start, x.size - start, spare), whole_numbers)):
            return True
    return False


@inlined
def locate(plan: Plan, state: State, row: int, slot: int) -> Any:
    """Where the registers and the parameters of the vector at `slot` begin."""
    block = plan.parameters_at[np.uintp(slot) // np.uintp(LANES)]
    return row * state.registers.shape[1] + REGISTERS * slot, np.intp(block)


@inlined
def _fired_at(state: State, row: int, slot: int) -> Any:
    return np.uintp(row * state.fired.shape[1]) + np.uintp(slot) // np.uintp(LANES)


@inlined
def _fired(state: State, row: int, slot: int) -> Any:
    return mask_of(state.fired.flat[_fired_at(state, row, slot)])


@inlined
def take_drive(
    plan: Plan, state: State, scratch: Scratch, row: int, slot: int, offset: int, block: int, biased: bool
) -> Any:
    """The whole synaptic input of the vector at `offset` of a layer, clearing what it was summed in."""
    drive = load(scratch.sums, offset)
    store(scratch.sums, offset, 0)
    if biased:
        drive = drive + load(plan.parameters, block + CONSTANT)
    return drive + where(_fired(state, row, slot), load(plan.parameters, block + FEEDBACK), 0)


@inlined
def keep(state: State, row: int, slot: int, at: int, fired: Any, current: Any, voltage: Any) -> None:
    state.fired.flat[_fired_at(state, row, slot)] = bits(fired)
    store(state.registers, at + CURRENT, current)
    store(state.registers, at + VOLTAGE, voltage)


@inlined
def show(plan: Plan, state: State, scratch: Scratch, job: Job, row: int, layer: Any, frame: int) -> None:
    """Copy a layer's signals to the output and the traces, if any. `frame` is time * batch + sample."""
    plane, first = job.traces.size // _SIGNALS, np.uintp(frame * layer.outputs)
    for offset in range(0, layer.width if plane or layer.outputs else 0, LANES):
        slot = layer.start + offset
        at, spikes = (
            locate(plan, state, row, slot)[0],
            where(_fired(state, row, slot), filled(job.traces, 1), 0),
        )
        signals = spikes, load(state.registers, at + CURRENT), load(state.registers, at + VOLTAGE)
        for signal in range(_SIGNALS):
            if signal == layer.signal:
                store(scratch.shown, offset, signals[signal])
            if plane:
                store(job.traces, signal * plane + frame * job.traces.shape[3] + slot, signals[signal])
    for k in range(np.uintp(layer.outputs)):
        job.output[first + k] = np.float32(scratch.shown[plan.outputs[k]]) * plan.gains[k]
