"""A snnTorch neuron module over a whole sequence."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neurodyn.acceleration import neuron_kernels, neuron_tasks
from neurodyn.acceleration.addresses import LANES, address
from neurodyn.acceleration.chain import Tensors
from neurodyn.acceleration.neuron_kernels import BETA, EAGER, GRADED, SUBTRACT, TABLE_ROWS, THRESHOLD
from neurodyn.acceleration.neuron_table import make_table, table_gradients
from neurodyn.acceleration.synapses import column_sums, compressed, room_for, transposed, weight_gradient
from neurodyn.acceleration.threads import count_parts, run_parts

_CYCLES_PER_UPDATE = 1.5
_SPARSE_FEEDBACK_MAX_DENSITY = 0.3


@dataclass(frozen=True)
class Neurons:
    """The `Layer` for `neuron_kernels`. Its outputs are (spikes, voltage), or (spikes, current, voltage).

    `parameters` gives the rows of the table and then the weight and bias of dense feedback, with None for
    those that the neuron lacks.
    """

    parameters: Callable[[], Tensors]
    rule: int
    surrogate: tuple[int, float]
    has_current: bool
    clamps: bool

    def forward(self, x: Tensor, parameters: Tensors, owns_x: bool) -> tuple[Sequence[Tensor], Tensors]:
        shape, (weight, bias) = x.shape, parameters[TABLE_ROWS:]
        table = make_table(parameters[:TABLE_ROWS], shape, self.clamps, regroups=weight is None)
        spikes, voltage = x.new_empty(shape), x if owns_x else x.new_empty(shape)
        current = x.new_empty(shape) if self.has_current else None
        peak = x.new_empty(shape) if self.rule & EAGER else None
        sizes = _sizes(shape, table, weight)
        words = (*sizes, self.rule, *map(address, (table, x, spikes, current, peak, voltage)))
        if weight is None:
            run_parts(neuron_tasks.forward_task, *words)
        else:
            _forward_with_feedback(words, weight, None if bias is None else bias.contiguous())
        feeds_back = weight is not None or self.rule & neuron_kernels.SELF_FEEDBACK
        saved = (table, spikes if feeds_back else None, current, peak, voltage)
        return (spikes, voltage) if current is None else (spikes, current, voltage), saved

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        table, spikes, _, _, voltage = saved
        assert table is not None
        assert voltage is not None
        weight = parameters[TABLE_ROWS]
        parts, _, batch, width = sizes = _sizes(voltage.shape, table, weight)
        d_spikes, step_stride = _by_step(d_outputs[0])
        d_states = [None if d is None else d.contiguous() for d in d_outputs[1:]]
        d_current, d_voltage = [None, None, *d_states][-2:]
        if d_spikes is None and spikes is None:
            wanted = self._reached_without_spikes(wanted, through_voltage=d_voltage is not None)
        carry, d_x = voltage.new_zeros(3 * batch * width), voltage.new_empty(voltage.shape)
        d_table = table.new_zeros(parts, *table.shape) if any(wanted[:TABLE_ROWS]) else None
        arrays = map(address, (*saved, d_spikes, d_current, d_voltage, carry, d_x, d_table))
        surrogate, sharpness = self.surrogate
        words = (*sizes, self.rule, surrogate, _bits(sharpness), *arrays, step_stride)
        d_feedback: Tensors = (None, None)
        if weight is None or spikes is None:
            run_parts(neuron_tasks.backward_task, *words)
        else:
            weight = weight.contiguous()
            run_parts(neuron_tasks.recurrent_backward_task, *words, address(weight), len(weight))
            d_feedback = _feedback_gradients(d_x, spikes, len(weight), wanted[TABLE_ROWS:])
        if d_table is None:
            return d_x, (*[None] * TABLE_ROWS, *d_feedback)
        return d_x, (*table_gradients(d_table, parameters[:TABLE_ROWS], wanted, self.clamps), *d_feedback)

    def _reached_without_spikes(self, wanted: Sequence[bool], through_voltage: bool) -> list[bool]:
        """A parameter that the loss never used gets None, not zeros, or an optimiser would decay it."""
        reached = list(wanted)
        reached[BETA] &= through_voltage
        reached[THRESHOLD] &= through_voltage and bool(self.rule & (SUBTRACT | EAGER))
        reached[GRADED] &= through_voltage and bool(self.rule & EAGER)
        return reached


def _sizes(shape: torch.Size, table: Tensor, feedback: Tensor | None) -> tuple[int, int, int, int]:
    """Parts, steps, batch and width."""
    steps, updates, width = shape[0], shape.numel(), table.numel() // TABLE_ROWS
    batch = updates // (steps * width)
    cycles = _CYCLES_PER_UPDATE + (0 if feedback is None else len(feedback) / LANES)
    return count_parts(batch, updates * cycles), steps, batch, width


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _forward_with_feedback(words: tuple[int, ...], weight: Tensor, bias: Tensor | None) -> None:
    (parts, _, batch, width), size = words[:4], len(weight)
    by_input, feedback = (
        transposed(weight.contiguous(), size, size),
        weight.new_zeros(batch * width // size, size),
    )
    if bias is not None:
        feedback += bias
    rows = -(-batch // parts) * width // size
    room = weight.new_empty(parts, room_for(rows, size, _SPARSE_FEEDBACK_MAX_DENSITY))
    own = (address(by_input), size, address(bias), address(feedback), address(room), room.shape[1])
    run_parts(neuron_tasks.recurrent_forward_task, *words, *own)


def _by_step(gradient: Tensor | None) -> tuple[Tensor | None, int]:
    """Contiguous steps and their stride. A sum over time sends every step the same gradient: keep one."""
    if gradient is None:
        return None, 0
    if gradient.stride(0) == 0:
        return gradient[0].contiguous(), 0
    return gradient.contiguous(), gradient.shape[1:].numel()


def _feedback_gradients(d_x: Tensor, spikes: Tensor, size: int, wanted: Sequence[bool]) -> Tensors:
    d_weight = (
        weight_gradient(d_x[1:], compressed(spikes[:-1], size, size), size, size) if wanted[0] else None
    )
    return d_weight, column_sums(d_x, size) if wanted[1] else None
