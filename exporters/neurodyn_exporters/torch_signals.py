"""What each tensor of a running model is, as an expression of the input and of neurons' states.

A tensor of shape (batch, ...) that holds one expression maps straight to it. Any other, such as a stack
over time or a transposed slice, maps to a tensor of codes that say where each element came from. An
operation that only moves data is simply run on the codes, and `rows` reads the layout back.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neurodyn_exporters.ops import Array, Shape
from neurodyn_exporters.torch_graph import Kind, Operation

MAX_DEPTH = 100

# A code is (expression, sample, feature) in one int64. Expressions count from 1.
_FEATURE_BITS, _SAMPLE_BITS = 24, 16
_EXPRESSION_SHIFT = _FEATURE_BITS + _SAMPLE_BITS
_FEATURE_MASK, _SAMPLE_MASK = (1 << _FEATURE_BITS) - 1, ((1 << _SAMPLE_BITS) - 1) << _FEATURE_BITS
_ZERO, _CONSTANT = 0, -1


class NoMapping(Exception):
    """Why a value cannot be part of a network. It only matters if the value reaches a result."""


class Leaf(NamedTuple):
    """The input (no neuron) or a neuron's "spk", "syn" or "mem"."""

    neuron: nn.Module | None
    slot: str = ""


@dataclass(frozen=True, eq=False)
class Expression:
    """A leaf, an operation on one term, or a sum of terms.

    `steps` is the earliest and latest step that it reads, and is empty for a static input.
    """

    shape: Shape
    steps: tuple[int, ...]
    leaf: Leaf | None = None
    operation: Operation | None = None
    terms: tuple["Expression", ...] = ()
    depth: int = 0


def applied(operation: Operation, term: Expression, shape: Shape) -> Expression:
    if term.depth >= MAX_DEPTH:
        raise NoMapping(
            f"it follows over {MAX_DEPTH} operations with no neuron, like a hand-made filter; "
            'use Leaky(reset_mechanism="none") to keep state'
        )
    return Expression(shape, term.steps, operation=operation, terms=(term,), depth=term.depth + 1)


def summed(parts: Iterable[Expression]) -> Expression:
    parts = tuple(parts)
    if len(parts) == 1:
        return parts[0]
    terms = tuple(term for part in parts for term in ((part,) if part.leaf or part.operation else part.terms))
    if len(terms) > 1 << 16:
        raise NoMapping("it sums too many signals; scale a signal instead of adding it repeatedly")
    steps = [step for part in parts for step in part.steps]
    span = (min(steps), max(steps)) if steps else ()
    return Expression(parts[0].shape, span, terms=terms, depth=max(part.depth for part in parts))


Symbol = Expression | Tensor | NoMapping


class Rows(NamedTuple):
    """A tensor with its time and batch `axes` in front and flattened: what each row is, and whose."""

    axes: tuple[int, ...]
    expressions: list[Expression]
    samples: list[int]

    def features(self, shape: Shape) -> Shape:
        return tuple(side for axis, side in enumerate(shape) if axis not in self.axes)

    def map(self, function: Callable[[Expression], Expression]) -> "Rows":
        results = {expression: function(expression) for expression in dict.fromkeys(self.expressions)}
        return self._replace(expressions=[results[expression] for expression in self.expressions])


def reshape(x: Tensor, shape: Shape) -> Tensor:
    return x.reshape(len(x), *shape)


def gather(x: Tensor, index: Tensor) -> Tensor:
    return x.reshape(len(x), -1)[:, index] * (index >= 0)


