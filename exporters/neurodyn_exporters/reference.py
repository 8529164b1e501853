"""The float simulator."""

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn_exporters import delivery, engine
from neurodyn_exporters.circuit import Circuit, to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.kernel_simulator import Job, KernelSimulator, Tally
from neurodyn_exporters.lanes import LANES, filled, inlined, kernel, load, store, where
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
from neurodyn_exporters.network import INPUT, Network
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, as_input


class Peaks(NamedTuple):
    """Each neuron's largest magnitudes in a run; the voltage is taken before any reset."""

    drive: Array
    current: Array
    voltage: Array


class _Neurons(NamedTuple):
    layers: Array
    alpha: Array
    beta: Array
    drift: Array
    threshold: Array
    v_reset: Array


class Reference(KernelSimulator):
    """Runs a network in float32, event-driven and threaded over the batch. Never imports torch."""

    _dtype = np.float32

    def __init__(self, network: Network | Circuit, *, threads: int | None = None) -> None:
        if not isinstance(network, Network | Circuit):
            raise InputError(
                f"Reference takes a Network, not a {type(network).__name__}; see export and load"
            )
        self._circuit = circuit = to_circuit(network) if isinstance(network, Network) else network
        connections = [
            Connection(edge.source, layer.name, wiring, edge.delay_steps, layer.neuron.emits == "spikes")
            for layer in circuit.layers
            for edge, wiring in layer.connections.items()
        ]
        sizes = {layer.name: layer.size for layer in circuit.layers}
        undelayed = not any(c.delay_steps for c in connections if c.source == INPUT)
        layout = lay_out(math.prod(circuit.input_shape), sizes, connections, np.float32, undelayed)
        neurons = {layer.name: layer.neuron for layer in circuit.layers}
        rows = [
            (engine.RULES[n.reset], n.emits == "voltage", name == circuit.output)
            for name, n in neurons.items()
        ]
        parameters = (
            layout.spread({name: getattr(neuron, field) for name, neuron in neurons.items()}, np.float32)
            for field in _Neurons._fields[1:]
        )
        layers = table("rule emits_voltage is_output", rows)
        self._neurons = _Neurons(layers, *parameters)
        self._watching = False
        super().__init__(layout, circuit.input_shape, circuit.output, threads)

    def run(self, x: npt.ArrayLike, *, record: bool = False) -> Result:
        return self._run(as_input(x, self._input_shape, ("time", "batch")), record)[0]

    def peaks(self, x: npt.ArrayLike) -> dict[str, Peaks]:
        """Run `x` and return each layer's peaks, without holding its traces in memory."""
        self._watching = True
        try:
            peaks = np.max(self._run(as_input(x, self._input_shape, ("time", "batch")), False)[1], axis=0)
        finally:
            self._watching = False
        return {name: Peaks(*peaks[:, self._layout.slots[name]]) for name in self._layers}

    def _advance(self, job: Job, state: State, tally: Tally, first: int, end: int, step: int) -> None:
        _simulate(self._layout.plan, self._neurons, job, state, tally, first, end, step)

    def _extra(self) -> Array:
        return np.zeros((3, self._layout.width if self._watching else 0), np.float32)

    def _decode(self, signal: Array) -> Array:
        return (signal * self._circuit.output_gain).reshape(*signal.shape[:-1], *self._circuit.output_shape)


@kernel
def _simulate(
    plan: Plan, neurons: _Neurons, job: Job, state: State, tally: Tally, first: int, end: int, resume: int
) -> None:
    steps, batch, _ = job.x.shape
    for sample in range(first, end):
        row = 0 if resume < 0 else sample
        if resume <= 0:
            engine.begin_sample(plan, state, tally.scratch, row)
        for t in range(steps):
            step, frame, tile_row = (
                max(resume, 0) + t,
                t * batch + sample,
                t % TILE_STEPS if job.tiled else -1,
            )
            for ahead in range(1 if tile_row < 0 else min(TILE_STEPS, steps - t) if tile_row == 0 else 0):
                _send_input(plan, job, state, tally, row, step, frame + ahead * batch, ahead)
            if tile_row == 0:
                delivery.multiply_tile(plan, tally.scratch)
            for number in range(len(neurons.layers)):
                _update(plan, neurons, job, state, tally, number, row, step, frame, tile_row)


@inlined
def _send_input(
    plan: Plan, job: Job, state: State, tally: Tally, row: int, step: int, frame: int, ahead: int
) -> None:
    source, inputs = plan.sources[INPUT_SOURCE], job.x.shape[2]
    tail = delivery.event_list(state, row, source, step)
    for slot in range(0, inputs, LANES):
        values = engine.input_lanes(job.x, frame * inputs + slot, inputs - slot, tally.scratch.spare)
        if job.tiled:
            store(tally.scratch.frames, ahead * source.width + slot, values)
        else:
            tail = engine.emit(plan, state, tail, slot, values)
    engine.close_events(state, row, source, step, tail)


@inlined
def _update(
    plan: Plan,
    neurons: _Neurons,
    job: Job,
    state: State,
    tally: Tally,
    number: int,
    row: int,
    step: int,
    frame: int,
    tile_row: int,
) -> None:
    layer, kind = plan.sources[FIRST_LAYER + number], neurons.layers[number]
    rule, emits_voltage, is_output, start = kind.rule, kind.emits_voltage, kind.is_output, layer.start
    biased = step >= layer.constant_from
    delivery.gather(plan, state, row, layer, step, tally.scratch.sums)
    tail = delivery.event_list(state, row, layer, step)
    for offset in range(0, layer.width, LANES):
        slot = start + offset
        at = row * state.voltage.shape[1] + slot
        drive = engine.take_drive(plan, state, tally.scratch, slot, offset, at, tile_row, biased)
        old, threshold = load(state.voltage, at), load(neurons.threshold, slot)
        current = load(neurons.alpha, slot) * load(state.current, at) + drive
        decayed = load(neurons.beta, slot) * old
        peak = engine.integrate(rule, old, decayed, current + load(neurons.drift, slot), threshold)
        voltage = engine.after_spike(rule, old, peak, threshold, load(neurons.v_reset, slot))
        spikes = where(peak > threshold, filled(state.spikes, 1), 0)
        sent = voltage if emits_voltage else spikes
        store(state.spikes, at, spikes)
        store(state.current, at, current)
        store(state.voltage, at, voltage)
        store(
            tally.spikes, slot, load(tally.spikes, slot) + where(peak > threshold, filled(tally.spikes, 1), 0)
        )
        tail = engine.emit(plan, state, tail, slot, sent)
        engine.record(job.traces, frame, slot, spikes, current, voltage)
        if is_output:
            store(job.output, frame * job.output.shape[2] + offset, sent)
        width = tally.extra.shape[1]
        if width:
            _raise_peak(tally.extra, slot, drive)
            _raise_peak(tally.extra, width + slot, current)
            _raise_peak(tally.extra, 2 * width + slot, peak)
    engine.close_events(state, row, layer, step, tail)


@inlined
def _raise_peak(peaks: Array, at: int, values: Any) -> None:
    size = where(values < 0, values * -1, values)
    store(peaks, at, where(size > load(peaks, at), size, load(peaks, at)))
