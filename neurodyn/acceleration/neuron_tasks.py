"""`neuron_kernels` as tasks for `threads`. Each part takes some samples through the whole sequence.

After the number of parts, every task's words are steps, batch, width and rule. Then come the addresses that
its kernel takes, and last what dense feedback needs.
"""

import numpy as np

from neurodyn.acceleration import neuron_kernels
from neurodyn.acceleration.addresses import FLOAT_BYTES, Address
from neurodyn.acceleration.neuron_kernels import TABLE_ROWS
from neurodyn.acceleration.product_kernels import compress, compressed_rows, dense_product, sparse_product
from neurodyn.acceleration.threads import Words, take
from neurodyn_exporters.lanes import inlined


@inlined
def _samples(words: Words, first: int, end: int) -> tuple[int, int]:
    """How many samples these parts have, and how many bytes of each step lie before them."""
    parts, _, batch, width = take(words, 0, 4)
    start = batch * first // parts
    return batch * end // parts - start, start * width * FLOAT_BYTES


@inlined
def _past(base: Address, offset: int) -> Address:
    return base + offset if base else 0


@inlined
def _forward(words: Words, samples: int, at: int, feedback: Address, first_step: int, steps: int) -> None:
    _, _, batch, width, rule, table, x, spikes, current, peak, voltage = take(words, 0, 11)
    arrays = (x + at, spikes + at, _past(current, at), _past(peak, at), voltage + at, feedback)
    neuron_kernels.forward(rule, table, *arrays, first_step, steps, samples, width, batch - samples)


def forward_task(first: int, end: int, words: Words) -> None:
    samples, at = _samples(words, first, end)
    _forward(words, samples, at, np.int64(0), np.int64(0), words[1])


def recurrent_forward_task(first: int, end: int, words: Words) -> None:
    """`by_input` is the transposed weight. `feedback` starts as the bias. `room` is (parts, room_size)."""
    steps, batch, width, _, _, _, spikes = take(words, 1, 8)
    by_input, size, bias, feedback, room, room_size = take(words, 11, 17)
    samples, at = _samples(words, first, end)
    rows, answer = samples * width // size, feedback + at
    rows_room = room + first * room_size * FLOAT_BYTES
    starts, indices, values = compressed_rows(rows_room, (end - first) * room_size, rows)
    for step in range(steps):
        _forward(words, samples, at, answer, step, step + 1)
        fired = spikes + at + step * batch * width * FLOAT_BYTES
        if compress(fired, size, starts, indices, values):
            sparse_product(starts, indices, values, by_input, bias, answer, size)
        else:
            dense_product(fired, size, 1, by_input, size, 1, bias, answer, rows, size, size)


@inlined
def _backward(words: Words, part: int, samples: int, at: int, first_step: int, steps: int) -> None:
    """`sharpness` holds a float64's bits. `carry` is 3 * batch rows, and `d_table` a table for each part."""
    _, _, batch, width, rule, surrogate, sharpness, table = take(words, 0, 8)
    spikes, current, peak, voltage, d_spikes, d_current, d_voltage = take(words, 8, 15)
    carry, d_x, d_table, d_spikes_step_stride = take(words, 15, 19)
    neuron_kernels.backward(
        rule, surrogate, np.int64(sharpness).view(np.float64), table,
        _past(spikes, at), _past(current, at), _past(peak, at), voltage + at,
        _past(d_spikes, at), _past(d_current, at), _past(d_voltage, at),
        carry + 3 * at, d_x + at, _past(d_table, part * TABLE_ROWS * width * FLOAT_BYTES),
        d_spikes_step_stride, first_step, steps, samples, width, batch - samples,
    )  # fmt: skip


def backward_task(first: int, end: int, words: Words) -> None:
    samples, at = _samples(words, first, end)
    _backward(words, first, samples, at, np.int64(0), words[1])


def recurrent_backward_task(first: int, end: int, words: Words) -> None:
    steps, batch, width = take(words, 1, 4)
    carry, d_x, _, _, weight, size = take(words, 15, 21)
    samples, at = _samples(words, first, end)
    for step in range(steps - 1, -1, -1):
        _backward(words, first, samples, at, step, step + 1)
        d_drive = d_x + at + step * batch * width * FLOAT_BYTES
        dense_product(
            d_drive, size, 1, weight, size, 1, 0, carry + 3 * at, samples * width // size, size, size
        )
