"""Whether a program fits on its target's cores, and which limit decides it."""

import math
from dataclasses import dataclass

import numpy as np

from neurodyn_hw_targets.partition import AXONS_IN, AXONS_OUT, MEMORY, NEURONS, Layer, partition
from neurodyn_hw_targets.program import Program, require_program
from neurodyn_hw_targets.target import Target

_UNITS = {NEURONS: "neurons", MEMORY: "bytes of synapse memory", AXONS_IN: AXONS_IN, AXONS_OUT: AXONS_OUT}
_ADVICE = {
    NEURONS: "use fewer neurons",
    MEMORY: "prune its weights, narrow it or its input, or use fewer weight bits",
    AXONS_IN: "lower its fan-in by pooling or by a narrower layer before it",
    AXONS_OUT: "narrow or prune the layers that it feeds",
}


@dataclass(frozen=True)
class LayerFit:
    """One population's share of the chip.

    Attributes:
        synapse_bytes: Over all its cores, `fine_bytes` included.
        fine_bytes: What its second synapse groups cost.
        utilisation: By resource, the fraction of the limit that its fullest core uses.
        binding: The resource that set its number of cores, or else the fullest.
    """

    name: str
    neurons: int
    cores: int
    synapse_bytes: int
    fine_bytes: int
    utilisation: dict[str, float]
    binding: str


@dataclass(frozen=True)
class Fit:
    """A placement on cores. The resources are "neurons", "synapse memory", "input axons" and "output axons".

    Attributes:
        utilisation: By resource, the mean fraction over the cores in use. Unlimited ones are left out.
        binding: The resource that a neuron exceeds, or else the one that binds the layer with most cores.
        message: One line: the first problem, or a summary.
        problems: Each reason why it does not fit, with what to try.
        notes: What the verdict leaves out.
    """

    target: str
    fits: bool
    cores: int
    cores_available: int
    chips: int
    utilisation: dict[str, float]
    binding: str
    layers: tuple[LayerFit, ...]
    message: str
    problems: tuple[str, ...]
    notes: tuple[str, ...]


def fit(program: Program) -> Fit:
    """Partition `program` onto cores. A program that does not fit is reported, not refused."""
    require_program(program)
    target, placed = program.target, partition(program)
    layers = tuple(_summarise(layer) for layer in placed)
    cores, available = sum(layer.cores for layer in layers), target.chips * target.cores_per_chip
    largest = max(layers, key=lambda layer: (layer.cores, layer.utilisation[layer.binding]))
    binding = next((resource for layer in placed for resource in layer.impossible), largest.binding)
    problems = [_impossible(layer, resource, target) for layer in placed for resource in layer.impossible]
    if cores > available:
        problems.append(_too_many_cores(largest, cores, any(layer.at_least for layer in placed), target))
    summary = f"fits on {cores:,} of {target.name}'s {available:,} cores; the tightest limit is {binding}"
    return Fit(
        target=target.name,
        fits=not problems,
        cores=cores,
        cores_available=available,
        chips=math.ceil(cores / target.cores_per_chip),
        utilisation={
            resource: float(np.concatenate([layer.used[resource] for layer in placed]).mean() / limit)
            for resource, limit in placed[0].limits.items()
        },
        binding=binding,
        layers=layers,
        message=problems[0] if problems else summary,
        problems=tuple(problems),
        notes=tuple(note for layer in placed for note in _helper_notes(layer)),
    )


def _summarise(layer: Layer) -> LayerFit:
    utilisation = {
        resource: float(used.max() / layer.limits[resource]) for resource, used in layer.used.items()
    }
    fine = [
        bits.sum() for bits, stored in zip(layer.group_bits, layer.stored, strict=True) if stored.group.fine
    ]
    return LayerFit(
        name=layer.population.name,
        neurons=layer.population.size,
        cores=layer.at_least or layer.grid.cores,
        synapse_bytes=int(layer.used[MEMORY].sum()),
        fine_bytes=math.ceil(sum(fine) / 8),
        utilisation=utilisation,
        binding=next(iter(layer.impossible), layer.forced_by)
        or max(utilisation, key=utilisation.__getitem__),
    )


def _impossible(layer: Layer, resource: str, target: Target) -> str:
    advice = _ADVICE[resource]
    if bits := {stored.group.bit for stored in layer.stored} - {None, 0}:
        advice += f", or send spikes as input, since each analog value takes {len(bits) + 1} lines"
    return (
        f"layer {layer.population.name!r}: one neuron needs {layer.impossible[resource]:,} "
        f"{_UNITS[resource]}, but a core of {target.name} has {layer.limits[resource]:,}; {advice}"
    )


def _too_many_cores(largest: LayerFit, cores: int, gave_up: bool, target: Target) -> str:
    about, chips = "at least " * gave_up, math.ceil(cores / target.cores_per_chip)
    second = ", or set synapse_groups = 1" if largest.binding == MEMORY and largest.fine_bytes else ""
    return (
        f"layer {largest.name!r}: it takes {largest.cores:,} cores for its {largest.binding}, and the "
        f"network {about}{cores:,}, but {target.name} has {target.chips * target.cores_per_chip:,}; "
        f"{_ADVICE[largest.binding]}{second}, or set chips = {chips} in a target file"
    )


def _helper_notes(layer: Layer) -> list[str]:
    totals = {
        resource: int((layer.used[resource] + extra).max()) for resource, extra in layer.helper_axons.items()
    }
    return [
        f"layer {layer.population.name!r}: with its bias lines and reset synapses, which the verdict leaves "
        f"out, a core needs {total:,} {resource} of {layer.limits[resource]:,}; a chip may need a "
        "slightly narrower layer, or a zero reset"
        for resource, total in totals.items()
        if layer.used[resource].max() <= layer.limits[resource] < total
    ]
