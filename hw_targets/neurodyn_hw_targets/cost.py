"""Operation counts in NeuroBench's terms, and the energy and time that they imply on a target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpy.typing as npt

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import Result, as_input
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.fit import Fit, fit
from neurodyn_hw_targets.host import encode
from neurodyn_hw_targets.program import BIAS, Population, Program, SynapseGroup, require_program

Line = tuple[str, int | None]  # a source, and a bit of it or None for its whole value
Range = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Activity:
    """What a program did on some samples. Add the activities of several batches to get the whole.

    Attributes:
        steps: Summed over the samples.
        events: For each line, how often each of its values was not zero.
        spikes: Of all the populations that fire.
        graded_input: Whether the input held anything but -1, 0 and 1.
    """

    samples: int
    steps: int
    events: dict[Line, Array]
    spikes: int
    graded_input: bool

    @classmethod
    def of(cls, program: Program, x: npt.ArrayLike, result: Result) -> Self:
        """From a (time, batch, ...) input and an integer simulator's result for it."""
        x = as_input(x, program.input.shape, ("time", "batch"))
        names = {population.name for population in program.populations}
        if result.spike_counts.keys() != names or result.output.shape[:2] != x.shape[:2]:
            raise InputError("the result is not of this program and input; pass Emulator(program).run(x)")
        sent, steps = encode(program.input, x)[0], x.shape[0] * x.shape[1]
        events: dict[Line, Array] = {(BIAS, None): np.array([steps])}
        for bit in {None, *(group.bit for group in program.groups)}:
            events[INPUT, bit] = np.count_nonzero(sent if bit is None else sent >> bit & 1, axis=(0, 1))
        events |= {(p.name, None): _messages(p, result, steps) for p in program.populations}
        spikes = sum(int(result.spike_counts[p.name].sum()) for p in program.populations if p.fires)
        return cls(x.shape[1], steps, events, spikes, bool(((x != 0) & (np.abs(x) != 1)).any()))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.samples + other.samples,
            self.steps + other.steps,
            {line: counts + other.events[line] for line, counts in self.events.items()},
            self.spikes + other.spikes,
            self.graded_input or other.graded_input,
        )


def _messages(population: Population, result: Result, steps: int) -> Array:
    """Without a recording, a population that sends its voltage is taken to send at every step."""
    if population.payload_shift is None:
        return result.spike_counts[population.name].ravel().astype(np.int64)
    if trace := result.traces.get(population.name):
        return np.asarray(np.count_nonzero(trace.voltage >> population.payload_shift, axis=(0, 1)))
    return np.full(population.size, steps)


@dataclass(frozen=True)
class Inference:
    """Means per sample. Energy and time are estimates, as (low, high).

    Attributes:
        accumulates: NeuroBench's effective ACs: a spike meeting a non-zero weight of the model.
        multiply_accumulates: Its effective MACs: the same for a graded value.
        overhead_ops: What the mapping adds: bias lines, reset synapses, second groups and bit planes.
        synaptic_ops: The sum of those three, which is what the chip does.
        dense_ops: The model's operations if no weight or activation were zero.
        activation_sparsity: The fraction of the firing neurons' steps without a spike.
        neuron_updates: Over the input's steps and the latency.
    """

    steps: float
    accumulates: float
    multiply_accumulates: float
    overhead_ops: float
    synaptic_ops: float
    dense_ops: float
    spikes: float
    activation_sparsity: float
    neuron_updates: float
    energy_j: Range
    time_s: Range


@dataclass(frozen=True)
class Cost:
    """What a program costs on its target.

    Attributes:
        basis: Whose costs per operation the estimates use.
        synapses: Non-zero ones on the chip, with shared weights counted at each use.
        connection_sparsity: The fraction of the model's weights that are zero, shared ones counted once.
        footprint_bytes: Weights, shared ones once, and two registers per neuron, at the target's widths.
        step_energy_j, step_time_s: Estimates for one step, from a silent network to one that always fires.
        inference: None if no activity was given.
    """

    basis: str
    neurons: int
    synapses: int
    connection_sparsity: float
    footprint_bytes: int
    dense_ops_per_step: int
    latency_steps: int
    step_energy_j: Range
    step_time_s: Range
    inference: Inference | None = None


def cost(program: Program, activity: Activity | None = None, *, placement: Fit | None = None) -> Cost:
    """Count operations and estimate their cost. `placement` saves working out `fit(program)` again."""
    require_program(program)
    target, placement = program.target, placement or fit(program)
    weights = [used for _, used in _model_weights(program)]
    entries, neurons = sum(w.kernel.size for w in weights), sum(p.size for p in program.populations)
    busiest = {_line(group): np.ones(group.wiring.shape[1]) for group in program.groups}
    silent = {line: counts * (line[0] == BIAS) for line, counts in busiest.items()}
    low, high = _estimate(program, placement, silent, 1), _estimate(program, placement, busiest, 1)
    static = Cost(
        basis=target.cost_basis,
        neurons=neurons,
        synapses=sum(group.wiring.synapses for group in program.groups),
        connection_sparsity=1 - sum(int(w.kernel.sum()) for w in weights) / entries if entries else 0.0,
        footprint_bytes=_footprint_bytes(program),
        dense_ops_per_step=sum(len(w.taps) * math.prod(w.kernel.shape[1:]) for w in weights),
        latency_steps=program.latency_steps,
        step_energy_j=(low[0][0], high[0][1]),
        step_time_s=(low[1][0], high[1][1]),
    )
    if activity is None:
        return static
    return replace(static, inference=_inference(program, placement, activity, static))


