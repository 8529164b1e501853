"""Runs a model and writes down, as expressions, what each neuron takes at each call."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurodyn_exporters.errors import ExportError
from neurodyn_exporters.torch_convention import Convention
from neurodyn_exporters.torch_graph import Operation
from neurodyn_exporters.torch_loop import Stepper
from neurodyn_exporters.torch_neurons import state_slots, why_unsupported
from neurodyn_exporters.torch_rules import RULES, Call
from neurodyn_exporters.torch_sandbox import (
    intercepting,
    module_names,
    neurons_of,
    reporting_failures,
    sandbox,
    tensors_in,
)
from neurodyn_exporters.torch_signals import Expression, Leaf, NoMapping, Rows, Signals, Symbol
from neurodyn_exporters.torch_stateless import STATELESS_RULES, why_no_mapping

_READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"}
_READS_VALUES |= {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_IN_PLACE_OPERATORS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__")
_RULES = RULES | STATELESS_RULES


@dataclass
class NeuronLog:
    """For each call of one neuron: its input, and the values of its "spk", "syn" and "mem" afterwards.

    An input that is a constant has no expression. `feedback` is its own recurrence, a step after it fires.
    """

    inputs: list[Expression | NoMapping | None] = field(default_factory=list)
    input_values: list[Tensor] = field(default_factory=list)
    states: list[dict[str, Tensor]] = field(default_factory=list)
    feedback: Expression | None = None
    problem: str | None = None


class Recorder(TorchFunctionMode):
    """Follows every torch function outside the neurons. It changes the model's state, so give it a copy."""

    def __init__(self, model: nn.Module, convention: Convention, x: Tensor) -> None:
        self.model, self.convention, self.x = model, convention, x
        self.names = module_names(model)
        loop_steps = None if convention.steps is None else len(x)
        self.signals = Signals(x.shape[1], loop_steps, [*model.parameters(), *model.buffers()])
        self.logs = {neuron: NeuronLog(problem=why_unsupported(neuron)) for neuron in neurons_of(model)}
        self.runs: Counter[str] = Counter()
        self.cuts_gradients = False
        self._scope = [model]
        self._paused = False

    def run(self) -> list[Any]:
        """What each call of the model returned: one call per step, or one for a loop of its own."""
        with sandbox(self.model), intercepting(list(self.names), self._enter), reporting_failures():
            if self.convention.steps is not None:
                whole, arguments = self._whole_input(), self.convention.rest(self.model, self.x[0])
                with self:
                    return [self.model(whole, *arguments)]
            stepper, frames = Stepper(self.model, self.convention), [frame.clone() for frame in self.x]
            for step, frame in enumerate(frames):
                self.signals.set(frame, self._input((step, step)))
            with self:
                return [stepper(frame) for frame in frames]

    def open_recurrence(self, neuron: Any) -> None:
        """Trace what an RLeaky or RSynaptic does to its own spikes."""
        log = self.logs[neuron]
        if "spk" in state_slots(neuron) and log.states and not log.problem:
            spikes = log.states[-1]["spk"].clone()
            self._mark(spikes, neuron, "spk", len(log.states) - 1)
            with intercepting(list(neuron.recurrent.modules()), self._enter), self:
                fed_back = neuron.recurrent(spikes)
            try:
                log.feedback = self.signals.expression(fed_back)
            except NoMapping as reason:
                log.problem = f"its recurrence has no mapping ({reason})"

    def describe(self, module: nn.Module) -> str:
        kind = type(module).__name__
        return f"{kind}.forward" if module is self.model else f"layer {self.names[module]!r} ({kind})"

    def _input(self, steps: tuple[int, ...]) -> Expression:
        return Expression(self.convention.input_shape, steps, Leaf(None))

    def _whole_input(self) -> Tensor:
        whole, axis = self.convention.whole_input(self.x).clone(), self.convention.time_axis
        if axis is None:
            self.signals.set(whole, self._input(()))
            return whole
        frames, batch = [self._input((step, step)) for step in range(len(self.x))], self.signals.batch
        expressions = [frame for frame in frames for _ in range(batch)]
        rows = Rows((axis, int(axis == 0)), expressions, list(range(batch)) * len(frames))
        self.signals.set(whole, self.signals.symbol(rows, whole.shape))
        return whole

    def _enter(self, module: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._paused:
            return forward(*args, **kwargs)
        self._scope.append(module)
        self._paused = module in self.logs
        try:
            return (
                self._call_neuron(module, forward, args, kwargs) if self._paused else forward(*args, **kwargs)
            )
        finally:
            self._scope.pop()
            self._paused = False

    def _call_neuron(
        self, neuron: Any, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        log, slots = self.logs[neuron], state_slots(neuron)
        x, passed = tensors_in((args, kwargs))[0], dict(zip(slots, args[1:], strict=False)) | kwargs
        if x.shape[:1] != (self.signals.batch,):
            log.problem = log.problem or "its input's first axis is not the batch; give it (batch, ...)"
        for slot in slots:
            state = getattr(neuron, slot) if passed.get(slot) is None else passed[slot]
            log.problem = log.problem or self._state_problem(neuron, slot, state, x)
        log.inputs.append(self.expression_of(x, self.describe(neuron)))
        log.input_values.append(x.detach().clone())
        self.cuts_gradients |= not torch.is_grad_enabled()
        result = forward(*args, **kwargs)
        if log.problem:
            for tensor in tensors_in((result, getattr(neuron, "mem", None))):
                self.signals.set(tensor, _Located(f"{self.describe(neuron)}: {log.problem}"))
        states = {slot: getattr(neuron, slot) for slot in slots} | {"spk": tensors_in(result)[0]}
        for slot, state in () if log.problem else states.items():
            self._mark(state, neuron, slot, len(log.states))
        log.states.append({slot: state.detach().clone() for slot, state in states.items()})
        if isinstance(getattr(neuron, "reset", None), Tensor):
            self.signals.set(neuron.reset, NoMapping("it reads a neuron's `reset`; use its spikes"))
        return result

    def _mark(self, state: Tensor, neuron: nn.Module, slot: str, step: int) -> None:
        self.signals.set(state, Expression(tuple(state.shape[1:]), (step, step), Leaf(neuron, slot)))

    def _state_problem(self, neuron: nn.Module, slot: str, state: Tensor, x: Tensor) -> str | None:
        """A neuron has to start from zero, and then take back the state that it gave."""
        log, found = self.logs[neuron], self.expression_of(state, "")
        step = len(log.states)
        if not step and found is None:
            if state.shape == x.shape and (state.requires_grad or state.any()):
                return (
                    f"its `{slot}` does not start at zero; start from rest, as init_leaky() and the like do"
                )
        elif step and x.shape != log.input_values[-1].shape:
            return "it is shared between two layers; give each layer a neuron module of its own"
        elif found is None:
            return (
                f"its `{slot}` is reset between calls, or it is shared between two layers; hand the state "
                "back, and give each layer a neuron module of its own"
            )
        elif isinstance(found, NoMapping) or (found.leaf, found.steps[:1]) != (
            Leaf(neuron, slot),
            (step - 1,),
        ):
            return f"it does not get back its own `{slot}` of the step before; pass the state on unchanged"
        return None

    def expression_of(self, tensor: Tensor, where: str) -> Expression | NoMapping | None:
        """What a (batch, ...) tensor holds; None for a constant."""
        try:
            return None if self.signals.get(tensor) is None else self.signals.expression(tensor)
        except NoMapping as reason:
            return located(reason, where)

    def is_hoisted(self, operation: Operation) -> bool:
        return 0 < self.runs[operation.name] < len(self.x)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        symbols = [] if self._paused else self._symbols_in((*args, *kwargs.values()))
        if not symbols:
            return func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _READS_VALUES:
            raise ExportError(
                f"{self.describe(self._scope[-1])}: it reads a signal's value in Python ({name}), so its "
                "control flow may depend on the data; move that out of forward, or under `if self.training`"
            )
        in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
        # The rule needs the value that a constant had before a signal was written into it.
        first = [args[0].clone()] if in_place and self.signals.get(args[0]) is None else args[:1]
        result = func(*args, **kwargs)
        changed = args[0] if name == "__setitem__" else result
        if outputs := [] if isinstance(changed, torch.Size) else tensors_in(changed):
            found = self._follow(name.strip("_"), func, changed, symbols, (*first, *args[1:]), kwargs)
            for index, tensor in enumerate(outputs):
                self.signals.set(tensor, found[index] if isinstance(found, tuple | list) else found)
        return result

    def _symbols_in(self, values: Any) -> list[Symbol]:
        found = []
        for value in values:
            if isinstance(value, tuple | list):
                found += self._symbols_in(value)
            elif (symbol := self.signals.get(value)) is not None:
                found.append(symbol)
        return found

    def _follow(
        self, name: str, func: Any, result: Any, symbols: list[Symbol], args: Any, kwargs: Any
    ) -> Any:
        module = self._scope[-1]
        is_layer = module is not self.model and set(module._modules) <= {"parametrizations"}
        label = (
            self.names[module]
            if is_layer
            else name
            if module is self.model
            else f"{self.names[module]}.{name}"
        )
        self.runs[label] += 1
        self.cuts_gradients |= name in ("detach", "data") or not torch.is_grad_enabled()
        try:
            if name not in _RULES:
                raise next((s for s in symbols if isinstance(s, NoMapping)), NoMapping(why_no_mapping(name)))
            call = Call(self.signals, name, func, result, label, module if is_layer else None)
            return _RULES[name](call, *args, **kwargs)
        except NoMapping as reason:
            return located(reason, self._culprit())
        except (TypeError, LookupError, ValueError, RuntimeError):
            return located(
                NoMapping(f"this form of {name} has no mapping; use its plain form"), self._culprit()
            )

    def _culprit(self) -> str:
        """snnTorch's own layers are blamed for what happens inside them."""
        stock = (module for module in self._scope if type(module).__module__.startswith("snntorch."))
        return self.describe(next(stock, self._scope[-1]))


class _Located(NoMapping):
    """A reason that already names the module at fault."""


def located(reason: NoMapping, where: str) -> NoMapping:
    return reason.with_traceback(None) if isinstance(reason, _Located) else _Located(f"{where}: {reason}")
