"""Holds an exported network to its model, layer by layer, on inputs that make every layer spike."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodyn_exporters.errors import ExportError
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array, Neuron
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Result, Trace, as_array
from neurodyn_exporters.ties import ROUNDING, near_threshold, tolerance
from neurodyn_exporters.torch_convention import with_batch
from neurodyn_exporters.torch_loop import plain_loop
from neurodyn_exporters.torch_network import to_network
from neurodyn_exporters.torch_sandbox import sandbox, tensors_in
from neurodyn_exporters.torch_simulator import SnnTorch

PROBE_STEPS = 16
PROBE_AMPLITUDES = (0.3, 1.0, 3.0, 10.0, -3.0, 50.0)


def verify(network: Network, model: SnnTorch) -> None:
    """Raise ExportError unless `network` behaves as `model`, whose thresholds may be lowered on the way.

    No input can wake a layer behind weak weights, since spikes are bounded. So the thresholds of silent
    layers are lowered, in the model's private copy, and it is converted and compared again.
    """
    x = _probes(model)
    if network.readout is not None:
        _verify_readout(network, model)
    for _ in network.nodes:
        expected = model.run(x, record=True)
        require_same(network, expected, Reference(network).run(x, record=True))
        if not _wake_silent_layers(network, model, expected):
            return
        network = to_network(model.graph, network.dt)


def _probes(model: SnnTorch) -> Array:
    """The sample itself, and noise on its scale at several amplitudes."""
    how, generator = model.convention, np.random.default_rng(0)
    steps = PROBE_STEPS if how.steps is None else max(how.steps, PROBE_STEPS * how.follows_input)
    sample = as_array(model.sample[torch.arange(steps) % len(model.sample), :2])
    static = how.steps is not None and how.time_axis is None
    noise = generator.uniform(-0.5, 1, (1 if static else steps, len(PROBE_AMPLITUDES), *how.input_shape))
    amplitudes = np.reshape(PROBE_AMPLITUDES, (-1, *[1] * len(how.input_shape))) * (np.abs(sample).max() or 1)
    noise = np.broadcast_to(noise * amplitudes, (steps, *noise.shape[1:]))
    return as_array(np.concatenate([sample, noise], axis=1))


def _wake_silent_layers(network: Network, model: SnnTorch, result: Result) -> bool:
    firing = {n.name for n in network.nodes if isinstance(n.op, Neuron) and np.isfinite(n.op.threshold).all()}
    woken = False
    for node in model.graph.nodes:
        neuron: Any = node.operation.module
        if node.operation.kind == "neuron" and node.name in firing:
            trace = result.traces[node.name]
            if not trace.spikes.any() and (peak := float(trace.voltage.max())) > 0:
                neuron.threshold.data = torch.full_like(neuron.threshold, 0.37 * peak, dtype=torch.float32)
                woken = True
    return woken


def _verify_readout(network: Network, model: SnnTorch) -> None:
    """The steps that the simulator shows have to add up to what the model itself returns."""
    probes = torch.tensor(_probes(model)[: network.steps])
    x = with_batch(probes, model.convention.fixed_batch or probes.shape[1])
    steps = model.run(x).output
    with torch.no_grad(), sandbox(model.model):
        returned: Tensor = tensors_in(plain_loop(model.model, x, model.convention))[0]
    reduced = {"sum": steps.sum(0), "mean": steps.mean(0), "last": steps[-1]}[str(network.readout)]
    found = as_array(returned).reshape(reduced.shape)
    if not np.allclose(found, reduced, rtol=ROUNDING, atol=ROUNDING * np.abs(steps).max()):
        raise _differs("the model's result", f"it is not the {network.readout} of its steps")


def require_same(network: Network, expected: Result, found: Result) -> Array:
    """Compare two recorded runs. Gives, as (time, batch), where no tie at a threshold had parted them yet."""
    layers = {n.name: n.op for n in network.nodes if isinstance(n.op, Neuron) and n.name in expected.traces}
    together = np.ones(expected.output.shape[:2], bool)
    faults = {
        name: _compare_layer(op, network.shapes[name], expected.traces[name], found.traces[name])
        for name, op in layers.items()
    }
    # A tie excuses later steps everywhere, and its own step in the layers after it.
    for _, tied in faults.values():
        together[1:] &= ~np.logical_or.accumulate(tied)[:-1]
    firsts = []
    for name, (wrong, tied) in faults.items():
        firsts += [(int(step), name) for step in np.nonzero(wrong & together)[0][:1]]
        together &= ~tied
    if firsts:
        step, name = min(firsts, key=lambda first: first[0])
        raise _differs(f"layer {name!r}", f"its spikes or membrane differ from the model's at step {step}")
    outputs = [result.output.reshape(*together.shape, -1) for result in (expected, found)]
    if expected.output.shape != found.output.shape or (_apart(*outputs).any(axis=2) & together).any():
        raise _differs(f"layer {network.output!r}", "its output differs from the model's")
    return together


def _apart(expected: Array, found: Array) -> Array:
    return np.asarray(~(np.abs(expected - found) <= tolerance(expected)))


def _compare_layer(op: Neuron, shape: tuple[int, ...], expected: Trace, found: Trace) -> tuple[Array, Array]:
    """As (time, batch): where the layer is wrong, and where it parts within rounding of its threshold."""
    fired = (expected.spikes != 0, found.spikes != 0)
    if np.isinf(op.threshold).all():
        wrong = np.asarray(_apart(expected.voltage, found.voltage).any(axis=2))
        return wrong, np.zeros_like(wrong)
    near = near_threshold(op, shape, expected, found, step_before=True)
    parted = fired[0] != fired[1]
    # snnTorch may show the voltage of a spike before the zero reset that the network has already made.
    hidden = fired[0] & (op.reset == "zero" and op.emits == "spikes")
    wrong = np.where(parted, ~near, _apart(expected.voltage, found.voltage) & ~hidden)
    return np.asarray(wrong.any(axis=2)), (parted & near).any(axis=2)


def _differs(what: str, how: str) -> ExportError:
    return ExportError(
        f"{what}: {how} on replay, so the model does something that tracing cannot see; look for a "
        "spike_grad that is not a step, writes through .data or a view, or behaviour that changes with time"
    )