def _inference(program: Program, placement: Fit, activity: Activity, static: Cost) -> Inference:
    events = {line: counts / activity.samples for line, counts in activity.events.items()}
    steps = activity.steps / activity.samples
    graded = {p.name: p.payload_shift is not None for p in program.populations} | {
        INPUT: activity.graded_input
    }
    own = {False: 0.0, True: 0.0}
    for source, used in _model_weights(program):
        own[graded[source]] += _operations(used, events[source, None])
    total = sum(_operations(group.wiring, events[_line(group)]) for group in program.groups)
    firing = sum(p.size for p in program.populations if p.fires)
    energy_j, time_s = _estimate(program, placement, events, steps + program.latency_steps)
    return Inference(
        steps=steps,
        accumulates=own[False],
        multiply_accumulates=own[True],
        overhead_ops=total - own[False] - own[True],
        synaptic_ops=total,
        dense_ops=static.dense_ops_per_step * steps,
        spikes=activity.spikes / activity.samples,
        activation_sparsity=1 - activity.spikes / (firing * activity.steps) if firing else 0.0,
        neuron_updates=static.neurons * (steps + program.latency_steps),
        energy_j=energy_j,
        time_s=time_s,
    )


def _estimate(
    program: Program, placement: Fit, events: dict[Line, Array], steps: float
) -> tuple[Range, Range]:
    """Energy and time. A layer's cores share its work evenly. Layers overlap at best, and queue at worst."""
    target, layers = program.target, placement.layers
    operations = dict.fromkeys((layer.name for layer in layers), 0.0)
    for group in program.groups:
        operations[group.target] += _operations(group.wiring, events[_line(group)])
    ops, updates = np.array([(operations[layer.name], layer.neurons * steps) for layer in layers]).T[
        ..., None
    ]
    messages = sum(events[line].sum() for line in {_line(group) for group in program.groups})
    layer_pj = ops * target.synaptic_op_pj + updates * target.neuron_update_pj
    low_j, high_j = (layer_pj.sum(axis=0) + np.multiply(messages, target.spike_pj)) * 1e-12
    core_ns = (ops * target.synaptic_op_ns + updates * target.neuron_update_ns) / [[x.cores] for x in layers]
    work_ns = np.array([core_ns[:, 0].max(), core_ns[:, 1].sum()])
    low_s, high_s = (work_ns + np.multiply(steps, target.barrier_ns)) * 1e-9
    return (float(low_j), float(high_j)), (float(low_s), float(high_s))


def _line(group: SynapseGroup) -> Line:
    return group.source, group.bit


def _operations(wiring: Wiring, events: Array) -> float:
    """How many non-zero weights the events on each input line meet."""
    fan_out = wiring.with_kernel(np.count_nonzero(wiring.kernel, axis=2)[..., None])
    return float((fan_out @ events).sum())


def _model_weights(program: Program) -> Iterator[tuple[str, Wiring]]:
    """Each connection's source and where its weights are not zero, once for all its groups and bit planes."""
    connections: dict[tuple[str, str, int], list[Wiring]] = {}
    for group in program.groups:
        if group.role == "weights":
            connections.setdefault((group.source, group.target, group.delay_steps), []).append(group.wiring)
    for (source, *_), (first, *others) in connections.items():
        used = first.with_kernel(first.kernel != 0)
        for other in others:
            used = _union(used, other.with_kernel(other.kernel != 0))
        yield source, used


def _union(a: Wiring, b: Wiring) -> Wiring:
    links = ("sources", "targets", "taps")
    if a.kernel.shape == b.kernel.shape and all(np.array_equal(getattr(a, n), getattr(b, n)) for n in links):
        return a.with_kernel(a.kernel | b.kernel)
    both = a.plus(b)
    return both.with_kernel(both.kernel != 0)


def _footprint_bytes(program: Program) -> int:
    """NeuroBench counts the model's zero weights too. The mapping's own zeros are left out."""
    weights = sum(used.kernel.size - int(used.kernel.sum()) for _, used in _model_weights(program))
    weights += sum(int(np.count_nonzero(group.wiring.kernel)) for group in program.groups)
    registers = 2 * sum(population.size for population in program.populations)
    return math.ceil((weights * program.target.weight_bits + registers * program.target.state_bits) / 8)
