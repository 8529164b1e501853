"""Kernel parts that keep each source's events, and choose how to carry them through synapses."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neurodyn_exporters.dense_delivery import deliver_dense, deliver_dense_spikes
from neurodyn_exporters.lanes import (
    INLINED,
    LANES,
    bits,
    inlined,
    load,
    store,
)
from neurodyn_exporters.layout import Plan, Scratch, State
from neurodyn_exporters.linked_delivery import close_up, deliver_linked, spread_events, sum_windows
from neurodyn_exporters.sums import move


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
def event_count(state: State, row: int, source: Any, step: int) -> Any:
    return state.event_counts.flat[_list_number(state, row, source, step)]


@inlined
def gather(
    plan: Plan, state: State, scratch: Scratch, row: int, layer: Any, step: int, tile_row: int
) -> None:
    """Add a layer's synaptic input at `step` to `scratch.sums`, which the caller clears as it takes it.

    That includes the layer's part of a row of the tile, unless `tile_row` is negative.
    """
    tile = tile_row * scratch.tile.shape[1] + layer.start
    for offset in range(0, layer.width if layer.tiled and tile_row >= 0 else 0, LANES):
        move(scratch.tile, tile + offset, scratch.sums, offset, 1, 0)
    for number in range(layer.first_group, layer.end_group):
        group = plan.groups[number]
        source, sent = plan.sources[group.source], step - group.delay
        count = event_count(state, row, source, sent)
        if sent >= 0 and count > 0:
            start = event_list(state, row, source, sent)
            first, end = np.uintp(start), np.uintp(start + count)
            if _delivered_as_spikes(plan, state, scratch, group, first, end):
                continue
            if group.dense:
                deliver_dense(plan.weights, state, group, first, end, scratch.sums)
                continue
            if count < group.busy_from:
                deliver_linked(plan, state, group, first, end, scratch.partial, True)
            else:
                spread_events(plan, state, scratch, source, group.bit, first, end)
                sum_windows(plan, group, scratch.sent, scratch.partial)
            close_up(group, scratch.partial, scratch.sums, 1)
    store(scratch.sums, layer.width, 0)


def _delivered_as_spikes(plan: Any, state: Any, scratch: Any, group: Any, first: Any, end: Any) -> Any:
    """Deliver integer events that share one value by adding weights in 16 bits, and say whether it could."""


@overload(_delivered_as_spikes, jit_options=INLINED)
def _delivered_as_spikes_overload(
    plan: Any, state: Any, scratch: Any, group: Any, first: Any, end: Any
) -> Any:
    def on_floats(plan: Any, state: Any, scratch: Any, group: Any, first: Any, end: Any) -> Any:
        return False

    def on_ints(plan: Any, state: Any, scratch: Any, group: Any, first: Any, end: Any) -> Any:
        start, stop, value = int(np.intp(first)), int(np.intp(end)), state.event_values.flat[first]
        if not group.spikes_at_once or stop - start >= group.spikes_busy_from:
            return False
        for event in range(start, stop, LANES):
            if bits(load(state.event_values, event) != value) & ((1 << min(stop - event, LANES)) - 1):
                return False
        if group.dense:
            deliver_dense_spikes(plan.weights, state, group, start, stop, scratch, value)
        else:
            deliver_linked(plan, state, group, first, end, scratch.shorts, False)
            close_up(group, scratch.shorts, scratch.sums, value)
        return True

    return on_floats if isinstance(state[0].dtype, types.Float) else on_ints
