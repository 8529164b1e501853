"""From the nodes of a traced graph to what runs them, with parameters read afresh at each call."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import snntorch as snn
import torch
from snntorch._neurons import rleaky, rsynaptic
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from neurodyn.acceleration.chain import Tensors
from neurodyn.acceleration.neuron_kernels import DISCARD, EAGER, FORGET, SELF_FEEDBACK, SUBTRACT, TABLE_ROWS
from neurodyn.acceleration.neurons import Neurons
from neurodyn.acceleration.obstacles import Unfusable
from neurodyn.acceleration.surrogates import recognise
from neurodyn_exporters.ops import Reset, Shape
from neurodyn_exporters.torch_graph import Operation, TracedNode
from neurodyn_exporters.torch_neurons import reset_rule, state_slots

Arguments = Callable[[], dict[str, Any]]

_RULES: dict[Reset, int] = {
    "none": 0,
    "zero": DISCARD | EAGER,
    "zero-next-step": FORGET,
    "zero-discard": DISCARD,
    "subtract": SUBTRACT,
    "subtract-eager": SUBTRACT | EAGER,
}
_ONE_TO_ONE = (rleaky.RecurrentOneToOne, rsynaptic.RecurrentOneToOne)


def live_arguments(model: nn.Module, operation: Operation) -> Arguments:
    """The operation's arguments, with each tensor looked up by name in the module that owns it."""
    fixed = dict(operation.arguments)
    tensors = [name for name, value in fixed.items() if isinstance(value, Tensor) and name != "index"]
    places = {name: _place(model, operation, name) for name in tensors}
    return lambda: fixed | {name: getattr(*place) for name, place in places.items()}


def _place(model: nn.Module, operation: Operation, argument: str) -> tuple[nn.Module, str]:
    caller = operation.module
    if caller is not None and _is_torchs(caller) and argument in getattr(caller, "parametrizations", ()):
        return caller, argument
    for module in [*([] if caller is None else [caller]), *model.modules()]:
        for name, tensor in (module._parameters | module._buffers).items():
            if tensor is operation.arguments[argument]:
                return module, name
    raise Unfusable(
        f"layer {operation.name!r}: it uses a tensor that is not a parameter or a buffer as it stands"
    )


def _is_torchs(module: nn.Module) -> bool:
    """Torch's own layers pass their `weight` and `bias` on under those names."""
    stock = type_before_parametrizations(module).__module__.startswith("torch.nn.modules.")
    return stock and "forward" not in vars(module)


def neurons(node: TracedNode) -> Neurons:
    module: Any = node.operation.module
    rule, surrogate = _RULES[reset_rule(node.name, module)], recognise(module.spike_grad)
    assert surrogate is not None
    if rule & DISCARD and isinstance(module, snn.Leaky):
        rule = FORGET | EAGER  # they differ once a learned threshold falls below zero
    slots = state_slots(module)
    feedback = _feedback(node.name, module.recurrent) if "spk" in slots else None
    is_lapicque = isinstance(module, snn.Lapicque)
    parameters = partial(_parameters, module, is_lapicque, "syn" in slots, feedback)
    with torch.no_grad():
        _require_per_neuron(node, parameters())
    rule |= SELF_FEEDBACK if isinstance(feedback, _ONE_TO_ONE) else 0
    return Neurons(parameters, rule, surrogate, has_current="syn" in slots, clamps=not is_lapicque)


def channels_last(layer: Neurons, shape: Shape) -> Neurons:
    """The layer for (time, batch, height, width, channels). `shape` has channels first."""

    def moved(parameter: Tensor | None) -> Tensor | None:
        if parameter is None or parameter.numel() == 1:
            return parameter
        return parameter.expand(1, *shape).movedim(1, -1)

    return replace(layer, parameters=lambda: [moved(parameter) for parameter in layer.parameters()])


def _feedback(name: str, recurrent: nn.Module) -> nn.Module:
    if type_before_parametrizations(recurrent) not in (nn.Linear, *_ONE_TO_ONE) or "forward" in vars(
        recurrent
    ):
        raise Unfusable(f"layer {name!r}: its recurrence is neither Linear nor one-to-one")
    return recurrent


def _parameters(module: Any, is_lapicque: bool, has_current: bool, feedback: Any) -> Tensors:
    is_dense = isinstance(feedback, nn.Linear)
    return (
        1 - module.time_step / (module.R * module.C) if is_lapicque else module.beta,
        module.threshold,
        module.graded_spikes_factor,
        module.alpha if has_current else None,
        None if feedback is None or is_dense else feedback.V,
        feedback.weight if is_dense else None,
        feedback.bias if is_dense else None,
    )


def is_per_output(bias: Tensor | None, shape: Shape) -> bool:
    """Torch would broadcast a bias of another shape, and the product kernels do not."""
    return bias is None or bias.shape == shape[-1:]


def _require_per_neuron(node: TracedNode, parameters: Tensors) -> None:
    one_sample, (weight, bias) = (1, *node.shape), parameters[TABLE_ROWS:]
    shapes = [p.shape for p in parameters[:TABLE_ROWS] if p is not None]
    square = weight is None or (weight.shape == node.shape[-1:] * 2 and is_per_output(bias, node.shape))
    if torch.broadcast_shapes(one_sample, *shapes) != one_sample or not square:
        raise Unfusable(f"layer {node.name!r}: a parameter is neither shared nor one per neuron")


def lapicque_drive(module: Any, x: Tensor) -> Tensor:
    """What a Lapicque neuron adds to its membrane, rounded in snnTorch's order."""
    drive: Tensor = x * module.R * (1 / (module.R * module.C)) * module.time_step
    return drive
