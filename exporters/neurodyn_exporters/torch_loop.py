"""The plain snnTorch loop: one call of the model per step, from rest."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.torch_convention import Convention
from neurodyn_exporters.torch_discovery import convention_for


class Stepper:
    """Calls a model one step at a time, starting from rest and handing back the state that it returns."""

    def __init__(self, model: nn.Module, convention: Convention) -> None:
        self._model, self._convention = model, convention
        self._arguments: tuple[Any, ...] | None = None

    def __call__(self, frame: Tensor) -> Any:
        if self._arguments is None:
            self._arguments = self._convention.rest(self._model, frame)
        returned = self._model(frame, *self._arguments)
        self._arguments = self._convention.next_arguments(self._arguments, returned, frame)
        return returned


def plain_loop(model: nn.Module, x: Tensor, convention: Convention | None = None) -> Any:
    """Run `x`, (time, batch, ...), from rest through the live model, with gradients if they are on.

    The result is what the model returns, with each tensor stacked over time. A model with its own time
    loop is called once, with `x` laid out as it expects, and its result comes back as it is.

    Finding the convention takes a few trial calls on a copy. To pay that once, keep the result of
    `convention_for(model, x)`: it holds for any batch size and for train and eval mode.
    """
    if x.ndim < 3 or not x.numel():
        raise InputError(f"input has shape {tuple(x.shape)}, but must be (time, batch, ...), not empty")
    convention = convention or convention_for(model, x)
    if convention.steps is not None:
        return model(convention.whole_input(x), *convention.rest(model, x[0]))
    step = Stepper(model, convention)
    return tree_map(_stacked, *[step(frame) for frame in x])


def _stacked(*leaves: Any) -> Any:
    return torch.stack(leaves) if isinstance(leaves[0], Tensor) else leaves[-1]
