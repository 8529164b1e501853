"""How a model wants to be called, and how to bring it to rest."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from snntorch import DeltaLeaky
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_map, tree_unflatten

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Shape
from neurodyn_exporters.torch_sandbox import neurons_of, tensors_in

# In the order that snnTorch's neurons take and return them.
STATE_SLOTS = ("spk", "syn", "syn_exc", "syn_inh", "mem")
ABSENT = ...


@dataclass(frozen=True)
class Zeros:
    """Stands for a state at rest, whatever the batch size."""

    shape: Shape

    def like(self, frame: Tensor) -> Tensor:
        return frame.new_zeros((len(frame), *self.shape[1:]) if len(self.shape) > 1 else self.shape)


class Attribute(NamedTuple):
    """State that a module of the user's keeps between calls. One that forward creates is `ABSENT` at rest."""

    module: str
    name: str
    at_rest: Any


class Feedback(NamedTuple):
    """For each leaf of the next call's arguments: which returned tensor it is, or its fixed value."""

    structure: TreeSpec
    sources: tuple[int | None, ...]
    fixed: tuple[Any, ...]


@dataclass(frozen=True)
class Convention:
    """How to call one model.

    Attributes:
        input_shape: One sample at one step.
        steps: The length of the model's own time loop; None if a call is one step.
        time_axis: The axis of its input that the loop walks along; None for a static input.
        follows_input: Whether the loop is as long as that axis, rather than always `steps`.
        fixed_batch: The only batch size that the model takes, if it has one written into it.
        arguments: What follows the input in a call from rest.
        feedback: How the results of one call become the arguments of the next.
    """

    input_shape: Shape = ()
    steps: int | None = None
    time_axis: int | None = None
    follows_input: bool = False
    fixed_batch: int | None = None
    arguments: tuple[Any, ...] = ()
    feedback: Feedback | None = None
    attributes: tuple[Attribute, ...] = ()

    def rest(self, model: nn.Module, frame: Tensor) -> tuple[Any, ...]:
        """Zero all state for a batch like `frame`, and give the arguments that follow it."""
        for neuron in neurons_of(model):
            for slot in STATE_SLOTS:
                if isinstance(getattr(neuron, slot, None), Tensor):
                    setattr(neuron, slot, None if isinstance(neuron, DeltaLeaky) else frame.new_zeros(0))
        for module, name, at_rest in self.attributes:
            owner = model.get_submodule(module)
            if at_rest is not ABSENT:
                setattr(owner, name, _materialise(at_rest, frame))
            elif name in vars(owner) or name in owner._buffers:
                delattr(owner, name)
        return tuple(_materialise(self.arguments, frame))

    def next_arguments(self, arguments: tuple[Any, ...], returned: Any, frame: Tensor) -> tuple[Any, ...]:
        if self.feedback is None:
            return arguments
        tensors = tensors_in(returned)
        leaves = [
            _materialise(fixed, frame) if source is None else tensors[source]
            for source, fixed in zip(self.feedback.sources, self.feedback.fixed, strict=True)
        ]
        return tuple(tree_unflatten(leaves, self.feedback.structure))

    def whole_input(self, x: Tensor) -> Tensor:
        """(time, batch, ...) as a model with its own time loop takes it."""
        if not self.follows_input and len(x) != self.steps:
            raise InputError(f"the model's own loop runs {self.steps} steps, but the input has {len(x)}")
        if self.time_axis is not None:
            return x.movedim(0, self.time_axis).contiguous()
        if not torch.equal(x, x[:1].expand_as(x)):
            raise InputError("the model repeats one static input, so every step of the input must be equal")
        return x[0]

    def as_sequence(self, sample: Tensor, steps: int) -> Tensor:
        """What the model takes, as (time, batch, ...), repeated or cut to `steps`."""
        frames = sample[None] if self.time_axis is None else sample.movedim(self.time_axis, 0)
        return frames[torch.arange(steps) % len(frames)]


def with_batch(x: Tensor, batch: int) -> Tensor:
    """(time, batch, ...) with its samples repeated or cut to `batch`."""
    return x[:, torch.arange(batch) % x.shape[1]]


def _materialise(at_rest: Any, frame: Tensor) -> Any:
    return tree_map(lambda leaf: leaf.like(frame) if isinstance(leaf, Zeros) else leaf, at_rest)
