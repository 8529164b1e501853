"""The fast integer simulator: Lava's fixed-point arithmetic, bit for bit, with the widths checked."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters import delivery, engine
from neurodyn_exporters.kernel_simulator import Job, KernelSimulator, Tally
from neurodyn_exporters.lanes import (
    LANES,
    bits,
    count_ones,
    filled,
    inlined,
    kernel,
    load,
    rounded,
    store,
    to_ints,
    where,
)
from neurodyn_exporters.layout import (
    FIRST_LAYER,
    INPUT_SOURCE,
    TILE_STEPS,
    Connection,
    Plan,
    State,
    lay_out,
    table,
)
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, as_input, require_finite
from neurodyn_hw_targets.host import decode
from neurodyn_hw_targets.program import Population, Program, require_program
from neurodyn_hw_targets.target import ACTIVATION_SHIFT, DECAY_BITS, STATE_BITS, UNITY

OVERFLOWS = ("accumulator", "current", "voltage", "payload")
_SIGNALS = ("spikes", "current", "voltage")
_HALF_RANGE = 1 << (STATE_BITS - 1)


class _Chip(NamedTuple):
    layers: Array
    keep_u: Array
    keep_v: Array
    bias: Array
    threshold: Array
    input_scales: Array
    input_range: Array
    limits: Array  # largest accumulator, largest state, steps to drain


class Emulator(KernelSimulator):
    """Runs a program as Lava would, event-driven and threaded over the batch, and counts overflows.

    Results do not depend on the batch size or on `threads`.
    """

    _dtype = np.int32

    def __init__(self, program: Program, *, threads: int | None = None) -> None:
        require_program(program)
        self.program, self.latency_steps = program, program.latency_steps
        populations, target = program.populations, program.target
        graded = {p.name for p in populations if p.payload_shift is not None}
        connections = [
            Connection(
                g.source, g.target, g.wiring, 1 + g.delay_steps, g.target not in graded, g.exponent, g.bit
            )
            for g in program.groups
        ]
        undelayed = program.drain_steps > 0 and not any(
            g.delay_steps for g in program.groups if g.source == INPUT
        )
        tiled = undelayed and max(program.input.high, -program.input.low) < 1 << 15
        sizes = {p.name: p.size for p in populations}
        layout = lay_out(math.prod(program.input.shape), sizes, connections, np.int16, tiled)
        widths = [(1 << (width - 1)) - 1 for width in (target.accumulator_bits, target.state_bits)]
        self._chip = _Chip(
            table("rule fires shift payload_limit depth signal", [self._describe(p) for p in populations]),
            layout.spread({p.name: UNITY - 1 - p.du for p in populations}, np.int32),
            layout.spread({p.name: UNITY - p.dv for p in populations}, np.int32),
            layout.spread({p.name: p.bias_mant << p.bias_exp for p in populations}, np.int32),
            layout.spread({p.name: p.vth << ACTIVATION_SHIFT for p in populations}, np.int32),
            layout.spread({INPUT: program.input.scales}, np.float32),
            np.array([program.input.low, program.input.high], np.float32),
            np.array([*widths, program.drain_steps]),
        )
        super().__init__(layout, program.input.shape, program.output.population, threads)

    def _describe(self, p: Population) -> tuple[int, ...]:
        output = self.program.output
        signal = _SIGNALS.index(output.signal) if p.name == output.population else -1
        shift = -1 if p.payload_shift is None else p.payload_shift
        return engine.RULES[p.reset], p.fires, shift, p.payload_limit, p.depth_steps, signal

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        # The kernel counts NaN as clipped, which saves a pass over clean input.
        x = as_input(x, self._input_shape, ("time", "batch"), check_finite=False)
        result, counts = self._run(x, record)
        (clipped, *_), *layers = np.sum(counts, axis=0).tolist()
        if clipped:
            require_finite(x)
        overflows = {
            name: {kind: count for kind, count in zip(OVERFLOWS, layer, strict=True) if count}
            for name, layer in zip(self._layers, layers, strict=True)
            if any(layer)
        }
        if not self.program.calibrated and (clipped or overflows):
            what = (
                f"layer {next(iter(overflows))!r} overflowed"
                if overflows
                else f"{clipped} inputs were clipped"
            )
            warnings.warn(f"{what}; compile with calibration data", stacklevel=2)
        return replace(result, clipped_inputs=clipped, overflows=overflows)

    def _advance(self, job: Job, state: State, tally: Tally, first: int, end: int, step: int) -> None:
        self.program.input.require_sendable(job.x[:, first:end])
        _emulate(self._layout.plan, self._chip, job, state, tally, first, end, step)

    def _extra(self) -> Array:
        """Clipped inputs in the first row, then each layer's overflows."""
        return np.zeros((1 + len(self._layers), len(OVERFLOWS)), np.int64)

    def _decode(self, signal: Array) -> Array:
        return decode(self.program.output, signal)


@kernel
def _emulate(
    plan: Plan, chip: _Chip, job: Job, state: State, tally: Tally, first: int, end: int, resume: int
) -> None:
    steps, batch, _ = job.x.shape
    open_loop = resume < 0
    for sample in range(first, end):
        row = 0 if open_loop else sample
        if resume <= 0:
            engine.begin_sample(plan, state, tally.scratch, row)
        for t in range(steps + chip.limits[2] if open_loop else steps):
            # Events are sent now and arrive in the next step. A tile is made in the step that it arrives.
            step, sent = max(resume, 0) + t, t - 1 if job.tiled else t
            tile_row = sent % TILE_STEPS if job.tiled and 0 <= sent < steps else -1
            for ahead in range(min(TILE_STEPS, steps - sent) if tile_row == 0 else 0 if job.tiled else 1):
                frame = (sent + ahead) * batch + sample if sent < steps else -1
                _send_input(plan, chip, job, state, tally, row, step, frame, ahead)
            if tile_row == 0:
                delivery.multiply_tile(plan, tally.scratch)
            for number in range(len(chip.layers)):
                shown = t - chip.layers[number].depth if open_loop else t
                frame = shown * batch + sample if 0 <= shown < steps else -1
                _update(plan, chip, job, state, tally, number, row, step, frame, tile_row)


