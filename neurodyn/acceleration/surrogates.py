"""Recognise snnTorch's surrogate gradients by the identity of their code, never by name or by behaviour."""

from types import FunctionType

from snntorch import surrogate

from neurodyn.acceleration import neuron_kernels

# Each factory returns a new closure over one code object.
_KINDS = (
    (surrogate.atan().__code__, neuron_kernels.ATAN),
    (surrogate.fast_sigmoid().__code__, neuron_kernels.FAST_SIGMOID),
    (surrogate.sigmoid().__code__, neuron_kernels.SIGMOID),
    (surrogate.straight_through_estimator().__code__, neuron_kernels.STRAIGHT_THROUGH),
)


def recognise(spike_grad: object) -> tuple[int, float] | None:
    """The kernels' number for `spike_grad` and its slope or alpha; None for any other function."""
    if not isinstance(spike_grad, FunctionType):
        return None
    sharpness = spike_grad.__closure__[0].cell_contents if spike_grad.__closure__ else 1.0
    for code, kind in _KINDS:
        if spike_grad.__code__ is code and isinstance(sharpness, int | float):
            return kind, float(sharpness)
    return None
