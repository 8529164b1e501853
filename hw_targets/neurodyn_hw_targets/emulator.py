"""The fast integer simulator: Lava's fixed-point arithmetic, bit for bit, with the widths checked."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters import delivery, engine
from neurodyn_exporters.dense_delivery import multiply_tile
from neurodyn_exporters.engine import Job
from neurodyn_exporters.kernel_simulator import KernelSimulator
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
    CURRENT,
    FIRST_LAYER,
    INPUT_SOURCE,
    OWN_PARAMETERS,
    TILE_STEPS,
    VOLTAGE,
    Layout,
    Plan,
    Scratch,
    State,
    table,
)
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.packing import Connection, Readout, lay_out
from neurodyn_exporters.simulator import Result
from neurodyn_hw_targets.program import Population, Program, require_program
from neurodyn_hw_targets.target import ACTIVATION_SHIFT, DECAY_BITS, STATE_BITS, UNITY

OVERFLOWS = ("accumulator", "current", "voltage", "payload")
_KEEP_U, _KEEP_V, _THRESHOLD = range(OWN_PARAMETERS, OWN_PARAMETERS + 3 * LANES, LANES)
_PAYLOAD = OVERFLOWS.index("payload")
_STOCK = engine.RULES["zero"], 1, -1  # the rule, `fires` and `shift` of Lava's own LIF
_SUBTRACTING = -1, 1  # its keeps when u holds the membrane
_HALF_RANGE = 1 << (STATE_BITS - 1)


class _Chip(NamedTuple):
    kinds: Array
    bias: Array  # apart from the other parameters, since it differs between the neurons of a channel
    input_scales: Array
    input_low: float
    input_high: float
    whole_numbers: bool
    accumulator_limit: int
    state_limit: int
    drain_steps: int


@kernel
def _emulate(
    plan: Plan, chip: _Chip, job: Job, state: State, scratch: Scratch, first: int, end: int, resume: int
) -> bool:
    open_loop = resume < 0
    if not open_loop and engine.any_unfit(job.x, chip.whole_numbers, scratch.spare):
        return True
    (steps, batch, _), tiled, refused = job.x.shape, engine.wants_tiles(plan, job.x), False
    for sample in range(first, end):
        row = 0 if open_loop else sample
        if resume <= 0:
            engine.begin_sample(plan, state, scratch, row)
        for t in range(steps + chip.drain_steps if open_loop else steps):
            # Events are sent now and arrive in the next step. A tile is made in the step that it arrives.
            step, sent = max(resume, 0) + t, t - 1 if tiled else t
            tile_row = sent % TILE_STEPS if tiled and 0 <= sent < steps else -1
            for ahead in range(min(TILE_STEPS, steps - sent) if tile_row == 0 else 0 if tiled else 1):
                frame = (sent + ahead) * batch + sample if sent < steps else -1
                refused |= _send_input(
                    plan, chip, job, state, scratch, row, step, frame, ahead if tiled else -1
                )
            if tile_row == 0:
                multiply_tile(plan, scratch)
            for number in range(len(chip.kinds)):
                layer = plan.sources[FIRST_LAYER + number]
                shown = t - chip.kinds[number].depth if open_loop else t
                delivery.gather(plan, state, scratch, row, layer, step, tile_row)
                _update(plan, chip, job, state, scratch, number, row, step, 0 <= shown < steps)
                if 0 <= shown < steps:
                    engine.show(plan, state, scratch, job, row, layer, shown * batch + sample)
    return refused


class Emulator(KernelSimulator):
    """Runs a program as Lava would, event-driven and threaded over the batch, and counts overflows.

    Results do not depend on the batch size or on `threads`.
    """

    _kernel = _emulate

    def __init__(self, program: Program, *, threads: int | None = None) -> None:
        require_program(program)
        self.program, self.latency_steps = program, program.latency_steps
        layout, form, target = _lay_out(program), program.input, program.target
        chip = _Chip(
            table(
                "rule fires shift payload_limit depth keep_u keep_v",
                [_describe(p) for p in program.populations],
            ),
            layout.spread({p.name: p.bias_mant << p.bias_exp for p in program.populations}, np.int32),
            layout.spread({INPUT: form.scales}, np.float32),
            float(form.low),
            float(form.high),
            bool(form.whole_numbers),
            (1 << (int(target.accumulator_bits) - 1)) - 1,
            (1 << (int(target.state_bits) - 1)) - 1,
            int(program.drain_steps),
        )
        super().__init__(layout, chip, form.shape, program.output.shape, threads)

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        output, traces, spike_counts, counts = self._run(x, record)
        (clipped, *_), *layers = sum(counts[1:], counts[0]).tolist()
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
        return Result(output, traces, spike_counts, clipped, overflows)

    def _refuse(self, x: Array) -> None:
        super()._refuse(x)
        self.program.input.require_sendable(x)

    def _extra(self) -> Array:
        """Clipped inputs in the first row, then each layer's overflows."""
        return np.zeros((1 + len(self._layers), len(OVERFLOWS)), np.int64)


