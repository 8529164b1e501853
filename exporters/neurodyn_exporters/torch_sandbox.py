"""Running a user's model without leaving a mark on it, or on anything else in the process."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import MethodType
from typing import Any

import torch
from snntorch import SpikingNeuron
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from neurodyn_exporters.errors import ExportError, InputError, NeurodynError
from neurodyn_exporters.network import INPUT

# snnTorch keeps its list of neurons in a class attribute, which threads would swap under each other.
_INSTANCES_LOCK = threading.RLock()


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dicts, in order."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def module_names(model: nn.Module) -> dict[nn.Module, str]:
    """Each module's qualified name. The model itself goes by its class, and `INPUT` is reserved."""
    names = {module: name for name, module in model.named_modules()}
    names[model] = type(model).__name__.lower()
    for module, name in names.items():
        if name == INPUT or (module is model and name in model._modules):
            names[module] = f"{name}_"
    return names


def neurons_of(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, SpikingNeuron)]


class _CopyTensors(TorchFunctionMode):
    """Lets `deepcopy` through neuron states that are still part of an autograd graph."""

    def __init__(self, convert: Callable[[Tensor], Tensor]) -> None:
        self.convert = convert

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.convert(args[0]) if func is Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


def _cpu_float32(tensor: Tensor) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


class _StayOnCpuFloat32(TorchFunctionMode):
    """Redirects the devices and types that a model names in its own forward."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cuda, Tensor.double, Tensor.half, Tensor.bfloat16):
            return args[0].float()
        if func is Tensor.to:
            args = [torch.device(arg) if isinstance(arg, str) else arg for arg in args]
        options = {name: "cpu" if name == "device" else _redirected(v) for name, v in (kwargs or {}).items()}
        return func(*map(_redirected, args), **options)


def _redirected(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float32
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _on_cpu_float32(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        with _StayOnCpuFloat32():
            return forward(*args, **kwargs)

    return redirected


def _copy(model: nn.Module, convert: Callable[[Tensor], Tensor], memo: dict[int, Any]) -> nn.Module:
    with _CopyTensors(convert):
        try:
            return copy.deepcopy(model, dict(memo))
        except (TypeError, RuntimeError, ValueError):
            # Locks, open files and the like cannot be copied, and hold no neuron's state.
            held = tree_leaves([vars(module) for module in model.modules()])
            shared = {id(v): v for v in held if not isinstance(v, Tensor | nn.Module | MethodType)}
            return copy.deepcopy(model, shared | memo)


def _require_ready(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise ExportError("a TorchScript model hides its neurons; pass the module that it was made from")
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ExportError(f"parameter {name!r} has no values yet; run the model once or load its weights")


def shadow_copy(model: nn.Module) -> nn.Module:
    """A copy that shares the model's parameters, and has its own buffers and state."""
    _require_ready(model)
    with torch.inference_mode(False):
        return _copy(model, lambda tensor: tensor.detach().clone(), {id(p): p for p in model.parameters()})


def inference_copy(model: nn.Module) -> nn.Module:
    """An independent copy in eval mode, on the CPU, in float32."""
    _require_ready(model)
    model = getattr(model, "_orig_mod", model)  # torch.compile wraps the module
    with torch.inference_mode(False):
        memo = {id(p): nn.Parameter(_cpu_float32(p), requires_grad=False) for p in model.parameters()}
        result = _copy(model, _cpu_float32, memo).eval()
    if any(not p.is_cpu or p.dtype != torch.float32 for p in model.parameters()):
        vars(result)["forward"] = _on_cpu_float32(result.forward)
    return result


@contextmanager
def sandbox(model: nn.Module, *, keep_rng: bool = True) -> Iterator[None]:
    """Keep the global RNG, and let `snntorch.utils.reset` reach this model's neurons and no others."""
    neurons = neurons_of(model)
    owners: set[Any] = {cls for neuron in neurons for cls in type(neuron).__mro__ if "instances" in vars(cls)}
    with _INSTANCES_LOCK, torch.random.fork_rng(devices=[], enabled=keep_rng):
        saved = {cls: cls.instances for cls in owners | {SpikingNeuron}}
        try:
            for cls in saved:
                cls.instances = neurons
            yield
        finally:
            for cls, instances in saved.items():
                cls.instances = instances


def in_one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


@contextmanager
def reporting_failures() -> Iterator[None]:
    """For a model that has already taken its sample once."""
    try:
        yield
    except NeurodynError:
        raise
    except Exception as error:
        raise ExportError(
            f"the model fails when it is run from rest ({in_one_line(error)}); "
            "let forward take any real input, and start from a state of zeros"
        ) from error


@contextmanager
def intercepting(modules: list[Any], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route each call through `wrapper(module, forward, *args, **kwargs)`.

    Hooks would miss a direct call of `forward`, and would see what the user's own hooks make of the result.
    """
    patched = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            vars(module)["forward"] = partial(wrapper, module, module.forward)
        yield
    finally:
        for module, forward in zip(modules, patched, strict=True):
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward
