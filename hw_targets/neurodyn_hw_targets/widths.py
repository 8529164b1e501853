"""Checking a program's parameters against its target, since Lava checks none of them."""

import math

import numpy as np

from neurodyn_exporters.errors import CompileError
from neurodyn_exporters.network import INPUT, MAX_VALUES_PER_NODE
from neurodyn_exporters.ops import RESETS, Array
from neurodyn_hw_targets.program import BIAS, Population, Program, SynapseGroup
from neurodyn_hw_targets.rounding import Grid
from neurodyn_hw_targets.target import (
    DECAY_BITS,
    MAX_BIAS_EXPONENT,
    MAX_BIAS_MANTISSA,
    MAX_THRESHOLD,
    STATE_BITS,
)

_MAX_DEPTH_STEPS = 1 << 16


def check_widths(program: Program) -> None:
    """Raise CompileError, naming the layer, the amount and the limit, for anything the target cannot hold."""
    sizes = {INPUT: math.prod(program.input.shape), BIAS: 1} | {p.name: p.size for p in program.populations}
    if len(sizes) != len(program.populations) + 2:
        raise CompileError("two layers have the same name")
    for name, size in sizes.items():
        _within(program, name, "the size", size, 1, MAX_VALUES_PER_NODE)
    payload = 1 << (STATE_BITS - 1 if program.target.payload_bits == 1 else program.target.payload_bits - 1)
    _within(
        program, INPUT, "the range", np.array([program.input.low, program.input.high]), -payload, payload - 1
    )
    _within(program, INPUT, "the scale", program.input.scale, 2.0**-126, 2.0**127)
    boosts = program.input.boosts
    if boosts is not None and (boosts.shape != (sizes[INPUT],) or boosts.dtype != np.float32):
        raise CompileError("the input's boosts do not match its size")
    for population in program.populations:
        _check_population(program, population)
    for group in program.groups:
        _check_group(program, group, sizes)


def _within(
    program: Program, layer: str, what: str, value: Array | float, low: float, high: float, advice: str = ""
) -> None:
    for extreme in (np.min(value), np.max(value)) if np.size(value) else ():
        if not low <= extreme <= high:
            raise CompileError(
                f"layer {layer!r}: {what} reaches {extreme}, but {program.target.name} holds {low} to "
                f"{high}{advice}"
            )


def _check_population(program: Program, p: Population) -> None:
    target = program.target
    if any(values.shape != (p.size,) for values in (p.du, p.dv, p.bias_mant, p.bias_exp, p.scale)):
        raise CompileError(f"layer {p.name!r}: its parameters do not match its {p.size} neurons")
    if p.reset not in RESETS or not (p.stock or target.programmable_neurons):
        raise CompileError(f"layer {p.name!r}: {target.name} cannot run the reset {p.reset!r}")
    _within(program, p.name, "a decay", np.r_[p.du, p.dv], 0, (1 << DECAY_BITS) - 1)
    _within(
        program,
        p.name,
        "the threshold",
        p.vth,
        0,
        (1 << target.threshold_bits) - 1 if p.fires else MAX_THRESHOLD,
    )
    _within(program, p.name, "the bias mantissa", p.bias_mant, -MAX_BIAS_MANTISSA - 1, MAX_BIAS_MANTISSA)
    _within(program, p.name, "the bias exponent", p.bias_exp, 0, MAX_BIAS_EXPONENT)
    _within(program, p.name, "the depth in steps", p.depth_steps, 0, _MAX_DEPTH_STEPS)
    if p.payload_shift is not None:
        _within(program, p.name, "the payload's shift", p.payload_shift, 0, 31)
        _within(program, p.name, "the payload", p.payload_limit, 1, (1 << (target.payload_bits - 1)) - 1)


def _check_group(program: Program, group: SynapseGroup, sizes: dict[str, int]) -> None:
    target, wiring, name = program.target, group.wiring, group.target
    if name in (INPUT, BIAS) or wiring.shape != (sizes.get(name), sizes.get(group.source)):
        raise CompileError(f"layer {name!r}: the weights from {group.source!r} do not match the two layers")
    links = (
        (wiring.sources, wiring.in_positions),
        (wiring.targets, wiring.out_positions),
        (wiring.taps, len(wiring.kernel)),
    )
    for indices, count in links:
        _within(program, name, "a link", indices, 0, count - 1)
    if (
        not wiring.sources.shape == wiring.targets.shape == wiring.taps.shape
        or (np.diff(wiring.sources) < 0).any()
    ):
        raise CompileError(f"layer {name!r}: the links from {group.source!r} are out of order")
    grid = Grid.for_weights(wiring.kernel, target, target.min_weight_exponent, target.max_weight_exponent)
    _within(program, name, "a weight mantissa", wiring.kernel, grid.low, grid.high)
    if (wiring.kernel & (grid.granule - 1)).any():
        raise CompileError(
            f"layer {name!r}: {target.name} holds these mantissas in multiples of {grid.granule} only"
        )
    advice = "; scale the input or the weights down"
    _within(
        program, name, "the weight exponent", group.exponent, grid.min_exponent, grid.max_exponent, advice
    )
    _within(program, name, "the input bit", group.bit or 0, 0, 31)
    # The host starts a bias line late itself, so that one needs no synaptic delay.
    longest = _MAX_DEPTH_STEPS if group.source == BIAS else target.max_delay_steps
    advice = "; shorten the delay or the skip connection"
    _within(program, name, f"the delay from {group.source!r}", group.delay_steps, 0, longest, advice)
