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
            row, z = (step * batch + sample) * width * FLOAT_BYTES, sample * drives * FLOAT_BYTES
            if cells:
                last_cell = cells + row - size * FLOAT_BYTES if step else 0
                squashed = cells + steps * size * FLOAT_BYTES + row
                lstm_step(now + z, answer + z, last_cell, cells + row, squashed, hidden + row, width)
                continue
            for n in range(0, width, LANES):
                drive = load(now + z, n, width - n) + load(answer + z, n, width - n)
                store(hidden + row, n, width - n, _tanh(drive))


@inlined
def lstm_step(
    gates: Address,
    answer: Address,
    last_cell: Address,
    cell: Address,
    squashed: Address,
    hidden: Address,
    width: int,
) -> None:
    """One step of one sample. `last_cell` is 0 at rest."""
    for n in range(0, width, LANES):
        count = width - n
        i = _sigmoid(load(gates, n, count) + load(answer, n, count))
        f = _sigmoid(load(gates, n + width, count) + load(answer, n + width, count))
        g = _tanh(load(gates, n + 2 * width, count) + load(answer, n + 2 * width, count))
        o = _sigmoid(load(gates, n + 3 * width, count) + load(answer, n + 3 * width, count))
        c = f * load(last_cell, n, count if last_cell else 0) + i * g
        tanh_c = _tanh(c)
        _store_quarters(gates, n, width, count, i, f, g, o)
        store(cell, n, count, c)
        store(squashed, n, count, tanh_c)
        store(hidden, n, count, o * tanh_c)


@inlined
def lstm_step_back(
    gates: Address,
    last_cell: Address,
    squashed: Address,
    d_hidden: Address,
    to_hidden: Address,
    to_cell: Address,
    d_drive: Address,
    width: int,
) -> None:
    """The gradient of `lstm_step`. `to_hidden` and `to_cell` come from the next step; `to_cell` goes on."""
    for n in range(0, width, LANES):
        count = width - n
        d_h, tanh_c = load(d_hidden, n, count) + load(to_hidden, n, count), load(squashed, n, count)
        i, f = load(gates, n, count), load(gates, n + width, count)
        g, o = load(gates, n + 2 * width, count), load(gates, n + 3 * width, count)
        d_c = load(to_cell, n, count) + d_h * (o - o * tanh_c * tanh_c)
        store(to_cell, n, count, d_c * f)
        d_i, d_g = d_c * g * (i - i * i), d_c * (i - i * g * g)
        d_f = d_c * load(last_cell, n, count if last_cell else 0) * (f - f * f)
        _store_quarters(d_drive, n, width, count, d_i, d_f, d_g, d_h * tanh_c * (o - o * o))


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
            row, z = (
                (step * batch + sample) * width * FLOAT_BYTES,
                (step * batch + sample) * drives * FLOAT_BYTES,
            )
            sent = carry + sample * width * FLOAT_BYTES
            if cells:
                last_cell = cells + row - size * FLOAT_BYTES if step else 0
                squashed, to_cell = cells + steps * size * FLOAT_BYTES + row, sent + size * FLOAT_BYTES
                lstm_step_back(
                    gates + z, last_cell, squashed, d_hidden + row, sent, to_cell, d_drive + z, width
                )
                continue
            for n in range(0, width, LANES):
                count = width - n
                d_h, h = load(d_hidden + row, n, count) + load(sent, n, count), load(hidden + row, n, count)
                store(d_drive + z, n, count, d_h - d_h * h * h)
        if step:
            now = d_drive + step * batch * drives * FLOAT_BYTES
            dense_product(now, drives, 1, feedback, width, 1, 0, carry, batch, drives, width)
