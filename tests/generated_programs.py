"""Hand-made and seeded random programs, which use every feature of `Program` without the compiler."""

import math

import numpy as np

from neurodyn_exporters.network import INPUT
from neurodyn_exporters.ops import RESETS
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import BIAS, InputFormat, OutputFormat, Population, Program, SynapseGroup
from neurodyn_hw_targets.target import LOIHI2


def population(name, size, *, du=4095, dv=0, vth=100, bias_mant=0, bias_exp=0, **options):
    each = [np.broadcast_to(value, size).astype(np.int32) for value in (du, dv, bias_mant, bias_exp)]
    return Population(name, (size,), *each[:2], vth, *each[2:], scale=np.ones(size), **options)


def dense_group(source, target, matrix, **options):
    return SynapseGroup(source, target, Wiring.dense(np.asarray(matrix, np.int16)), **options)


def program_of(inputs, populations, groups, *, signal="spikes", target=LOIHI2, low=-32768, high=32767):
    """A program that takes whole numbers as they are, and reads out its last population."""
    last = populations[-1]
    output = OutputFormat(last.name, signal, np.ones(last.size, np.float32), last.shape)
    return Program(target, InputFormat((inputs,), 1.0, low, high), tuple(populations), tuple(groups), output)


def generated_program(seed):
    """Up to three layers, with loops, skips, delays, convolutions, biases and custom neurons.

    Every fourth seed has exponents that overflow the accumulator, the current and the voltage.
    """
    rng = np.random.default_rng(seed)
    shapes = {INPUT: _shape(rng)} | {f"layer{i}": _shape(rng) for i in range(rng.integers(1, 4))}
    names = list(shapes)
    populations = [_population(rng, name, shapes[name], i) for i, name in enumerate(names) if i]
    shapes[BIAS] = (1, 1)
    groups = []
    for i, target in enumerate(names[1:]):
        sources = [names[i], *(name for name in (*names, BIAS) if rng.random() < 0.25)]
        groups += [_group(rng, source, target, shapes, overflow=seed % 4 == 3) for source in sources]
    last = populations[-1]
    signal = str(rng.choice(["spikes", "spikes", "current", "voltage"]))
    output = OutputFormat(last.name, signal, rng.uniform(-2, 2, last.size).astype(np.float32), last.shape)
    low, high = [(-128, 127), (0, 15), (-32768, 32767)][rng.integers(3)]
    entry = InputFormat(shapes[INPUT], float(rng.uniform(4, 60)), low, high)
    return Program(LOIHI2, entry, tuple(populations), tuple(groups), output)


def generated_input(program, seed, steps=16, batch=3):
    rng = np.random.default_rng([seed, 1])
    shape = (steps, batch, *program.input.shape)
    return (rng.normal(0.3, 1, shape) * (rng.random(shape) < 0.7)).astype(np.float32)


def _shape(rng):
    """(channels, positions)."""
    return int(rng.integers(1, 4)), int(rng.choice([1, 3, 6]))


def _population(rng, name, shape, depth):
    size = math.prod(shape)

    def decay(corners):
        choices = [rng.choice(corners), rng.integers(4096), rng.integers(4096, size=size)]
        return np.broadcast_to(choices[rng.integers(3)], size).astype(np.int32)

    biased, custom = rng.random(2) < 0.4
    payload = rng.random() < 0.2
    return Population(
        name,
        shape,
        du=decay([0, 4095]),
        dv=decay([0, 4095, 4096]),
        vth=int(2 ** rng.uniform(0, 17 if rng.random() < 0.2 else 9)),
        bias_mant=(rng.integers(-4096, 4096, size) * biased).astype(np.int32),
        bias_exp=(rng.integers(0, 8, size) * (rng.random() < 0.5)).astype(np.int32),
        scale=np.ones(size),
        reset=RESETS[rng.integers(len(RESETS))] if custom else "zero",
        payload_shift=int(rng.integers(0, 12)) if payload else None,
        payload_limit=int(rng.choice([127, 32767, 2**23 - 1])) if payload else 1,
        depth_steps=depth + int(rng.random() < 0.2),
    )


def _group(rng, source, target, shapes, *, overflow):
    exponent = rng.integers(4, 13) if overflow else rng.integers(-6, 3)
    return SynapseGroup(
        source,
        target,
        _wiring(rng, shapes[source], shapes[target]),
        exponent=int(exponent),
        delay_steps=int(rng.integers(1, 5)) if rng.random() < 0.25 else 0,
        role="bias" if source == BIAS else "weights",
        bit=int(rng.integers(0, 8)) if source == INPUT and rng.random() < 0.3 else None,
    )


def _wiring(rng, source, target):
    if source[1] == target[1] > 1:
        kernel, side = _mantissas(rng, (3, source[0], target[0])), source[1:]
        return Wiring.sliding(kernel, side, side, (1,), (1,), (1,))
    if math.prod(source) == math.prod(target) and rng.random() < 0.5:
        return Wiring.diagonal(_mantissas(rng, math.prod(source)))
    return Wiring.dense(_mantissas(rng, (math.prod(target), math.prod(source))))


def _mantissas(rng, shape):
    """Mixed and even, or of one sign and perhaps odd."""
    magnitudes = rng.integers(0, 256, shape) * (rng.random(shape) < 0.8)
    mixed = (magnitudes & ~1) * rng.choice([-1, 1], shape)
    return [mixed, mixed, magnitudes, magnitudes, -magnitudes][rng.integers(5)].astype(np.int16)