def _lay_out(program: Program) -> Layout:
    graded = {p.name: p.payload_limit for p in program.populations if p.payload_shift is not None}
    largest = graded | {INPUT: max(program.input.high, -program.input.low)}
    connections = [
        Connection(
            g.source,
            g.target,
            g.wiring,
            1 + g.delay_steps,
            g.target not in graded,
            g.exponent,
            g.bit,
            narrow=g.bit is not None or largest.get(g.source, 1) < 1 << 15,
        )
        for g in program.groups
    ]
    connections = [c if c.source in largest else _halved(c) for c in connections]
    layers = {p.name: (*_kept(p), np.full(p.size, p.vth << ACTIVATION_SHIFT)) for p in program.populations}
    readout = Readout(program.output.population, program.output.signal, program.output.gain)
    undelayed = program.drain_steps > 0 and not any(
        g.delay_steps for g in program.groups if g.source == INPUT
    )
    return lay_out(math.prod(program.input.shape), layers, connections, readout, np.int16, undelayed)


def _halved(c: Connection) -> Connection:
    """Weights of mixed sign are even. Twice as many of their halves can be summed in 16 bits."""
    if (c.wiring.kernel & 1).any():
        return c
    return c._replace(wiring=c.wiring.with_kernel(c.wiring.kernel >> 1), exponent=c.exponent + 1)


def _kept(p: Population) -> tuple[Array, Array]:
    """The 4096ths of u and of v that a step keeps."""
    return UNITY - 1 - p.du, UNITY - p.dv


def _describe(p: Population) -> tuple[int, ...]:
    shift = -1 if p.payload_shift is None else p.payload_shift
    shared = (keep[0] if (keep == keep[0]).all() else -1 for keep in _kept(p))
    return engine.RULES[p.reset], p.fires, shift, p.payload_limit, p.depth_steps, *shared


@inlined
def _send_input(
    plan: Plan,
    chip: _Chip,
    job: Job,
    state: State,
    scratch: Scratch,
    row: int,
    step: int,
    frame: int,
    tile_row: int,
) -> bool:
    """`host.encode`, fused with the search for events, or into a row of the tile if one is given.

    A negative `frame` sends nothing. Says whether the frame is unfit.
    """
    source, inputs, clipped = plan.sources[INPUT_SOURCE], job.x.shape[2], 0
    low, high = filled(job.x, chip.input_low), filled(job.x, chip.input_high)
    tail, unfit = delivery.event_list(state, row, source, step), 0
    quiet = tile_row < 0 and engine.input_was_quiet(plan, state, row, step)
    for slot in range(0, inputs if frame >= 0 else 0, LANES):
        given = engine.input_lanes(job.x, frame * inputs + slot, inputs - slot, scratch.spare)
        if quiet and not bits(given != 0):
            continue
        values = rounded(given * load(chip.input_scales, slot))
        outside = bits((values < low) | (values > high))  # as NaN and infinity are
        if outside or chip.whole_numbers:
            unfit |= bits(engine.unfit(given, chip.whole_numbers))
            clipped += count_ones(outside)
            values = where(values > high, high, where(values < low, low, values))
        if tile_row >= 0:
            store(scratch.frames, tile_row * scratch.frames.shape[1] + slot, to_ints(values))
        else:
            tail = engine.emit(plan, state, tail, slot, to_ints(values))
    delivery.close_events(state, row, source, step, tail)
    job.extra[0, 0] += clipped
    return bool(unfit)


