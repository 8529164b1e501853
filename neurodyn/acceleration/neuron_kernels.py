"""One layer of neurons over a sequence, forward and backward.

Sequences are (steps, batch + others, width), where the other samples of each step are left alone.

With r = v > threshold taken before the step, and carrying no gradient:

    i = alpha * i + x + feedback                 (without a current, alpha is 0 and i is not stored)
    u = beta * v + i                             then the delayed reset, where r
    s = u > threshold,  spikes = s * graded
    v = u                                        then, if eager, the reset where s - r, with its gradient

`table` is (TABLE_ROWS, width): each parameter for each neuron. Feedback is SELF_WEIGHT times the neuron's
own last spike, or a dense layer's answer to all of them. The order of operations is snnTorch's.
"""

import math

from neurodyn.acceleration.addresses import LANES, Address, Lanes, above, load, magnitude, splat, store
from neurodyn_exporters.lanes import inlined, kernel

BETA, THRESHOLD, GRADED, ALPHA, SELF_WEIGHT = range(5)
TABLE_ROWS = 5

# Bits of `rule`. The delayed reset subtracts the threshold, forgets the old v, or discards the new u.
SUBTRACT, FORGET, DISCARD, EAGER, SELF_FEEDBACK = (1 << bit for bit in range(5))

ATAN, FAST_SIGMOID, SIGMOID, STRAIGHT_THROUGH = range(4)


@kernel
def forward(
    rule: int,
    table: Address,
    x: Address,
    spikes: Address,
    current: Address,
    peak: Address,
    voltage: Address,
    feedback: Address,
    first_step: int,
    steps: int,
    batch: int,
    width: int,
    others: int = 0,
) -> None:
    """Fill `spikes`, `current` (i), `peak` (u, if eager) and `voltage` (v), which may overwrite `x`.

    `feedback` is (batch, width), and is added at each of the steps from `first_step` to `steps`.
    """
    step_stride = (batch + others) * width
    for step in range(first_step, steps):
        for sample in range(batch):
            for n in range(0, width, LANES):
                at, count = step * step_stride + sample * width + n, width - n
                before, known = at - step_stride, count if step else 0
                threshold = load(table, THRESHOLD * width + n, count)
                v = load(voltage, before, known)
                r = above(v, threshold)
                if rule & FORGET:
                    v = v - v * r
                leaked = load(table, BETA * width + n, count) * v
                kept = (
                    load(table, ALPHA * width + n, count) * load(current, before, known)
                    if current
                    else leaked
                )
                u = kept + load(x, at, count)
                if rule & SELF_FEEDBACK:
                    u = u + load(table, SELF_WEIGHT * width + n, count) * load(spikes, before, known)
                elif feedback:
                    u = u + load(feedback, sample * width + n, count)
                if current:
                    store(current, at, count, u)
                    u = u + leaked
                if rule & SUBTRACT:
                    u = u - r * threshold
                elif rule & DISCARD:
                    u = u - r * u
                s = above(u, threshold)
                store(spikes, at, count, s * load(table, GRADED * width + n, count))
                if rule & EAGER:
                    store(peak, at, count, u)
                    u = u - (s - r) * (threshold if rule & SUBTRACT else u)
                store(voltage, at, count, u)


@inlined
def _surrogate_slope(surrogate: int, sharpness: float, excess: Lanes) -> Lanes:
    """What stands in for the derivative of the step function, `excess` above threshold."""
    if surrogate == ATAN:
        z = excess * (math.pi / 2 * sharpness)
        return splat(sharpness / 2) / (z * z + 1.0)
    if surrogate == FAST_SIGMOID:
        z = magnitude(excess) * sharpness + 1.0
        return splat(1.0) / (z * z)
    if surrogate == SIGMOID:
        # exp(z) as the 32nd power of a Taylor series, since the C library's exp takes one lane at a time.
        z, growth = magnitude(excess * (sharpness / 32)), splat(1.0)
        for order in range(9, 0, -1):
            growth = growth * z * (1.0 / order) + 1.0
        for _ in range(5):
            growth = growth * growth
        return splat(sharpness) / (growth + 2.0 + splat(1.0) / growth)
    return splat(1.0)


@inlined
def _add(total: Address, at: int, count: int, term: Lanes) -> None:
    store(total, at, count, load(total, at, count) + term)


@kernel
def backward(
    rule: int,
    surrogate: int,
    sharpness: float,
    table: Address,
    spikes: Address,
    current: Address,
    peak: Address,
    voltage: Address,
    d_spikes: Address,
    d_current: Address,
    d_voltage: Address,
    carry: Address,
    d_x: Address,
    d_table: Address,
    d_spikes_step_stride: int,
    first_step: int,
    steps: int,
    batch: int,
    width: int,
    others: int = 0,
) -> None:
    """Fill `d_x`, and add to `d_table`, from the gradients of the outputs.

    `carry` is (3, batch, width): the gradients that later steps send to spikes, voltage and current.
    """
    size, step_stride = batch * width, (batch + others) * width
    for step in range(steps - 1, first_step - 1, -1):
        for sample in range(batch):
            for n in range(0, width, LANES):
                cell, count = sample * width + n, width - n
                at = step * step_stride + cell
                before, known = at - step_stride, count if step else 0
                threshold = load(table, THRESHOLD * width + n, count)
                u = load(peak if rule & EAGER else voltage, at, count)
                old_v = load(voltage, before, known)
                r, s = above(old_v, threshold), above(u, threshold)

                d_out = load(d_spikes, step * d_spikes_step_stride + cell, count if d_spikes else 0)
                d_out = d_out + load(carry, cell, count)
                d_u = load(carry, size + cell, count)
                if d_voltage:
                    d_u = d_u + load(d_voltage, at, count)
                d_s = d_out * load(table, GRADED * width + n, count)
                d_threshold = splat(0.0)
                if rule & EAGER and rule & SUBTRACT:
                    d_s = d_s - d_u * threshold
                    d_threshold = d_u * (r - s)
                elif rule & EAGER:
                    d_s = d_s - d_u * u
                    d_u = d_u - d_u * (s - r)
                d_excess = d_s * _surrogate_slope(surrogate, sharpness, u - threshold)
                d_u = d_u + d_excess
                if rule & DISCARD:
                    d_u = d_u - d_u * r
                d_leaked = d_u - d_u * r if rule & FORGET else d_u
                store(carry, size + cell, count, d_leaked * load(table, BETA * width + n, count))

                d_i = d_u
                if current:
                    d_i = (
                        d_i
                        + load(carry, 2 * size + cell, count)
                        + load(d_current, at, count if d_current else 0)
                    )
                    store(carry, 2 * size + cell, count, d_i * load(table, ALPHA * width + n, count))
                if rule & SELF_FEEDBACK:
                    store(carry, cell, count, d_i * load(table, SELF_WEIGHT * width + n, count))
                store(d_x, at, count, d_i)

                if d_table:
                    if rule & SUBTRACT:
                        d_threshold = d_threshold - d_u * r
                    _add(d_table, THRESHOLD * width + n, count, d_threshold - d_excess)
                    _add(d_table, BETA * width + n, count, d_leaked * old_v)
                    _add(d_table, GRADED * width + n, count, d_out * s)
                    if current:
                        _add(d_table, ALPHA * width + n, count, d_i * load(current, before, known))
                    if rule & SELF_FEEDBACK:
                        _add(d_table, SELF_WEIGHT * width + n, count, d_i * load(spikes, before, known))
