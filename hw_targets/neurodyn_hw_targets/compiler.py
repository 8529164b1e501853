"""From a float network to a program: the passes, in order."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from neurodyn_exporters.circuit import Circuit, to_circuit
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import Network
from neurodyn_hw_targets.calibration import Calibration, calibrate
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
) -> Program:
    """Quantise a network for a target.

    Args:
        target: "loihi2", "loihi1", a TOML file or a `Target`.
        calibration: Typical input as (time, batch, ...), as long as a whole sample or episode. Without it,
            inputs are assumed to lie in [-1, 1] and scales come from worst-case bounds.
        headroom: The host saturates the input at this multiple of the calibration's peak.

    Raises:
        CompileError: If the target cannot represent the network. A failure to fit is only recorded.
    """
    if not isinstance(network, Network):
        raise InputError(f"compile takes a Network, not a {type(network).__name__}; see export and load")
    if not 1 <= headroom < math.inf:
        raise InputError(f"headroom must be at least 1, not {headroom}")
    chip, circuit = get_target(target), to_circuit(network)
    layers, depth = lower(circuit, chip), depths(circuit)
    measured = calibrate(circuit, calibration, headroom, network.steps, binary=chip.payload_bits == 1)
    scaled = choose_scales(layers, measured, chip)
    program = _assemble(circuit, Quantiser(scaled, depth, measured, chip, split=chip.synapse_groups > 1))
    if not program.fit.fits and any(group.fine and group.role == "weights" for group in program.groups):
        unsplit = _assemble(circuit, Quantiser(scaled, depth, measured, chip, split=False))
        if unsplit.fit.fits:
            return replace(
                unsplit, notes=(*unsplit.notes, "second synapse groups were left out in order to fit")
            )
    return program


def _assemble(circuit: Circuit, quantiser: Quantiser) -> Program:
    form, layers = quantiser.quantise(circuit.input_shape)
    populations = tuple(layer.population for layer in layers)
    program = Program(
        quantiser.target,
        form,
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
    for population in populations:
        if not population.stock:
            notes.append(
                f"layer {population.name!r} is a custom process, which would need microcode on a chip"
            )
        elif (decays := len(np.unique(population.du * 4096 + population.dv))) > 1:
            notes.append(
                f"layer {population.name!r} passes {decays} different decays to one LIF process; "
                "Lava's simulator "
                "runs that, but a chip may need a process for each"
            )
    return tuple(notes)
