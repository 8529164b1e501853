"""Decides, once for each state of a model and shape of input, how the model will be run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from neurodyn.acceleration.obstacles import HOOKS, Unfusable, module_obstacle, require_no_side_effects
from neurodyn.acceleration.schedule import Schedule
from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.torch_convention import Convention, with_batch
from neurodyn_exporters.torch_discovery import convention_for, find_convention
from neurodyn_exporters.torch_loop import plain_loop
from neurodyn_exporters.torch_sandbox import shadow_copy
from neurodyn_exporters.tracing import trace


@dataclass(frozen=True)
class Plan:
    """How to run inputs of `shape`, in which None is any size. `reason` is None if `run` is fused."""

    shape: tuple[int | None, ...]
    run: Callable[[Tensor], Any]
    reason: str | None

    def fits(self, x: Tensor) -> bool:
        return x.ndim == len(self.shape) and all(
            own in (None, side) for own, side in zip(self.shape, x.shape, strict=True)
        )


def make_plan(model: nn.Module, x: Tensor, obstacle: str | None) -> Plan:
    """`x` is (time, batch, ...), or what the model takes if it has its own time loop."""
    x = x.detach()
    convention = _convention(model, x)
    shape, reason = _shapes_like(x, convention), obstacle or module_obstacle(model)
    if reason is None:
        try:
            return Plan(shape, _schedule(model, x, convention), None)
        except (Unfusable, ExportError) as error:
            reason = str(error).partition(";")[0]  # the rest is advice for export
        except (
            Exception
        ) as error:  # tracing runs the user's code in unusual ways; the plain loop may still work
            reason = f"tracing the model raised {type(error).__name__}: {error}".splitlines()[0]
    return Plan(shape, partial(_plain, model, convention), reason)


def _convention(model: nn.Module, x: Tensor) -> Convention:
    """The trial calls leave out the user's hooks, which would record them, unless the model needs them."""
    unhooked = shadow_copy(model)
    hooks = [getattr(module, name) for module in unhooked.modules() for name in HOOKS]
    if any(hooks):
        for registered in hooks:
            registered.clear()
        with suppress(InputError):
            return _discover(unhooked, x)
    return _discover(model, x)


def _discover(model: nn.Module, x: Tensor) -> Convention:
    with suppress(ExportError):
        whole = find_convention(shadow_copy(model).eval(), x)
        if whole.steps is not None:
            return whole
    if x.ndim >= 3:
        by_step = convention_for(model, x)
        if by_step.steps is None or (by_step.time_axis == 0 and len(x) == 1):
            return by_step
    raise InputError(
        f"the model cannot take input of shape {tuple(x.shape)}; pass (time, batch, ...), or what the "
        "model itself takes if the time loop is inside it"
    )


def _shapes_like(x: Tensor, convention: Convention) -> tuple[int | None, ...]:
    """A loop inside the model is traced for one length, since it may use the length as a number."""
    if convention.steps is None:
        return (None, convention.fixed_batch, *x.shape[2:])
    shape: list[int | None] = list(x.shape)
    shape[int(convention.time_axis == 0)] = convention.fixed_batch
    return tuple(shape)


def _schedule(model: nn.Module, x: Tensor, convention: Convention) -> Schedule:
    if convention.steps is None:
        sequence = x[:2]
    else:
        steps = x.shape[convention.time_axis or 0] if convention.follows_input else convention.steps
        if convention.time_axis is not None and x.shape[convention.time_axis] != steps:
            raise Unfusable(f"the model's own loop reads {steps} steps of a longer input")
        if steps == 1:
            raise Unfusable("a loop of one step does not show how the model joins its steps")
        sequence = convention.as_sequence(x, steps)
    sequence = with_batch(sequence, convention.fixed_batch or 2)
    require_no_side_effects(model, sequence, convention)
    return Schedule(model, trace(model, sequence, convention))


def _plain(model: nn.Module, convention: Convention, x: Tensor) -> Any:
    if convention.steps is None:
        return plain_loop(model, x, convention)
    frame = x if convention.time_axis is None else x.select(convention.time_axis, 0)
    return model(x, *convention.rest(model, frame))