@inlined
def _decay(value: Any, keep: Any, shared: int) -> Any:
    """value * keep / 4096, truncated toward zero. The product is split so that it stays within 32 bits.

    `shared` is the whole layer's `keep`, or -1. Most layers keep all or next to nothing of one register.
    """
    toward_zero = (value >> 31) & (UNITY - 1)
    if not shared & (UNITY - 2):
        return value if shared == UNITY else (value + toward_zero) >> DECAY_BITS if shared else value & 0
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
    scratch: Scratch,
    number: int,
    row: int,
    step: int,
    counted: bool,
) -> None:
    """Advance one population. Its spikes and overflows add to the totals only if the step is `counted`.

    The usual kinds are spelled out as constants, so that each compiles to a loop without their branches.
    """
    layer, kind = plan.sources[FIRST_LAYER + number], chip.kinds[number]
    place, own = (
        (plan, chip, job, state, scratch, number, row, step, counted),
        (kind.rule, kind.fires, kind.shift),
    )
    if own == _STOCK and kind.keep_v == _SUBTRACTING[1]:
        tail = _advance(*place, _STOCK, _SUBTRACTING)
    elif own == _STOCK and kind.keep_u == 0:
        tail = _advance(*place, _STOCK, (kind.keep_u & 0, kind.keep_v))
    else:
        tail = _advance(*place, own, (kind.keep_u, kind.keep_v))
    tail = engine.emit_spikes(plan, state, job, row, layer, tail, kind.shift < 0, counted)
    delivery.close_events(state, row, layer, step, tail)


@inlined
def _advance(
    plan: Plan,
    chip: _Chip,
    job: Job,
    state: State,
    scratch: Scratch,
    number: int,
    row: int,
    step: int,
    counted: bool,
    kind: Any,
    keeps: Any,
) -> Any:
    """Returns the end of the population's graded events."""
    layer, payload_limit = plan.sources[FIRST_LAYER + number], chip.kinds[number].payload_limit
    (rule, fires, shift), (keep_u, keep_v), start, biased = (
        kind,
        keeps,
        layer.start,
        step >= layer.constant_from,
    )
    tail, zero = delivery.event_list(state, row, layer, step), filled(job.spikes, 0)
    for offset in range(0, layer.width, LANES):
        slot = start + offset
        at, block = engine.locate(plan, state, row, slot)
        drive = engine.take_drive(plan, state, scratch, row, slot, offset, block, biased)
        old, threshold = load(state.registers, at + VOLTAGE), load(plan.parameters, block + _THRESHOLD)
        kept = _decay(load(state.registers, at + CURRENT), load(plan.parameters, block + _KEEP_U), keep_u)
        current, bias = kept + (drive << ACTIVATION_SHIFT), load(chip.bias, slot)
        decayed = _decay(old, load(plan.parameters, block + _KEEP_V), keep_v)
        peak = engine.integrate(rule, old, decayed, current + bias, threshold)
        if _may_overflow(chip, drive, current, peak) or not fires:
            wide = bits((drive > chip.accumulator_limit) | (drive < -chip.accumulator_limit - 1))
            wrapped, saturated = _beyond(current, chip.state_limit), _beyond(peak, chip.state_limit)
            if wrapped | saturated:
                current = _wrap(current)
                peak = engine.integrate(rule, old, decayed, current + bias, threshold)
                saturated, peak = _beyond(peak, chip.state_limit), _clip(peak, _HALF_RANGE - 1)
            saturated |= 0 if fires else bits(peak > threshold)
            for column, lanes in enumerate((wide, wrapped, saturated)):
                job.extra[1 + number, column] += counted * count_ones(lanes)
        voltage = engine.after_spike(rule, old, peak, threshold, zero)
        engine.keep(state, row, slot, at, peak > threshold, current, voltage)
        if shift >= 0:
            tail = engine.emit(plan, state, tail, slot, _clip(voltage >> shift, payload_limit))
            job.extra[1 + number, _PAYLOAD] += counted * count_ones(_beyond(voltage >> shift, payload_limit))
    return tail


@inlined
def _may_overflow(chip: _Chip, drive: Any, current: Any, peak: Any) -> Any:
    """One test for the three widths, whose limits are each a power of two less one."""
    states = (engine.magnitude(current) | engine.magnitude(peak)) & ~chip.state_limit
    return bits(states | (engine.magnitude(drive) & ~chip.accumulator_limit) != 0)
