"""Functions that a network cannot hold. Those that act on each sample alone are traced, for training."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from neurodyn_exporters.torch_rules import Call
from neurodyn_exporters.torch_signals import NoMapping, Symbol

_CONV_TRANSPOSE = ("weight", "bias", "stride", "padding", "output_padding", "groups", "dilation")
# The parameters that may follow the input without a keyword.
_POSITIONAL: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("relu", "relu6", "elu", "gelu", "silu", "tanh", "sigmoid", "abs"), ()),
    **dict.fromkeys(("softmax", "log_softmax"), ("dim",)),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d"), _CONV_TRANSPOSE),
    "leaky_relu": ("negative_slope",),
    "softplus": ("beta", "threshold"),
    "hardtanh": ("min_val", "max_val"),
    "clamp": ("min", "max"),
    "layer_norm": ("normalized_shape", "weight", "bias", "eps"),
    "group_norm": ("num_groups", "weight", "bias", "eps"),
}
_ADVICE = {
    "softmax": "return the values before it, and apply it to the result",
    "argmax": "return the values before it, and apply it to the result",
    "norm": "use BatchNorm, whose statistics are fixed in eval mode",
    "rand": "encode and add noise outside the model",
    "bernoulli": "encode and add noise outside the model",
    "rnn": "use Linear and Leaky or RLeaky in a loop",
    "lstm": "use RLeaky or RSynaptic",
    "gru": "use RLeaky or RSynaptic",
    "einsum": "use Linear",
    "conv_transpose": "use Linear or an ordinary convolution",
    "max": "read out a sum, a mean or the last step, or take the maximum outside the model",
}
_DEFAULT_ADVICE = "between neurons use only linear layers, and a spiking neuron for each nonlinearity"


def why_no_mapping(function: str) -> str:
    advice = next((advice for part, advice in _ADVICE.items() if part in function), _DEFAULT_ADVICE)
    return f"{function} has no mapping; {advice}"


def _mixed_axes(name: str, ndim: int, arguments: dict[str, Any]) -> range:
    """The axes that have to be features, since the function works across them."""
    if "softmax" in name:
        return range(arguments["dim"] % ndim, ndim)
    if name == "layer_norm":
        return range(ndim - len(arguments["normalized_shape"]), ndim)
    return range(1, ndim) if name.startswith(("group_norm", "conv_transpose")) else range(0)


def _stateless(call: Call, input: Tensor, *positional: Any, **keywords: Any) -> Symbol:
    arguments = dict(zip(_POSITIONAL[call.name][: len(positional)], positional, strict=True)) | keywords
    arguments = {name: value for name, value in arguments.items() if name not in ("inplace", "_stacklevel")}
    mixed = _mixed_axes(call.name, input.ndim, arguments)
    if 0 in mixed or (call.name == "clamp" and any(isinstance(v, Tensor) for v in arguments.values())):
        raise NoMapping(why_no_mapping(call.name))
    if "dim" in arguments:
        arguments["dim"] = -len(mixed)
    function = getattr(torch if call.name in ("abs", "clamp") else functional, call.name)
    return call.apply(
        call.operation("stateless", function, **arguments), call.signals.rows(input, keep=mixed)
    )


STATELESS_RULES = dict.fromkeys(_POSITIONAL, _stateless)
