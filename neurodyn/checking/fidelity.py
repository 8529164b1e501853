"""Whether the network behaves as the model that it is said to come from, and as its ONNX form."""

from dataclasses import replace

import numpy as np

from neurodyn.checking.diagnosis import recordable
from neurodyn.checking.findings import Failure
from neurodyn.checking.replay import ratio, summed_error
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import RESETS, Array, Neuron
from neurodyn_exporters.reference import Reference
from neurodyn_exporters.simulator import Result, Simulator
from neurodyn_exporters.ties import near_threshold

_MAX_OUTPUT_ERROR = 0.01


def fidelity_failure(name: str, simulator: Simulator, network: Network, x: Array) -> Failure | None:
    """Compare `simulator`, which is "snntorch" or "onnx", with the float network, layer by layer."""
    x = (
        recordable(x, sum(int(np.prod(shape)) for shape in network.shapes.values()))
        if network.steps is None
        else x[:, :8]
    )
    expected, found = simulator.run(x, record=True), Reference(network).run(x, record=True)
    whose = "the source model" if name == "snntorch" else "the ONNX model"
    if (layer := _first_differing(network, expected, found)) is not None:
        spikes = [int(result.spike_counts[layer].sum()) for result in (found, expected)]
        head = (
            f"layer {layer!r}: it fires {spikes[0]:,} spikes where {whose} fires {spikes[1]:,}, or "
            "at other steps"
        )
        if rule := _matching_reset(network, layer, expected, x):
            own = _neurons(network)[layer].reset
            advice = (
                f"Its reset rule is {own!r}, but {whose} behaves as {rule!r}. Export the model again, or load"
            )
            return Failure("export", f"{head}. {advice} the file with that rule (--reset).", layer, "reset")
        return Failure(
            "export", f"{head}. Its parameters or dt differ; export the model again.", layer, "parameters"
        )
    ties = any(
        (expected.traces[n].spikes != found.traces[n].spikes).any() for n in _shared(network, expected)
    )
    error = (
        ratio(summed_error(expected.output, found.output))
        if expected.output.shape == found.output.shape
        else 1
    )
    if error > _MAX_OUTPUT_ERROR and not ties:
        advice = "Check the reset rule (--reset) and dt (--dt), or export the model again"
        return Failure(
            "export", f"the output differs from {whose}'s by {error:.1%}. {advice}.", network.output, "output"
        )
    return None


def _neurons(network: Network) -> dict[str, Neuron]:
    return {node.name: node.op for node in network.nodes if isinstance(node.op, Neuron)}


def _shared(network: Network, expected: Result) -> list[str]:
    sizes = {name: trace.spikes.shape[2] for name, trace in expected.traces.items()}
    return [name for name in _neurons(network) if sizes.get(name) == np.prod(network.shapes[name])]


def _first_differing(network: Network, expected: Result, found: Result) -> str | None:
    """The layer of the earliest differing spike that is not a tie, nor follows one in its sample."""
    names, neurons = _shared(network, expected), _neurons(network)
    parted = [expected.traces[name].spikes != found.traces[name].spikes for name in names]
    untied = [
        spikes
        & ~near_threshold(neurons[name], network.shapes[name], expected.traces[name], found.traces[name])
        if spikes.any()
        else spikes
        for name, spikes in zip(names, parted, strict=True)
    ]
    faults = []
    for sample in range(found.output.shape[1]):
        steps = [spikes[:, sample].any(axis=1) for spikes in parted]
        if firsts := [(int(layer.argmax()), index) for index, layer in enumerate(steps) if layer.any()]:
            step, index = min(firsts)
            if untied[index][step, sample].any():
                faults.append((index, step))
    return names[min(faults)[0]] if faults else None


def _matching_reset(network: Network, layer: str, expected: Result, x: Array) -> str | None:
    neuron = _neurons(network)[layer]
    for rule in RESETS:
        op = replace(neuron, reset=rule, v_reset=np.zeros(()))
        changed = replace(
            network, nodes=tuple(replace(n, op=op) if n.name == layer else n for n in network.nodes)
        )
        only_this = replace(expected, traces={layer: expected.traces[layer]})
        if _first_differing(changed, only_this, Reference(changed).run(x, record=True)) is None:
            return rule
    return None
