"""What in a model's modules keeps it on the plain loop, and when to look again."""

from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from snntorch import SpikingNeuron
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.utils._pytree import tree_leaves

from neurodyn.acceleration.surrogates import recognise
from neurodyn_exporters.torch_convention import STATE_SLOTS, Convention
from neurodyn_exporters.torch_loop import plain_loop
from neurodyn_exporters.torch_neurons import why_unsupported
from neurodyn_exporters.torch_sandbox import module_names, sandbox, shadow_copy

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NEURON_STATE = frozenset((*STATE_SLOTS, "reset"))
_MODULE_FIELDS = frozenset(vars(nn.Module())) - {"training"}
_NOT_NEURON_SETTINGS = _MODULE_FIELDS | _NEURON_STATE
_PLAIN = (bool, int, float, str, type(None), FunctionType, MethodType, np.generic)
_SETTINGS_COMPARED = 256  # a longer list is data or a log


class Unfusable(Exception):
    """Why the model runs the plain loop."""


def fingerprint(module: nn.Module) -> object:
    """Changes with anything that a plan rests on, but not with the values of tensors, which it reads live."""
    own, tensors = vars(module), module._parameters | module._buffers
    ignored = _NOT_NEURON_SETTINGS if isinstance(module, SpikingNeuron) else _MODULE_FIELDS
    return (
        module,
        type(module),
        [_setting(value) for name, value in own.items() if name not in ignored],
        [_setting(value) for value in _read_by_forward(type(module))],
        [bool(own[name]) for name in HOOKS],
        [t is None or (t.shape, t.dtype, t.device) for name, t in tensors.items() if name not in ignored],
        [child is None or fingerprint(child) for child in module._modules.values()],
    )


def _read_by_forward(cls: type[nn.Module]) -> list[object]:
    """Globals, enclosed variables and class attributes: snnTorch's tutorials keep `num_steps` in one."""
    forward = cls.forward
    if cls.__module__.startswith(("torch.", "snntorch.")) or not isinstance(forward, FunctionType):
        return []
    named = [
        scope.get(name) for name in forward.__code__.co_names for scope in (forward.__globals__, vars(cls))
    ]
    values = [*named, *(cell.cell_contents for cell in forward.__closure__ or ())]
    return [value for value in values if not isinstance(value, ModuleType | type)]


def _setting(value: Any, depth: int = 2) -> object:
    """The plain values in `value`, which may be a list or an object of settings."""
    if isinstance(value, _PLAIN):
        return value
    members = value if isinstance(value, tuple | list | dict) else getattr(value, "__dict__", None)
    if not members or not depth:
        return None
    values = members.values() if isinstance(members, Mapping) else members
    return len(members), [_setting(member, depth - 1) for member in islice(values, _SETTINGS_COMPARED)]


def call_obstacle(x: Tensor) -> str | None:
    """What stands in the way of this one call, whatever the model."""
    if not x.is_cpu or x.dtype != torch.float32:
        return f"the input is {x.dtype} on {x.device}, and the kernels take torch.float32 on the CPU"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on, and the kernels work in torch.float32"
    if any(getattr(torch_module, f"_global{name}") for name in HOOKS):
        return "a hook on all modules expects a call at each step"
    return None


def module_obstacle(model: nn.Module) -> str | None:
    """The first thing in the way that shows without running the model."""
    for module, name in module_names(model).items():
        for obstacle in _obstacles(module):
            return f"layer {name!r}: {obstacle}"
    return None


def _obstacles(module: nn.Module) -> Iterator[str]:
    is_neuron = isinstance(module, SpikingNeuron)
    if any(getattr(module, name) for name in HOOKS):
        yield "its hook expects a call at each step"
    for name, tensor in (module._parameters | module._buffers).items():
        if tensor is not None and not (is_neuron and name in _NEURON_STATE) and not _is_cpu_float32(tensor):
            yield f"its {name} is {tensor.dtype} on {tensor.device}, not torch.float32 on the CPU"
    if is_neuron and (reason := why_unsupported(module)):
        yield reason.partition(";")[0]  # the rest is advice for export
    if is_neuron and recognise(module.spike_grad) is None:
        yield "its surrogate is not snnTorch's atan, fast_sigmoid, sigmoid or straight_through_estimator"
    if isinstance(module, nn.modules.batchnorm._BatchNorm) and (
        module.training or module.running_mean is None
    ):
        yield "it normalises by the statistics of each step's batch"


def _is_cpu_float32(tensor: Tensor) -> bool:
    """Integers and single numbers leave the type of a product as it is."""
    keeps_type = tensor.dtype == torch.float32 or not tensor.is_floating_point() or not tensor.ndim
    return tensor.is_cpu and tensor.layout == torch.strided and keeps_type and not tensor.is_complex()


@torch.no_grad()
def require_no_side_effects(model: nn.Module, x: Tensor, convention: Convention) -> None:
    """Fused layers never call forward, so a log, a counter or a running estimate would go stale."""
    shadow = shadow_copy(model)
    state = {(a.module, a.name) for a in convention.attributes} if convention.steps is None else set()
    with sandbox(shadow):
        _require_steady_parametrisations(shadow)
        before = _contents(shadow)
        plain_loop(shadow, x, convention)
    for (path, name), now in _contents(shadow).items():
        was = before.get((path, name), [])
        same = len(was) == len(now) and all(
            a is b and m == n for (a, m), (b, n) in zip(was, now, strict=True)
        )
        if not same and (path, name) not in state:
            raise Unfusable(f"running the model changes its attribute {f'{path}.{name}'.lstrip('.')!r}")


def _contents(model: nn.Module) -> dict[tuple[str, str], list[tuple[Any, int]]]:
    return {
        (path, name): [
            (leaf, leaf._version if isinstance(leaf, Tensor) else 0) for leaf in tree_leaves(value)
        ]
        for path, module in model.named_modules()
        for name, value in (vars(module) | module._buffers).items()
        if name not in (_NOT_NEURON_SETTINGS if isinstance(module, SpikingNeuron) else _MODULE_FIELDS)
    }


def _require_steady_parametrisations(model: nn.Module) -> None:
    """The plain loop computes a parametrised tensor at each step, and fused layers once."""
    for module, path in module_names(model).items():
        for name in getattr(module, "parametrizations", ()):
            generator = torch.get_rng_state()
            if not _is_cpu_float32(getattr(module, name)) or not generator.equal(torch.get_rng_state()):
                raise Unfusable(f"layer {path!r}: its parametrised {name} is random, or not torch.float32")
