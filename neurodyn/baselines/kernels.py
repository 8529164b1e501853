"""One recurrent layer over a sequence, forward and backward. With z = drive[t] + h[t - 1] @ feedback.T:

    RNN:   h = tanh(z)
    LSTM:  i, f, g, o = sigmoid, sigmoid, tanh and sigmoid of z's quarters
           c = f * c[t - 1] + i * g,  h = o * tanh(c)

`hidden` is (steps, batch, width). `cells` is (2, steps, batch, width), c and then tanh(c), or 0 for an RNN.
"""

from neurodyn.acceleration.addresses import (
    FLOAT_BYTES,
    LANES,
    Address,
    Lanes,
    above,
    load,
    magnitude,
    multiply_add,
    splat,
    store,
)
from neurodyn.acceleration.product_kernels import dense_product
from neurodyn_exporters.lanes import inlined, kernel

# The usual float32 minimax form, tanh(x) = x P(x^2) / Q(x^2), highest power first. It reaches 1 at the limit.
_P = (
    -2.76076848e-16,
    2.00018790e-13,
    -8.60467152e-11,
    5.12229709e-8,
    1.48572236e-5,
    6.37261929e-4,
    4.89352456e-3,
)
_Q = (1.19825839e-6, 1.18534706e-4, 2.26843463e-3, 4.89352519e-3)
_TANH_LIMIT = 7.90531111


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = splat(coefficients[0])
    for power in range(1, len(coefficients)):
        value = multiply_add(value, x, splat(coefficients[power]))
    return value


@inlined
def _tanh(x: Lanes) -> Lanes:
    beyond = above(magnitude(x), splat(_TANH_LIMIT))
    x = x - x * beyond + (above(x, splat(0.0)) - 0.5) * beyond * (2 * _TANH_LIMIT)
    return x * _polynomial(_P, x * x) / _polynomial(_Q, x * x)


@inlined
def _sigmoid(x: Lanes) -> Lanes:
    return _tanh(x * 0.5) * 0.5 + 0.5


@kernel
def forward(
    transposed: Address,
    gates: Address,
    cells: Address,
    hidden: Address,
    answer: Address,
    steps: int,
    batch: int,
    width: int,
) -> None:
    """Fill `cells` and `hidden`. `gates` holds the drive, which an LSTM replaces by i, f, g and o.

    `answer` is one step of zeros, in which the feedback is worked out.
    """
    size, drives = batch * width, 4 * width if cells else width
    for step in range(steps):
        if step:
            last = hidden + (step - 1) * size * FLOAT_BYTES
            dense_product(last, width, 1, transposed, drives, 1, 0, answer, batch, width, drives)
        now = gates + step * batch * drives * FLOAT_BYTES
        for sample in range(batch):
            for n in range(0, width, LANES):
                at, z, count = step * size + sample * width + n, sample * drives + n, width - n
                first = load(now, z, count) + load(answer, z, count)
                if not cells:
                    store(hidden, at, count, _tanh(first))
                    continue
                i = _sigmoid(first)
                f = _sigmoid(load(now, z + width, count) + load(answer, z + width, count))
                g = _tanh(load(now, z + 2 * width, count) + load(answer, z + 2 * width, count))
                o = _sigmoid(load(now, z + 3 * width, count) + load(answer, z + 3 * width, count))
                c = f * load(cells, at - size, count if step else 0) + i * g
                squashed = _tanh(c)
                _store_quarters(now, z, width, count, i, f, g, o)
                store(cells, at, count, c)
                store(cells, steps * size + at, count, squashed)
                store(hidden, at, count, o * squashed)


@inlined
def _store_quarters(
    base: Address, at: int, width: int, count: int, i: Lanes, f: Lanes, g: Lanes, o: Lanes
) -> None:
    store(base, at, count, i)
    store(base, at + width, count, f)
    store(base, at + 2 * width, count, g)
    store(base, at + 3 * width, count, o)


@kernel
def backward(
    feedback: Address,
    gates: Address,
    cells: Address,
    hidden: Address,
    d_hidden: Address,
    carry: Address,
    d_drive: Address,
    steps: int,
    batch: int,
    width: int,
) -> None:
    """Fill `d_drive`. `carry` is (2, batch, width) zeros, for what later steps send back to h and c."""
    size, drives = batch * width, 4 * width if cells else width
    for step in range(steps - 1, -1, -1):
        for sample in range(batch):
            for n in range(0, width, LANES):
                cell, z, count = sample * width + n, (step * batch + sample) * drives + n, width - n
                at = step * size + cell
                d_h = load(d_hidden, at, count) + load(carry, cell, count)
                if not cells:
                    h = load(hidden, at, count)
                    store(d_drive, z, count, d_h - d_h * h * h)
                    continue
                i, f = load(gates, z, count), load(gates, z + width, count)
                g, o = load(gates, z + 2 * width, count), load(gates, z + 3 * width, count)
                squashed = load(cells, steps * size + at, count)
                d_c = load(carry, size + cell, count) + d_h * (o - o * squashed * squashed)
                store(carry, size + cell, count, d_c * f)
                d_i, d_g = d_c * g * (i - i * i), d_c * (i - i * g * g)
                d_f = d_c * load(cells, at - size, count if step else 0) * (f - f * f)
                _store_quarters(d_drive, z, width, count, d_i, d_f, d_g, d_h * squashed * (o - o * o))
        if step:
            now = d_drive + step * batch * drives * FLOAT_BYTES
            dense_product(now, drives, 1, feedback, width, 1, 0, carry, batch, drives, width)
