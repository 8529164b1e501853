"""From a float network to a program: the passes, in order."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from neurodyn_exporters.circuit import Circuit, to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_input
from neurodyn_hw_targets.calibration import Calibration, calibrate, probe
from neurodyn_hw_targets.equalising import for_boosted_input, input_boosts
from neurodyn_hw_targets.lowering import depths, lower
from neurodyn_hw_targets.program import InputFormat, OutputFormat, Population, Program
from neurodyn_hw_targets.quantiser import Quantiser
from neurodyn_hw_targets.scales import Scaled, choose_scales
from neurodyn_hw_targets.target import Target, get_target
from neurodyn_hw_targets.widths import check_widths

HEADROOM = 4.0


def compile(
    network: Network,
    target: Target | PathLike = "loihi2",
    calibration: Any = None,
    *,
    headroom: float = HEADROOM,
    max_steps: int | None = None,
) -> Program:
    """Quantise a network for a target.

    Args:
        target: "loihi2", "loihi1", a TOML file or a `Target`.
        calibration: Typical input as (time, batch, ...), as long as a whole sample or episode. Without it,
            inputs are assumed to lie in [-1, 1] and scales come from worst-case bounds.
        headroom: The host saturates the input at this multiple of the calibration's peak.
        max_steps: The longest that the network runs between resets. By default neurons with little leak are
            guarded against wrapping round in a run of any length, which costs them resolution.

    Raises:
        CompileError: If the target cannot represent the network. A failure to fit is only recorded.
    """
    if not isinstance(network, Network):
        raise InputError(f"compile takes a Network, not a {type(network).__name__}; see export and load")
    if not 1 <= headroom < math.inf:
        raise InputError(f"headroom must be at least 1, not {headroom}")
    if max_steps is not None and max_steps < 1:
        raise InputError(f"max_steps must be at least 1, not {max_steps}")
    chip, circuit, measured = get_target(target), to_circuit(network), calibration is not None
    binary = chip.payload_bits == 1
    x = (
        as_input(calibration, circuit.input_shape, ("time", "batch"))
        if measured
        else probe(circuit, network.steps, binary)
    )
    if (boosts := input_boosts(circuit, x) if measured else None) is not None:
        circuit, x = for_boosted_input(circuit, boosts), x * boosts.reshape(circuit.input_shape)
    layers, depth = lower(circuit, chip), depths(circuit)
    seen = calibrate(
        circuit, x, measured=measured, headroom=headroom, horizon_steps=max_steps or math.inf, binary=binary
    )
    quantiser = Quantiser(choose_scales(layers, seen, chip), depth, seen, chip, split=chip.synapse_groups > 1)
    program = _assemble(circuit, quantiser, boosts)
    if not program.fit.fits and any(group.fine and group.role == "weights" for group in program.groups):
        unsplit = _assemble(circuit, replace(quantiser, split=False), boosts)
        if unsplit.fit.fits:
            return replace(
                unsplit, notes=(*unsplit.notes, "second synapse groups were left out in order to fit")
            )
    return program


def _assemble(circuit: Circuit, quantiser: Quantiser, boosts: Array | None) -> Program:
    form, layers = quantiser.quantise(circuit.input_shape)
    populations = tuple(layer.population for layer in layers)
    program = Program(
        quantiser.target,
        replace(form, boosts=boosts),
        populations,
        tuple(group for layer in layers for group in layer.groups),
        _output_format(circuit, next(p for p in populations if p.name == circuit.output)),
        quantiser.calibration.measured,
        tuple(loss for layer in layers for loss in layer.losses),
        _notes(quantiser.scaled, populations, quantiser.calibration, form),
    )
    check_widths(program)
    return program


def _output_format(circuit: Circuit, population: Population) -> OutputFormat:
    if circuit.layer(circuit.output).neuron.emits == "spikes":
        return OutputFormat(circuit.output, "spikes", circuit.output_gain, circuit.output_shape)
    gain = (circuit.output_gain / population.scale).astype(np.float32)
    return OutputFormat(circuit.output, population.membrane, gain, circuit.output_shape)


def _notes(
    scaled: dict[str, Scaled],
    populations: tuple[Population, ...],
    calibration: Calibration,
    form: InputFormat,
) -> tuple[str, ...]:
    span = f"the host saturates the input at {form.low / form.scale:.4g} and {form.high / form.scale:.4g}"
    if calibration.measured:
        notes = [
            f"calibrated on {calibration.steps} steps with a peak input of "
            f"{calibration.input_peak:.4g}; {span}"
        ]
    else:
        notes = [f"no calibration data: the scales come from worst-case bounds, and {span}"]
        unsafe = [name for name, layer in scaled.items() if layer.resolution > layer.bounds.worst_case]
        notes += [f"layer {name!r}: no useful scale rules out overflow, so calibrate it" for name in unsafe]
    if form.whole_numbers:
        notes.append("the input must be spikes or counts")
    for population in populations:
        if not population.stock:
            notes.append(
                f"layer {population.name!r} is a custom process, which would need microcode on a chip"
            )
        elif (decays := len(np.unique(population.du * 4096 + population.dv))) > 1:
            notes.append(
                f"layer {population.name!r} passes {decays} different decays to one LIF process; "
                "Lava's simulator runs that, but a chip may need a process for each"
            )
    return tuple(notes)
