"""The float simulator."""

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters import delivery, engine
from neurodyn_exporters.circuit import Circuit, to_circuit
from neurodyn_exporters.dense_delivery import multiply_tile
from neurodyn_exporters.engine import Job
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.kernel_simulator import KernelSimulator
from neurodyn_exporters.lanes import LANES, bits, filled, inlined, kernel, load, store, where
from neurodyn_exporters.layout import (
    CURRENT,
    FIRST_LAYER,
    INPUT_SOURCE,
    OWN_PARAMETERS,
    TILE_STEPS,
    VOLTAGE,
    Plan,
    Scratch,
    State,
    table,
)
from neurodyn_exporters.network import INPUT, Network
from neurodyn_exporters.ops import Array
from neurodyn_exporters.packing import Connection, Readout, lay_out
from neurodyn_exporters.simulator import Result

_ALPHA, _BETA, _DRIFT, _THRESHOLD, _V_RESET = range(OWN_PARAMETERS, OWN_PARAMETERS + 5 * LANES, LANES)


class Peaks(NamedTuple):
    """Each neuron's largest magnitudes in a run; the voltage is taken before any reset."""

    drive: Array
    current: Array
    voltage: Array


@kernel
def _simulate(
    plan: Plan, kinds: Array, job: Job, state: State, scratch: Scratch, first: int, end: int, resume: int
) -> bool:
    if resume >= 0 and engine.any_unfit(job.x, False, scratch.spare):
        return True
    (steps, batch, _), tiled, refused = job.x.shape, engine.wants_tiles(plan, job.x), False
    for sample in range(first, end):
        row = 0 if resume < 0 else sample
        if resume <= 0:
            engine.begin_sample(plan, state, scratch, row)
        for t in range(steps):
            step, frame, tile_row = max(resume, 0) + t, t * batch + sample, t % TILE_STEPS if tiled else -1
            for ahead in range(1 if tile_row < 0 else min(TILE_STEPS, steps - t) if tile_row == 0 else 0):
                refused |= _send_input(
                    plan, job, state, scratch, row, step, frame + ahead * batch, ahead if tiled else -1
                )
            if tile_row == 0:
                multiply_tile(plan, scratch)
            for number in range(len(kinds)):
                layer = plan.sources[FIRST_LAYER + number]
                delivery.gather(plan, state, scratch, row, layer, step, tile_row)
                _update(plan, job, state, scratch, layer, kinds[number], row, step)
                engine.show(plan, state, scratch, job, row, layer, frame)
    return refused


class Reference(KernelSimulator):
    """Runs a network in float32, event-driven and threaded over the batch. Never imports torch."""

    _kernel = _simulate

    def __init__(self, network: Network | Circuit, *, threads: int | None = None) -> None:
        if not isinstance(network, Network | Circuit):
            raise InputError(
                f"Reference takes a Network, not a {type(network).__name__}; see export and load"
            )
        circuit = to_circuit(network) if isinstance(network, Network) else network
        connections = [
            Connection(edge.source, layer.name, wiring, edge.delay_steps, layer.neuron.emits == "spikes")
            for layer in circuit.layers
            for edge, wiring in layer.connections.items()
        ]
        neurons = {layer.name: layer.neuron for layer in circuit.layers}
        layout = lay_out(
            math.prod(circuit.input_shape),
            {name: (n.alpha, n.beta, n.drift, n.threshold, n.v_reset) for name, n in neurons.items()},
            connections,
            Readout(circuit.output, neurons[circuit.output].emits, circuit.output_gain),
            np.float32,
            tiled=not any(c.delay_steps for c in connections if c.source == INPUT),
        )
        kinds = [(engine.RULES[n.reset], n.emits == "voltage") for n in neurons.values()]
        self._watching = False
        super().__init__(
            layout, table("rule emits_voltage", kinds), circuit.input_shape, circuit.output_shape, threads
        )

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        return Result(*self._run(x, record)[:3])

    def peaks(self, x: npt.ArrayLike) -> dict[str, Peaks]:
        """Run `x` and return each layer's peaks, without holding its traces in memory."""
        self._watching = True
        try:
            peaks = np.max(self._run(x, record=False)[3], axis=0)
        finally:
            self._watching = False
        return {name: Peaks(*peaks[:, self._layout.slots[name]]) for name in self._layers}

    def _extra(self) -> Array:
        return np.zeros((3, self._layout.width if self._watching else 0), np.float32)


@inlined
def _send_input(
    plan: Plan, job: Job, state: State, scratch: Scratch, row: int, step: int, frame: int, tile_row: int
) -> bool:
    """Send a frame as events, or to a row of the tile if one is given. Says whether it is unfit."""
    source, inputs = plan.sources[INPUT_SOURCE], job.x.shape[2]
    tail, unfit = delivery.event_list(state, row, source, step), filled(job.x, 0) != 0
    quiet = engine.input_was_quiet(plan, state, row, step)
    for slot in range(0, inputs, LANES):
        values = engine.input_lanes(job.x, frame * inputs + slot, inputs - slot, scratch.spare)
        unfit = unfit | engine.unfit(values, False)
        if tile_row >= 0:
            store(scratch.frames, tile_row * scratch.frames.shape[1] + slot, values)
        elif not quiet or bits(values != 0):
            tail = engine.emit(plan, state, tail, slot, values)
    delivery.close_events(state, row, source, step, tail)
    return bool(bits(unfit))


@inlined
def _update(
    plan: Plan, job: Job, state: State, scratch: Scratch, layer: Any, kind: Any, row: int, step: int
) -> None:
    rule, emits_voltage, start, parameters = kind.rule, kind.emits_voltage, layer.start, plan.parameters
    biased = step >= layer.constant_from
    tail, watched = delivery.event_list(state, row, layer, step), job.extra.shape[1]
    for offset in range(0, layer.width, LANES):
        slot = start + offset
        at, block = engine.locate(plan, state, row, slot)
        drive = engine.take_drive(plan, state, scratch, row, slot, offset, block, biased)
        old, threshold = load(state.registers, at + VOLTAGE), load(parameters, block + _THRESHOLD)
        current = load(parameters, block + _ALPHA) * load(state.registers, at + CURRENT) + drive
        decayed = load(parameters, block + _BETA) * old
        peak = engine.integrate(rule, old, decayed, current + load(parameters, block + _DRIFT), threshold)
        voltage = engine.after_spike(rule, old, peak, threshold, load(parameters, block + _V_RESET))
        engine.keep(state, row, slot, at, peak > threshold, current, voltage)
        if emits_voltage:
            tail = engine.emit(plan, state, tail, slot, voltage)
        if watched:
            _raise_peak(job.extra, slot, drive)
            _raise_peak(job.extra, watched + slot, current)
            _raise_peak(job.extra, 2 * watched + slot, peak)
    tail = engine.emit_spikes(plan, state, job, row, layer, tail, not emits_voltage, True)
    delivery.close_events(state, row, layer, step, tail)


@inlined
def _raise_peak(peaks: Array, at: int, values: Any) -> None:
    size = engine.magnitude(values)
    store(peaks, at, where(size > load(peaks, at), size, load(peaks, at)))