@inlined
def _send_input(
    plan: Plan, chip: _Chip, job: Job, state: State, tally: Tally, row: int, step: int, frame: int, ahead: int
) -> None:
    """`host.encode`, fused with the search for events. A negative `frame` sends nothing."""
    source, inputs, clipped = plan.sources[INPUT_SOURCE], job.x.shape[2], 0
    low, high = chip.input_range[0], chip.input_range[1]
    tail = delivery.event_list(state, row, source, step)
    for slot in range(0, inputs if frame >= 0 else 0, LANES):
        values = rounded(
            engine.input_lanes(job.x, frame * inputs + slot, inputs - slot, tally.scratch.spare)
            * load(chip.input_scales, slot)
        )
        outside = bits((values < low) | (values > high))
        if outside:
            clipped += count_ones(outside)
            values = where(
                values > high, filled(job.x, high), where(values < low, filled(job.x, low), values)
            )
        if job.tiled:
            store(tally.scratch.frames, ahead * source.width + slot, to_ints(values))
        else:
            tail = engine.emit(plan, state, tail, slot, to_ints(values))
    engine.close_events(state, row, source, step, tail)
    tally.extra[0, 0] += clipped


@inlined
def _decay(value: Any, keep: Any) -> Any:
    """value * keep / 4096, truncated toward zero. The product is split so that it stays within 32 bits."""
    toward_zero = (value >> 31) & (UNITY - 1)
    return (value >> DECAY_BITS) * keep + (((value & (UNITY - 1)) * keep + toward_zero) >> DECAY_BITS)


@inlined
def _wrap(current: Any) -> Any:
    """Lava wraps once only, and into (-2**23, 2**23]."""
    raised = where(current < 1 - _HALF_RANGE, current + 2 * _HALF_RANGE, current)
    return where(current > _HALF_RANGE, current - 2 * _HALF_RANGE, raised)


@inlined
def _clip(value: Any, limit: int) -> Any:
    return where(value > limit, (value & 0) + limit, where(value < -limit, (value & 0) - limit, value))


@inlined
def _beyond(value: Any, limit: int) -> Any:
    return bits((value > limit) | (value < -limit))


@inlined
def _update(
    plan: Plan,
    chip: _Chip,
    job: Job,
    state: State,
    tally: Tally,
    number: int,
    row: int,
    step: int,
    frame: int,
    tile_row: int,
) -> None:
    """Advance one population. Steps with a negative `frame` are neither counted nor shown."""
    layer, kind = plan.sources[FIRST_LAYER + number], chip.layers[number]
    rule, fires, shift, signal, start = kind.rule, kind.fires, kind.shift, kind.signal, layer.start
    accumulator_limit, state_limit, payload_limit = chip.limits[0], chip.limits[1], kind.payload_limit
    biased, zero = step >= layer.constant_from, filled(state.spikes, 0)
    delivery.gather(plan, state, row, layer, step, tally.scratch.sums)
    tail = delivery.event_list(state, row, layer, step)
    for offset in range(0, layer.width, LANES):
        slot = start + offset
        at = row * state.voltage.shape[1] + slot
        drive = engine.take_drive(plan, state, tally.scratch, slot, offset, at, tile_row, biased)
        old, threshold, bias = load(state.voltage, at), load(chip.threshold, slot), load(chip.bias, slot)
        current = _decay(load(state.current, at), load(chip.keep_u, slot)) + (drive << ACTIVATION_SHIFT)
        decayed = _decay(old, load(chip.keep_v, slot))
        peak = engine.integrate(rule, old, decayed, current + bias, threshold)
        wide = bits((drive > accumulator_limit) | (drive < -accumulator_limit - 1))
        wrapped, saturated, clipped = _beyond(current, state_limit), _beyond(peak, state_limit), 0
        if wrapped | saturated:
            current = _wrap(current)
            peak = engine.integrate(rule, old, decayed, current + bias, threshold)
            saturated, peak = _beyond(peak, state_limit), _clip(peak, _HALF_RANGE - 1)
        voltage = engine.after_spike(rule, old, peak, threshold, zero)
        spikes = sent = where(peak > threshold, zero + 1, 0)
        if not fires:
            saturated |= bits(peak > threshold)
        if shift >= 0:
            clipped, sent = _beyond(voltage >> shift, payload_limit), _clip(voltage >> shift, payload_limit)
        store(state.spikes, at, spikes)
        store(state.current, at, current)
        store(state.voltage, at, voltage)
        tail = engine.emit(plan, state, tail, slot, sent)
        if frame >= 0:
            store(tally.spikes, slot, load(tally.spikes, slot) + spikes)
            engine.record(job.traces, frame, slot, spikes, current, voltage)
            if signal >= 0:
                shown = spikes if signal == 0 else current if signal == 1 else voltage
                store(job.output, frame * job.output.shape[2] + offset, shown)
            if wide | wrapped | saturated | clipped:
                _count_overflows(tally.extra, 1 + number, (wide, wrapped, saturated, clipped))
    engine.close_events(state, row, layer, step, tail)


@inlined
def _count_overflows(counts: Array, row: int, masks: Any) -> None:
    for kind in range(len(masks)):
        counts[row, kind] += count_ones(masks[kind])
