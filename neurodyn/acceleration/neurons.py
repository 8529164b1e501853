"""A snnTorch neuron module over a whole sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from neurodyn.acceleration import neuron_kernels, product_kernels
from neurodyn.acceleration.addresses import FLOAT_BYTES, Address, address
from neurodyn.acceleration.chain import Tensors
from neurodyn.acceleration.neuron_kernels import BETA, EAGER, GRADED, SUBTRACT, TABLE_ROWS, THRESHOLD
from neurodyn.acceleration.neuron_table import make_table, table_gradients
from neurodyn.acceleration.synapses import column_sums, multiply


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
        shape = x.shape
        steps, batch, width = shape[0], shape[1], shape[2:].numel()
        table = make_table(parameters[:TABLE_ROWS], shape[2:], self.clamps)
        spikes, voltage = x.new_empty(shape), x if owns_x else x.new_empty(shape)
        current = x.new_empty(shape) if self.has_current else None
        peak = x.new_empty(shape) if self.rule & EAGER else None
        arrays = [address(tensor) for tensor in (table, x, spikes, current, peak, voltage)]
        weight, bias = parameters[TABLE_ROWS:]
        if weight is None:
            neuron_kernels.forward(self.rule, *arrays, 0, 0, steps, batch, width)
        else:
            self._forward_with_feedback(arrays, spikes, weight, bias)
        feeds_back = weight is not None or self.rule & neuron_kernels.SELF_FEEDBACK
        saved = (table, spikes if feeds_back else None, current, peak, voltage)
        return (spikes, voltage) if current is None else (spikes, current, voltage), saved

    def _forward_with_feedback(
        self, arrays: list[Address], spikes: Tensor, weight: Tensor, bias: Tensor | None
    ) -> None:
        steps, batch, width = len(spikes), spikes.shape[1], spikes.shape[2:].numel()
        size, rows = len(weight), spikes[0].numel() // len(weight)
        transposed, bias = weight.t().contiguous(), None if bias is None else bias.contiguous()
        feedback = spikes.new_zeros(rows, size)
        if bias is not None:
            feedback += bias
        factors = (size, 1, address(transposed), size, 1, address(bias), address(feedback), rows, size, size)
        first, step_bytes, answer = address(spikes), batch * width * FLOAT_BYTES, address(feedback)
        for step in range(steps):
            if step:
                product_kernels.dense_product(first + (step - 1) * step_bytes, *factors)
            neuron_kernels.forward(self.rule, *arrays, answer, step, step + 1, batch, width)

    def backward(
        self, d_outputs: Tensors, saved: Tensors, parameters: Tensors, wanted: Sequence[bool], wants_x: bool
    ) -> tuple[Tensor | None, Tensors]:
        table, spikes, _, _, voltage = saved
        assert table is not None
        assert voltage is not None
        shape = voltage.shape
        steps, batch, width = shape[0], shape[1], shape[2:].numel()
        d_spikes, step_stride = _by_step(d_outputs[0])
        d_states = [None if d is None else d.contiguous() for d in d_outputs[1:]]
        d_current, d_voltage = [None, None, *d_states][-2:]
        if d_spikes is None and spikes is None:
            wanted = self._reached_without_spikes(wanted, through_voltage=d_voltage is not None)
        carry, d_x = voltage.new_zeros(3, batch, width), voltage.new_empty(shape)
        d_table = table.new_zeros(table.shape) if any(wanted[:TABLE_ROWS]) else None
        arrays = [address(t) for t in (*saved, d_spikes, d_current, d_voltage, carry, d_x, d_table)]
        settings = (self.rule, *self.surrogate, *arrays, step_stride)
        weight = parameters[TABLE_ROWS]
        d_feedback: Tensors = (None, None)
        if weight is None or spikes is None:
            neuron_kernels.backward(*settings, 0, steps, batch, width)
        else:
            _backward_with_feedback(settings, d_x, carry, weight.contiguous())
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


def _by_step(gradient: Tensor | None) -> tuple[Tensor | None, int]:
    """Contiguous steps and their stride. A sum over time sends every step the same gradient: keep one."""
    if gradient is None:
        return None, 0
    if gradient.stride(0) == 0:
        return gradient[0].contiguous(), 0
    return gradient.contiguous(), gradient.shape[1:].numel()


def _backward_with_feedback(settings: tuple[float, ...], d_x: Tensor, carry: Tensor, weight: Tensor) -> None:
    _, batch, width = carry.shape
    size, first, step_bytes = len(weight), address(d_x), batch * width * FLOAT_BYTES
    factors = (size, 1, address(weight), size, 1, 0, address(carry), batch * width // size, size, size)
    for step in reversed(range(len(d_x))):
        neuron_kernels.backward(*settings, step, step + 1, batch, width)
        if step:
            product_kernels.dense_product(first + step * step_bytes, *factors)


def _feedback_gradients(d_x: Tensor, spikes: Tensor, size: int, wanted: Sequence[bool]) -> Tensors:
    d_weight = multiply(d_x[1:].view(-1, size).t(), spikes[:-1].view(-1, size)) if wanted[0] else None
    return d_weight, column_sums(d_x.view(-1, size)) if wanted[1] else None
