"""Finds a model's calling convention by trying it out. It needs no tracing, so any model will do."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.simulator import as_array, require_finite
from neurodyn_exporters.torch_convention import (
    ABSENT,
    STATE_SLOTS,
    Attribute,
    Convention,
    Feedback,
    Zeros,
    with_batch,
)
from neurodyn_exporters.torch_sandbox import (
    in_one_line,
    intercepting,
    neurons_of,
    sandbox,
    shadow_copy,
    tensors_in,
)

# An optional argument that no neuron takes as its state could be a mask, so only its name can tell.
_STATE_NAME = re.compile(r"state|spk|spike|mem|syn|hidden|prev|last|carry|feedback|^[hsuvz]\d*$")
_MODULE_FIELDS = frozenset(vars(nn.Module()))


class _FirstStepDone(BaseException):
    """Cuts a trial short, past any `except Exception` of the model's."""


@dataclass
class _Trial:
    """What the neurons saw in one call of the model."""

    first_step_only: bool = False
    returned: Any = None
    calls: Counter[Any] = field(default_factory=Counter)
    first_inputs: dict[Any, Tensor] = field(default_factory=dict)
    last_inputs: dict[Any, Tensor] = field(default_factory=dict)
    # From the address of a state that was passed to a neuron, to the state that came out.
    successors: dict[int, Tensor] = field(default_factory=dict)

    def watch(self, neuron: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.first_step_only and self.calls[neuron]:
            raise _FirstStepDone
        self.calls[neuron] += 1
        self.last_inputs[neuron] = tensors_in((args, kwargs))[0]
        self.first_inputs.setdefault(neuron, self.last_inputs[neuron].clone())
        result = forward(*args, **kwargs)
        slots = [slot for slot in STATE_SLOTS if hasattr(neuron, slot)]
        for slot, state in (dict(zip(slots, args[1:], strict=False)) | kwargs).items():
            if slot in slots and isinstance(state, Tensor):
                self.successors[_address(state)] = getattr(neuron, slot)
        return result

    @property
    def steps(self) -> int:
        """A neuron whose input changes shape is shared between layers, which is no sign of a loop."""
        same = (self.first_inputs[neuron].shape == x.shape for neuron, x in self.last_inputs.items())
        return min(self.calls.values(), default=1) if all(same) else 1


def _address(tensor: Tensor) -> int:
    """Survives `detach`. Empty tensors have no storage to go by."""
    return tensor.data_ptr() if tensor.numel() else id(tensor)


def _try(model: nn.Module, x: Tensor, arguments: Any, *, first_step_only: bool = False) -> _Trial:
    trial = _Trial(first_step_only)
    with sandbox(model), intercepting(neurons_of(model), trial.watch), suppress(_FirstStepDone):
        trial.returned = model(x.clone(), *arguments)
    return trial


def _try_from_rest(model: nn.Module, x: Tensor, how: Convention, *, first_step_only: bool = False) -> _Trial:
    frame = x if how.time_axis is None else x.select(how.time_axis, 0)
    return _try(model, x, how.rest(model, frame), first_step_only=first_step_only)


def split_sample(sample: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """The input as a float32 tensor with a batch axis, and whatever else the model is called with."""
    first, *others = sample if isinstance(sample, tuple) and sample else (sample,)
    array = as_array(first)
    if not array.size:
        raise InputError(f"the sample has shape {array.shape}; pass one batch that the model takes")
    require_finite(array)
    return torch.tensor(array[None] if array.ndim == 1 else array), tuple(others)


@torch.no_grad()
def find_convention(model: nn.Module, x: Tensor, given: tuple[Any, ...] = ()) -> Convention:
    """The convention of a model that takes `model(x, *given)`. Its state changes, so pass a copy."""
    how, first = _first_call(model, x, given)
    if first.steps == 1 and (longer := _two_steps(model, x, how)) is not None:
        return find_convention(model, longer, given)
    if first.steps > 1:
        how = replace(how, steps=first.steps, time_axis=_time_axis(model, x, how, first.steps))
    else:
        how = replace(how, feedback=_feedback(model, x, how, first.returned))
    _require_one_input(model, x, how, given)
    sequence = how.as_sequence(x, how.steps or 1)
    if sequence.ndim < 3:
        raise ExportError(f"the sample of shape {tuple(x.shape)} needs a time, a batch and a feature axis")
    how = replace(how, input_shape=tuple(sequence.shape[2:]))
    if not _runs(model, how, with_batch(sequence, 3 if sequence.shape[1] == 2 else 2)):
        how = replace(how, fixed_batch=sequence.shape[1])
    if how.steps is None or how.time_axis is None:
        return how
    other = replace(how, follows_input=True, steps=3 if how.steps == 2 else 2)
    shorter = with_batch(how.as_sequence(x, other.steps or 1), how.fixed_batch or 2)
    return replace(how, follows_input=_runs(model, other, shorter))


def convention_for(model: nn.Module, x: Tensor) -> Convention:
    """The convention of a model that is to run `x`, (time, batch, ...). The model is left as it is."""
    shadow, x = shadow_copy(model).eval(), x.detach()
    x = x.expand(2, *x.shape[1:]) if len(x) == 1 else x
    failures = []
    for probe in (with_batch(x, 2), x):
        for axis in (None, 0, 1, x.ndim - 1):
            try:
                how = find_convention(
                    shadow, probe[0] if axis is None else probe.movedim(0, axis).contiguous()
                )
            except ExportError as error:
                failures.append(error)
                shadow = shadow_copy(model).eval()
                continue
            if how.time_axis == axis and (axis is None or how.steps is not None):
                return how
    reason = f" ({in_one_line(failures[0].__cause__ or failures[0])})" if failures else ""
    raise InputError(f"the model cannot run (time, batch, ...) input of shape {tuple(x.shape)}{reason}")


def _two_steps(model: nn.Module, x: Tensor, how: Convention) -> Tensor | None:
    """A sequence of one step hides the model's loop, which shows once its time axis is doubled."""
    for axis in (axis for axis, side in enumerate(x.shape) if side == 1 and x.ndim > 2):
        longer = torch.cat([x, x], axis)
        with suppress(Exception):
            if _try_from_rest(model, longer, replace(how, time_axis=axis)).steps == 2:
                return longer
    return None


def _runs(model: nn.Module, how: Convention, sequence: Tensor) -> bool:
    """Whether the neurons see this many samples for this many steps."""
    try:
        trial = _try_from_rest(model, sequence[0] if how.steps is None else how.whole_input(sequence), how)
    except Exception:
        return False
    batches = {x.shape[:1] for x in trial.last_inputs.values()}
    return trial.steps == (how.steps or 1) and batches <= {sequence.shape[1:2]}


def _later_parameters(model: nn.Module) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(model.forward).parameters.values())[1:]
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _as_zeros(value: Any) -> Any:
    return tree_map(lambda leaf: Zeros(tuple(leaf.shape)) if isinstance(leaf, Tensor) else leaf, value)


def _argument_guesses(model: nn.Module, given: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """snnTorch takes None for a state, so a missing one is None, or a tuple of them to unpack."""
    missing = _later_parameters(model)[len(given) :]
    counts = range(1, 3 * len(neurons_of(model)) + 1) if any(p.default is p.empty for p in missing) else ()
    for filler in (None, *((None,) * count for count in counts)):
        yield (*_as_zeros(given), *(filler if p.default is p.empty else p.default for p in missing))


def _first_call(model: nn.Module, x: Tensor, given: tuple[Any, ...]) -> tuple[Convention, _Trial]:
    failures = []
    batches = {
        len(mem) for mem in tensors_in([getattr(n, "mem", None) for n in neurons_of(model)]) if mem.ndim > 1
    }
    for stale_batches in (set(), batches):
        _shrink_attributes(model, stale_batches)
        for arguments in _argument_guesses(model, given):
            before = _attribute_leaves(model)
            Convention().rest(model, x)
            try:
                trial = _try(model, x, tree_map(lambda leaf: _as_given(leaf, x), arguments))
            except Exception as error:
                failures.append(error)
                continue
            return Convention(arguments=arguments, attributes=_changed(model, before, trial)), trial
    raise ExportError(
        f"the model fails on a sample of shape {tuple(x.shape)} ({in_one_line(failures[0])}); "
        "pass what model(...) takes, as a tuple if that is several arguments"
    ) from failures[0]


def _as_given(leaf: Any, x: Tensor) -> Any:
    return x.new_zeros(leaf.shape) if isinstance(leaf, Zeros) else leaf


def _own_attributes(model: nn.Module) -> Iterator[tuple[str, str, Any]]:
    """The attributes and buffers of the modules that the user wrote."""
    for path, module in model.named_modules():
        if not type(module).__module__.startswith(("torch.", "snntorch.")):
            for name, value in (vars(module) | module._buffers).items():
                if name not in _MODULE_FIELDS:
                    yield path, name, value


def _shrink_attributes(model: nn.Module, batches: set[int]) -> None:
    """Make the state left by an earlier run broadcast against any batch."""

    def shrink(leaf: Any) -> Any:
        return leaf[:1] if isinstance(leaf, Tensor) and leaf.ndim > 1 and len(leaf) in batches else leaf

    for path, name, value in list(_own_attributes(model)):
        if batches and tensors_in(value):
            setattr(model.get_submodule(path), name, tree_map(shrink, value))


def _attribute_leaves(model: nn.Module) -> dict[tuple[str, str], list[tuple[Any, int]]]:
    return {
        (path, name): [
            (leaf, leaf._version if isinstance(leaf, Tensor) else 0) for leaf in tree_leaves(value)
        ]
        for path, name, value in _own_attributes(model)
    }


def _changed(
    model: nn.Module, before: dict[tuple[str, str], list[tuple[Any, int]]], trial: _Trial
) -> tuple[Attribute, ...]:
    """The attributes that a call replaced or wrote into are state. Lists that grow are only logs."""
    batches = {x.shape[:1] for x in trial.last_inputs.values()}
    found = []
    at_rest: Any
    for path, name, value in _own_attributes(model):
        leaves, structure = tree_flatten(value)
        old = before.get((path, name))
        if old is None:
            at_rest, is_state = ABSENT, True
        elif len(old) != len(leaves):
            at_rest, is_state = None, len(old) == 1 and old[0][0] is None
        else:
            rests = [_leaf_at_rest(*was, now, batches) for was, now in zip(old, leaves, strict=True)]
            at_rest = tree_unflatten(rests, structure)
            is_state = any(rest is not now for rest, now in zip(rests, leaves, strict=True))
        if is_state:
            found.append(Attribute(path, name, at_rest))
    return tuple(found)


def _leaf_at_rest(was: Any, version: int, now: Any, batches: set[torch.Size]) -> Any:
    if not isinstance(now, Tensor):
        return was if isinstance(now, bool) else now
    if not isinstance(was, Tensor):
        return was
    untouched = was is now and version == now._version
    return now if untouched or now.shape[:1] not in batches else Zeros(tuple(now.shape))


def _time_axis(model: nn.Module, x: Tensor, how: Convention, steps: int) -> int | None:
    """Time is the axis whose later entries matter, but not to the first step."""
    for axis in (axis for axis, side in enumerate(x.shape) if side >= steps):
        changed, guess = x.clone(), replace(how, time_axis=axis)
        later = changed.narrow(axis, 1, x.shape[axis] - 1)
        later.copy_(torch.where(later > 0.5, 0.0, 1.0))
        with suppress(Exception):  # such as from state sized for the wrong axis
            early = [_try_from_rest(model, v, guess, first_step_only=True).first_inputs for v in (x, changed)]
            if _equal(*early) and not _equal(
                *(_try_from_rest(model, v, guess).last_inputs for v in (x, changed))
            ):
                return axis
    return None


def _equal(first: dict[Any, Tensor], second: dict[Any, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def _feedback(model: nn.Module, x: Tensor, how: Convention, returned: Any) -> Feedback | None:
    """Each state argument is followed into its neuron, and the neuron's new state into the results."""
    names = [parameter.name for parameter in _later_parameters(model)]
    for template, guessed in _state_guesses(how.arguments, returned):
        arguments = replace(how, arguments=template).rest(model, x)
        try:
            trial = _try(model, x, arguments)
        except Exception:
            continue
        if all(_is_state(arguments[i], trial) or _STATE_NAME.search("".join(names[i:][:1])) for i in guessed):
            leaves, structure = tree_flatten(arguments)
            return Feedback(structure, _sources(leaves, trial), tuple(tree_leaves(template)))
    return None


def _is_state(argument: Any, trial: _Trial) -> bool:
    return any(_address(tensor) in trial.successors for tensor in tensors_in(argument))


def _state_guesses(arguments: tuple[Any, ...], returned: Any) -> Iterator[tuple[tuple[Any, ...], list[int]]]:
    """Arguments that start as None take their structure from the last results."""
    empty = [i for i, value in enumerate(arguments) if {type(v) for v in tree_leaves(value)} == {type(None)}]
    whole = returned.values() if isinstance(returned, dict) else returned
    parts = _as_zeros(list(whole) if isinstance(returned, tuple | list | dict) else [returned])
    for count in range(min(len(empty), len(parts)), 0, -1):
        tails = [parts[-count:], parts[:count]]
        if count == 1 and len(parts) > 1:
            tails += [[tuple(parts[1:])], [tuple(parts)]]
        for tail in tails:
            filled = dict(zip(empty, tail, strict=False))
            yield tuple(filled.get(i, value) for i, value in enumerate(arguments)), list(filled)
    if any(isinstance(leaf, Zeros) for leaf in tree_leaves(arguments)):
        yield arguments, []


def _sources(leaves: list[Any], trial: _Trial) -> tuple[int | None, ...]:
    results = tensors_in(trial.returned)
    places = {_address(tensor): place for place, tensor in enumerate(results)}
    states = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    sources: dict[int, int] = {}
    for i, leaf in states.items():
        successor = trial.successors.get(_address(leaf))
        if successor is not None and _address(successor) in places:
            sources[i] = places[_address(successor)]
    # What no neuron takes as its state, such as spikes for a hand-made recurrence, goes by shape and order.
    for i, leaf in reversed(states.items()):
        shape = trial.successors.get(_address(leaf), leaf).shape
        free = [p for p, result in enumerate(results) if result.shape == shape and p not in sources.values()]
        if i not in sources and free:
            sources[i] = free[-1]
    return tuple(sources.get(i) for i in range(len(leaves)))


def _require_one_input(model: nn.Module, x: Tensor, how: Convention, given: tuple[Any, ...]) -> None:
    """State in the sample is replaced by rest, which must not happen to a second input."""
    if not any(tensor.any() for tensor in tensors_in(given)):
        return
    arguments = how.rest(model, x if how.time_axis is None else x.select(how.time_axis, 0))
    trial = _try(model, x, arguments)
    for position, (value, argument) in enumerate(zip(given, arguments, strict=False), 2):
        if any(tensor.any() for tensor in tensors_in(value)) and not _is_state(argument, trial):
            raise ExportError(
                f"argument {position} of the sample is neither a neuron's state nor zero, and a network has "
                "one input; join the inputs into one tensor and slice it in forward, or pass zeros for state"
            )
