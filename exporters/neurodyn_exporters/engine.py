"""Kernel parts that the float simulator and the emulator share: reset rules, events and recording."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn_exporters.delivery import close_events, event_list
from neurodyn_exporters.lanes import (
    HAS_AVX512,
    LANES,
    bits,
    count_ones,
    inlined,
    load,
    packed,
    prefetch,
    rounded,
    store,
    where,
)
from neurodyn_exporters.layout import (
    BIAS_SOURCE,
    CONSTANT,
    CURRENT,
    FEEDBACK,
    INPUT_SOURCE,
    SIGNALS,
    SPIKES,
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


_REGISTERS = len(SIGNALS)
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
    for slot in range(0, scratch.tile.size, LANES):  # the last tile may have run past the end
        store(scratch.tile, slot, 0)
    given, bias = plan.sources[INPUT_SOURCE], plan.sources[BIAS_SOURCE]
    for step in range(2):  # tiles stand in for these two lists, which an earlier run may have filled
        close_events(state, row, given, step, event_list(state, row, given, step))
    for step in range(bias.history_mask + 1):
        close_events(state, row, bias, step, event_list(state, row, bias, step) + 1)


@inlined
def _emit_neurons(plan: Plan, state: State, end: int, slot: int, active: Any) -> Any:
    """Append the `active` lanes of the neurons from `slot`, at `end`. Returns the new end."""
    # Packing is one instruction with AVX-512, and there a mispredicted branch would cost more.
    if HAS_AVX512 or bits(active):
        store(state.event_neurons, end, packed(load(plan.neuron_at, slot), active))
    return end + count_ones(bits(active))


@inlined
def emit(plan: Plan, state: State, end: int, slot: int, values: Any) -> Any:
    """The same for the non-zero lanes of `values`, which go with them."""
    active = values != 0
    if HAS_AVX512 or bits(active):
        store(state.event_values, end, packed(values, active))
    return _emit_neurons(plan, state, end, slot, active)


@inlined
def emit_spikes(plan: Plan, state: State, end: int, row: int, layer: Any) -> Any:
    """The same for a whole layer's spikes."""
    for slot in range(layer.start, layer.start + layer.width, LANES):
        fired = load(state.registers, locate(plan, state, row, slot)[0] + SPIKES) != 0
        end = _emit_neurons(plan, state, end, slot, fired)
    return end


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
    return row * state.registers.shape[1] + _REGISTERS * slot, np.intp(block)


@inlined
def tile_of(scratch: Scratch, layer: Any, tile_row: int) -> Any:
    """The flat index of a layer's part of a tile's row, or -1 if there is none."""
    return tile_row * scratch.tile.shape[1] + layer.start if layer.tiled and tile_row >= 0 else -1


@inlined
def take_drive(
    plan: Plan, state: State, scratch: Scratch, offset: int, at: int, block: int, tile: int, biased: bool
) -> Any:
    """The whole synaptic input of the vector at `offset` of a layer, clearing what it was summed in."""
    drive = load(scratch.sums, offset)
    store(scratch.sums, offset, 0)
    if tile >= 0:
        drive = drive + load(scratch.tile, tile + offset)
        store(scratch.tile, tile + offset, 0)
    if biased:
        drive = drive + load(plan.parameters, block + CONSTANT)
    return drive + where(load(state.registers, at + SPIKES) != 0, load(plan.parameters, block + FEEDBACK), 0)


@inlined
def keep(state: State, at: int, spikes: Any, current: Any, voltage: Any) -> None:
    store(state.registers, at + SPIKES, spikes)
    store(state.registers, at + CURRENT, current)
    store(state.registers, at + VOLTAGE, voltage)


@inlined
def show(plan: Plan, state: State, job: Job, row: int, layer: Any, frame: int) -> None:
    """Copy a layer's registers to the output and the traces, if any. `frame` is time * batch + sample."""
    origin, first = np.uintp(row * state.registers.shape[1]), np.uintp(frame * layer.outputs)
    for k in range(np.uintp(layer.outputs)):
        job.output[first + k] = np.float32(state.registers.flat[origin + plan.outputs[k]]) * plan.gains[k]
    plane = job.traces.size // _REGISTERS
    for slot in range(layer.start, layer.start + layer.width if plane else 0, LANES):
        at = locate(plan, state, row, slot)[0]
        for signal in range(_REGISTERS):
            lanes = load(state.registers, at + signal * LANES)
            store(job.traces, signal * plane + frame * job.traces.shape[3] + slot, lanes)