class Signals:
    """The symbols of one trace, and its operations, of which equal ones are one object."""

    def __init__(self, batch: int, loop_steps: int | None, owned: Iterable[Tensor]) -> None:
        self.batch, self.loop_steps = batch, loop_steps
        self.owned = {id(tensor): tensor for tensor in owned}
        # Holding each tensor keeps its id from being reused.
        self._symbols: dict[int, tuple[Tensor, Symbol | None]] = {}
        self._expressions: list[Expression] = []
        self._operations: dict[tuple[Kind, str], list[Operation]] = {}

    def get(self, value: Any) -> Symbol | None:
        """None for whatever does not depend on the input or a neuron."""
        return self._symbols.get(id(value), (None, None))[1]

    def set(self, tensor: Tensor, symbol: Symbol | None) -> None:
        constant = isinstance(symbol, Tensor) and not (symbol > _ZERO).any()
        self._symbols[id(tensor)] = tensor, None if constant else symbol

    def operation(
        self, kind: Kind, name: str, function: Any, module: nn.Module | None = None, **arguments: Any
    ) -> Operation:
        tensors = [value for value in arguments.values() if isinstance(value, Tensor)]
        if any(self.get(tensor) is not None for tensor in tensors):
            raise NoMapping("it multiplies one signal by another; only constant weights have a mapping")
        known = self._operations.setdefault((kind, name), [])
        for other in known:
            alike = other.function is function and other.arguments.keys() == arguments.keys()
            if alike and all(self._same(value, other.arguments[key]) for key, value in arguments.items()):
                return other
        live = kind == "gather" or all(id(tensor) in self.owned for tensor in tensors)
        known.insert(0, Operation(kind, name, function, arguments, module, live))
        del known[256:]  # values that change at every step would make this search quadratic
        return known[0]

    def _same(self, first: Any, second: Any) -> bool:
        if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
            return type(first) is type(second) and bool(first == second)
        if id(first) in self.owned or id(second) in self.owned:
            return first is second
        return torch.equal(first, second)

    def reshaped(self, term: Expression, shape: Shape) -> Expression:
        if term.shape == shape:
            return term
        name = "flatten" if len(shape) == 1 else "reshape"
        return applied(self.operation("reshape", name, reshape, shape=shape), term, shape)

    def codes(self, tensor: Tensor) -> Tensor:
        symbol = self.get(tensor)
        if isinstance(symbol, NoMapping):
            raise symbol
        if isinstance(symbol, Expression):
            rows = Rows((0,), [symbol] * self.batch, list(range(self.batch)))
            return self._encode(rows, (self.batch, *symbol.shape))
        if symbol is None:
            learned = tensor.requires_grad or id(tensor) in self.owned
            return torch.where((tensor.cpu() != 0) | learned, _CONSTANT, _ZERO)
        return symbol

    def symbol(self, rows: Rows, shape: Shape) -> Symbol:
        """The symbol of a tensor of `shape` that holds `rows`."""
        return rows.expressions[0] if self._is_plain(rows) else self._encode(rows, shape)

    def _is_plain(self, rows: Rows) -> bool:
        return rows.axes == (0,) and len(set(rows.expressions)) == 1 and rows.samples == [*range(self.batch)]

    def _encode(self, rows: Rows, shape: Shape) -> Tensor:
        features = rows.features(shape)
        if math.prod(features) > 1 << _FEATURE_BITS or self.batch > 1 << _SAMPLE_BITS:
            raise NoMapping(f"it holds over {1 << _FEATURE_BITS:,} values per sample; use a smaller layer")
        distinct = dict.fromkeys(rows.expressions)
        numbers = {expression: n for n, expression in enumerate(distinct, len(self._expressions) + 1)}
        self._expressions.extend(distinct)
        heads = np.array([numbers[expression] for expression in rows.expressions]) << _EXPRESSION_SHIFT
        codes = (heads | np.array(rows.samples) << _FEATURE_BITS)[:, None] | np.arange(math.prod(features))
        codes = codes.reshape(*(shape[axis] for axis in rows.axes), *features)
        return torch.from_numpy(np.moveaxis(codes, range(len(rows.axes)), rows.axes))

    def expression(self, tensor: Tensor) -> Expression:
        """The one expression that a (batch, ...) tensor holds."""
        symbol = self.get(tensor)
        if isinstance(symbol, Expression):
            return symbol
        rows = self.rows(tensor, keep=range(1, tensor.ndim))
        if not self._is_plain(rows):
            raise NoMapping("its first axis is not the batch; keep signals as (batch, ...) within a step")
        return rows.expressions[0]

    def rows(self, tensor: Tensor, keep: Iterable[int] = (), shape: Shape | None = None) -> Rows:
        """Read the layout of `tensor`, broadcast to `shape`. The axes in `keep` count as features."""
        symbol, keep = self.get(tensor), set(keep)
        if isinstance(symbol, Expression) and shape in (None, tensor.shape) and 0 not in keep:
            return Rows((0,), [symbol] * self.batch, list(range(self.batch)))
        codes = np.broadcast_to(self.codes(tensor).numpy(), shape or tensor.shape)
        if not codes.size or codes.min() == _CONSTANT:
            raise NoMapping("it holds constants where a signal belongs; join signals only with zeros")
        axes = tuple(axis for axis in self._row_axes(codes) if axis not in keep)
        moved = np.moveaxis(codes, axes, range(len(axes)))
        features = moved.shape[len(axes) :]
        table = moved.reshape(-1, math.prod(features))
        samples = table.max(axis=1, keepdims=True) & _SAMPLE_MASK
        if (
            not axes
            or not table.any(axis=1).all()
            or (((table & _SAMPLE_MASK) != samples) & (table > 0)).any()
        ):
            raise NoMapping(
                "it mixes the samples of a batch; give the sample a batch axis, and keep it apart"
            )
        patterns = [row.tobytes() for row in table & ~_SAMPLE_MASK]
        found = {p: self._decode(np.frombuffer(p, np.int64), features) for p in dict.fromkeys(patterns)}
        return Rows(axes, [found[p] for p in patterns], (samples[:, 0] >> _FEATURE_BITS).tolist())

    def _row_axes(self, codes: Array) -> list[int]:
        """The axes along which the sample changes, or the feature stays the same."""
        lone_batch = codes.shape.index(1) if self.batch == 1 and 1 in codes.shape else None
        axes = []
        for axis, side in enumerate(codes.shape):
            along = np.moveaxis(codes, axis, 0)
            changes = along ^ along[0]
            both = (along > 0) & (along[0] > 0)
            # Mere copies stand for time only if there is one for each step, as of a static input.
            steps = changes.any() or side == self.loop_steps
            is_time = steps and both.all() and not (changes & _FEATURE_MASK).any()
            if axis == lone_batch or is_time or (changes[both] & _SAMPLE_MASK).any():
                axes.append(axis)
        return axes

    def _decode(self, pattern: Array, shape: Shape) -> Expression:
        numbers, places = pattern >> _EXPRESSION_SHIFT, pattern & _FEATURE_MASK
        parts = []
        for number in np.unique(numbers[numbers > 0]):
            source, index = self._expressions[number - 1], np.where(numbers == number, places, -1)
            if np.array_equal(index, np.arange(math.prod(source.shape))):
                parts.append(self.reshaped(source, shape))
            else:
                operation = self.operation(
                    "gather", "select", gather, index=torch.tensor(index.reshape(shape))
                )
                parts.append(applied(operation, source, shape))
        return summed(parts)
