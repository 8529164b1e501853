"""snnTorch's neurons, with their quirks, as `Neuron`."""

from dataclasses import replace
from typing import Any

import numpy as np
import snntorch as snn
from torch import Tensor

from neurodyn_exporters.errors import ExportError
from neurodyn_exporters.ops import Array, Neuron, Reset

# Each supported class, and the state that it takes after its input.
_SLOTS: dict[type, tuple[str, ...]] = {
    snn.Leaky: ("mem",),
    snn.Lapicque: ("mem",),
    snn.Synaptic: ("syn", "mem"),
    snn.RLeaky: ("spk", "mem"),
    snn.RSynaptic: ("spk", "syn", "mem"),
}
_DYNAMICS = ("forward", "fire", "mem_reset", "_base_")
_MECHANISMS = ("subtract", "zero", "none")
_STATE_FUNCTIONS = ("_base_sub", "_base_zero", "_base_int")
_ALTERNATIVES = {
    "Alpha": "use Synaptic",
    "SLSTM": "use RLeaky or RSynaptic",
    "SConv2dLSTM": "use RLeaky or RSynaptic with conv2d_channels",
}


def _stock_class(neuron: Any) -> type | None:
    return next((cls for cls in type(neuron).__mro__ if cls in _SLOTS), None)


def state_slots(neuron: Any) -> tuple[str, ...]:
    stock = _stock_class(neuron)
    return _SLOTS[stock] if stock else ()


def why_unsupported(neuron: Any) -> str | None:
    """What keeps this neuron from having a faithful mapping, and a way out."""
    stock = _stock_class(neuron)
    if stock is None:
        advice = _ALTERNATIVES.get(
            type(neuron).__name__, "use Leaky, Synaptic, RLeaky, RSynaptic or Lapicque"
        )
        return f"its dynamics have no mapping; {advice}"
    subclasses = type(neuron).__mro__[: type(neuron).__mro__.index(stock)]
    for owner in (neuron, *subclasses):
        if changed := [name for name in vars(owner) if name.startswith(_DYNAMICS)]:
            return f"it replaces {stock.__name__}.{changed[0]}; use {stock.__name__} as it is"
    if getattr(neuron.state_function, "__name__", "") not in _STATE_FUNCTIONS:
        return f"it replaces state_function; use {stock.__name__} as it is"
    if neuron.inhibition:
        return "inhibition picks one winner in the layer; use RLeaky with negative weights instead"
    if neuron.state_quant:
        return "state_quant rounds the state in its own way; set state_quant=False, and let compile quantise"
    return None


def _values(parameter: Tensor, ndim: int) -> Array:
    """Without the leading axes of size 1 that only broadcast over the batch."""
    array: Array = parameter.detach().cpu().numpy()
    extra = max(array.ndim - ndim, 0)
    return array.reshape(array.shape[extra:]) if set(array.shape[:extra]) <= {1} else array


def reset_rule(name: str, neuron: Any) -> Reset:
    """The rule that gives this neuron's membrane as well as its spikes."""
    # The rule within the update is bound when the neuron is built. Setting it later changes only the rest.
    mechanism = _MECHANISMS[_STATE_FUNCTIONS.index(neuron.state_function.__name__)]
    # RSynaptic applies reset_delay=False to a local variable, which has no effect.
    if getattr(neuron, "reset_delay", True) or isinstance(neuron, snn.RSynaptic):
        zero: Reset = "zero-next-step" if isinstance(neuron, snn.Leaky) else "zero-discard"
        return "subtract" if mechanism == "subtract" else zero if mechanism == "zero" else "none"
    if mechanism != _MECHANISMS[int(neuron.reset_mechanism_val)]:
        raise ExportError(
            f"layer {name!r}: its reset_mechanism was changed after it was built, which snnTorch applies "
            "only in part; build the neuron with the mechanism that you want"
        )
    if mechanism == "zero" and (neuron.threshold < 0).any():
        raise ExportError(
            f"layer {name!r}: a negative threshold with zero reset and reset_delay=False doubles the "
            "membrane in snnTorch; clamp the threshold at 0 or use reset_delay=True"
        )
    return "subtract-eager" if mechanism == "subtract" else "zero" if mechanism == "zero" else "none"


def _dynamics(name: str, neuron: Any, ndim: int) -> Neuron:
    common = Neuron(np.zeros(()), _values(neuron.threshold, ndim), reset_rule(name, neuron))
    if isinstance(neuron, snn.Lapicque):
        tau = neuron.R * neuron.C
        if (tau < neuron.time_step).any():
            raise ExportError(
                f"layer {name!r}: R * C is below time_step, so the membrane changes sign at every step; "
                "raise R or C, or use a beta above 1/e"
            )
        beta, gain = 1 - neuron.time_step / tau, neuron.R * (1 / tau) * neuron.time_step
        return replace(common, beta=_values(beta, ndim), gain=_values(gain, ndim))
    alpha = _values(neuron.alpha.clamp(0, 1), ndim) if "syn" in state_slots(neuron) else common.alpha
    return replace(common, beta=_values(neuron.beta.clamp(0, 1), ndim), alpha=alpha)


def spiking(name: str, neuron: Any, ndim: int) -> Neuron:
    """The neuron as seen through its spikes, for a layer with `ndim` axes."""
    op = _dynamics(name, neuron, ndim)
    return replace(op, reset="zero") if op.reset == "zero-next-step" else op


def membrane(name: str, neuron: Any, ndim: int) -> Neuron:
    op = replace(_dynamics(name, neuron, ndim), emits="voltage")
    return replace(op, threshold=np.array(np.inf)) if op.reset == "none" else op


def current(name: str, neuron: Any, ndim: int) -> Neuron:
    """No reset touches the synaptic current, so it is a leaky integrator of its own."""
    return Neuron(_dynamics(name, neuron, ndim).alpha, emits="voltage")


def spike_height(neuron: Any, ndim: int) -> Array:
    return _values(neuron.graded_spikes_factor, ndim)
