"""What each torch function does to symbols. Parameters are named as torch names them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map

from neurodyn_exporters.ops import Shape
from neurodyn_exporters.torch_graph import Kind, Operation
from neurodyn_exporters.torch_sandbox import tensors_in
from neurodyn_exporters.torch_signals import Expression, NoMapping, Rows, Signals, Symbol, applied, summed


@dataclass(frozen=True)
class Call:
    """One call of a torch function on a signal, which has already given `result`.

    `label` names the node that it becomes, and `module` is the layer that made the call, if one did.
    """

    signals: Signals
    name: str
    function: Callable[..., Any]
    result: Any
    label: str
    module: nn.Module | None

    def operation(self, kind: Kind, function: Any, **arguments: Any) -> Operation:
        return self.signals.operation(kind, self.label, function, self.module, **arguments)

    def apply(self, operation: Operation, rows: Rows) -> Symbol:
        shape = rows.features(self.result.shape)
        return self.finish(rows.map(lambda term: applied(operation, term, shape)))

    def finish(self, rows: Rows) -> Symbol:
        return self.signals.symbol(rows, self.result.shape)

    def is_signal(self, value: Any) -> bool:
        return self.signals.get(value) is not None


def _same(call: Call, input: Tensor, *_: Any, **__: Any) -> Symbol | None:
    if not call.is_signal(input):
        return None
    if call.result.dtype not in (torch.float32, torch.float64):
        raise NoMapping(f"it rounds a signal to {call.result.dtype}; keep signals in float32")
    return call.signals.get(input)


def _constant(*_: Any, **__: Any) -> None:
    """Takes only the shape or type of a signal."""


def _move(call: Call, input: Any = None, *others: Any, **options: Any) -> Any:
    """Only moves data about, so it does the same to the codes."""
    input = options.pop("tensors") if input is None else input
    if not call.name.endswith("_as") and any(map(call.is_signal, tensors_in((others, options)))):
        raise NoMapping("it picks elements by a signal's value; use a fixed index")
    codes = tree_map(call.signals.codes, input)
    if call.name in ("view", "view_as"):
        return codes.reshape(call.result.shape)
    return call.function(codes.clone() if call.result is input else codes, *others, **options)


def _assign(call: Call, target: Tensor, index: Any, value: Any) -> Symbol:
    if any(map(call.is_signal, tensors_in(index))):
        raise NoMapping("it picks elements by a signal's value; use a fixed index")
    codes = call.signals.codes(target)
    codes[index] = call.signals.codes(torch.as_tensor(value))
    return codes


def _copy(call: Call, target: Tensor, source: Tensor, *_: Any, **__: Any) -> Symbol:
    return call.signals.codes(source).expand(target.shape).clone()


def _linear(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    operation = call.operation("linear", functional.linear, weight=weight, bias=bias)
    if weight.ndim != 2:
        raise NoMapping(f"its weight has shape {tuple(weight.shape)}; use a matrix, as Linear does")
    return call.apply(operation, call.signals.rows(input, keep=[input.ndim - 1]))


def _matmul(call: Call, input: Tensor, other: Tensor) -> Symbol:
    if call.is_signal(other) or other.ndim != 2:
        raise NoMapping("only signal @ constant matrix has a mapping; use Linear")
    return _linear(call, input, other.T)


def _images(call: Call, input: Tensor, sides: int) -> Rows:
    if input.ndim != sides + 2:
        raise NoMapping(f"it takes shape {tuple(input.shape)}; give it a batch axis and a channel axis")
    return call.signals.rows(input, keep=range(1, input.ndim))


def _per_side(value: int | Sequence[int], sides: int) -> Shape:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * sides if len(values) == 1 else values


def _conv(
    call: Call,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Symbol:
    sides = weight.ndim - 2
    window = {"stride": _per_side(stride, sides), "dilation": _per_side(dilation, sides), "groups": groups}
    padding = padding if isinstance(padding, str) else _per_side(padding, sides)
    operation = call.operation("conv", call.function, weight=weight, bias=bias, padding=padding, **window)
    return call.apply(operation, _images(call, input, sides))


def _pool(call: Call, input: Tensor, kernel_size: Any, stride: Any, padding: Any, **options: Any) -> Symbol:
    sides = int(call.name[-2])
    kind: Kind = "max_pool" if "max" in call.name else "avg_pool"
    window = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding}
    arguments = {name: _per_side(value, sides) for name, value in window.items()} | options
    operation = call.operation(kind, getattr(functional, f"{kind}{sides}d"), **arguments)
    return call.apply(operation, _images(call, input, sides))


def _avg_pool(
    call: Call,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Symbol:
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    divisor = {} if call.name.endswith("1d") else {"divisor_override": divisor_override}
    return _pool(call, input, kernel_size, stride, padding, **options, **divisor)


def _max_pool(
    call: Call,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbol:
    dilation = _per_side(dilation, int(call.name[-2]))
    return _pool(call, input, kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)


def _adaptive_pool(call: Call, input: Tensor, *_: Any, **__: Any) -> Symbol:
    sides = int(call.name[-2])
    pairs = list(zip(input.shape[-sides:], call.result.shape[-sides:], strict=True))
    if any(before % after for before, after in pairs):
        raise NoMapping(f"its windows differ in size, as {pairs} do not divide evenly; use a fixed kernel")
    rule = _max_pool if "max" in call.name else _avg_pool
    return rule(call, input, [before // after for before, after in pairs])


def _pad(call: Call, input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Any:
    if value:
        raise NoMapping(f"it pads with {value}; pad with zeros")
    plain = isinstance(call.signals.get(input), Expression)
    if mode != "constant" or not plain or min(pad) < 0 or len(pad) > 2 * (input.ndim - 2):
        return _move(call, input, pad, mode)
    return call.apply(call.operation("pad", functional.pad, pad=tuple(pad)), call.signals.rows(input))


def _batch_norm(
    call: Call,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    tensors = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    settings = {"training": training, "momentum": momentum if training else 0.0, "eps": eps}
    operation = call.operation("batch_norm", functional.batch_norm, **tensors, **settings)
    return call.apply(operation, call.signals.rows(input, keep=[1]))


def _dropout(call: Call, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if not training or not p:
        return call.signals.get(input)
    operation = call.operation("dropout", call.function, p=p, training=True, inplace=False)
    return call.apply(operation, call.signals.rows(input))


def _per_sample(call: Call, constant: Any, rows: Rows) -> Any:
    """A constant as it broadcasts against one row."""
    if not isinstance(constant, Tensor):
        return float(constant)
    shape, count = call.result.shape, len(rows.axes)
    if constant.ndim <= len(shape) - 1 - max(rows.axes):
        return constant
    padded = constant.reshape((1,) * (len(shape) - constant.ndim) + constant.shape)
    table = padded.movedim(rows.axes, tuple(range(count))).flatten(0, count - 1)
    if not torch.equal(table, table[:1].expand_as(table)):
        raise NoMapping("its constant differs between samples or steps; remove noise and masks in eval mode")
    return table[0]


def _elementwise(call: Call, kind: Kind, rows: Rows, constant: Any) -> Rows:
    if call.is_signal(constant):
        raise NoMapping("it multiplies or divides by a signal; only constant factors have a mapping")
    learned = isinstance(constant, Tensor) and (constant.requires_grad or id(constant) in call.signals.owned)
    if not learned and (torch.as_tensor(constant) == (0 if kind == "offset" else 1)).all():
        return rows
    function = {"scale": torch.mul, "divide": torch.div, "offset": torch.add}[kind]
    operation = call.operation(kind, function, other=_per_sample(call, constant, rows))
    return rows.map(lambda term: applied(operation, term, term.shape))


def _broadcast(call: Call, signal: Tensor, factor: float = 1) -> Rows:
    return _elementwise(call, "scale", call.signals.rows(signal, shape=call.result.shape), factor)


def _weighted_sum(call: Call, *pairs: tuple[Any, float]) -> Symbol:
    (first, weight), (second, other_weight) = pairs if call.is_signal(pairs[0][0]) else pairs[::-1]
    rows = _broadcast(call, first, weight)
    if not call.is_signal(second):
        return call.finish(
            _elementwise(call, "offset", rows, second if other_weight == 1 else second * other_weight)
        )
    others = _broadcast(call, second, other_weight)
    if (rows.axes, rows.samples) != (others.axes, others.samples):
        raise NoMapping("it adds signals whose time and batch axes differ; give them one layout")
    both = list(zip(rows.expressions, others.expressions, strict=True))
    sums = {pair: summed(pair) for pair in set(both)}
    return call.finish(rows._replace(expressions=[sums[pair] for pair in both]))


def _add(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _weighted_sum(call, (input, 1), (other, alpha))


def _sub(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _weighted_sum(call, (input, 1), (other, -alpha))


def _rsub(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Symbol:
    return _sub(call, other, input, alpha=alpha)


def _mul(call: Call, input: Any, other: Any) -> Symbol:
    signal, factor = (input, other) if call.is_signal(input) else (other, input)
    return call.finish(_broadcast(call, signal, factor))


def _neg(call: Call, input: Tensor) -> Symbol:
    return _mul(call, input, -1)


def _div(call: Call, input: Any, other: Any, *, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode or call.is_signal(other):
        raise NoMapping("it rounds, or divides by a signal; only constant factors have a mapping")
    return call.finish(_elementwise(call, "divide", _broadcast(call, input), other))


def _reduce(call: Call, input: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Symbol:
    """A sum or mean over time, over features, or over both."""
    dim = options.get("axis", dim)
    chosen = {axis % input.ndim for axis in (range(input.ndim) if dim is None else _per_side(dim, 1))}
    rows, shape = call.signals.rows(input), tuple(input.shape)
    features = [axis for axis in range(input.ndim) if axis not in rows.axes]
    if pooled := [place for place, axis in enumerate(features) if axis in chosen]:
        rows = rows.map(lambda term: _sum_features(call, term, pooled))
    rows = _sum_rows(rows, shape, chosen)
    if call.name == "mean":
        rows = _elementwise(call, "divide", rows, math.prod(shape[axis] for axis in chosen))
    remaining = [axis for axis in range(input.ndim) if axis not in chosen or call.result.ndim == input.ndim]
    rows = rows._replace(axes=tuple(remaining.index(axis) for axis in rows.axes))
    return call.finish(rows.map(lambda term: call.signals.reshaped(term, rows.features(call.result.shape))))


def _sum_features(call: Call, term: Expression, pooled: list[int]) -> Expression:
    """As a pool over one channel, whose window spans the axes to sum."""
    sides, pool = len(term.shape), getattr(functional, f"avg_pool{max(len(term.shape), 2)}d", None)
    if pool is None:
        raise NoMapping("it sums a signal with over three axes per sample; reshape it first")
    if sides == 3 and 0 not in pooled:
        image, pool = term.shape, functional.avg_pool2d
    else:
        image = (1,) * max(1, 3 - sides) + term.shape
    first = len(image) - sides
    kernel = tuple(side if axis - first in pooled else 1 for axis, side in enumerate(image))[1:]
    window = {"kernel_size": kernel, "stride": kernel, "padding": (0,) * len(kernel)}
    options = {"ceil_mode": False, "count_include_pad": True, "divisor_override": 1}
    shape = (image[0], *(side // width for side, width in zip(image[1:], kernel, strict=True)))
    return applied(
        call.operation("avg_pool", pool, **window, **options), call.signals.reshaped(term, image), shape
    )


def _sum_rows(rows: Rows, shape: Shape, chosen: set[int]) -> Rows:
    kept = [place for place, axis in enumerate(rows.axes) if axis not in chosen]
    grid = torch.arange(len(rows.samples)).reshape([shape[axis] for axis in rows.axes])
    count = math.prod(grid.shape[place] for place in kept)
    groups = grid.movedim(kept, list(range(len(kept)))).reshape(count, -1).tolist()
    if not kept or any(len({rows.samples[row] for row in group}) > 1 for group in groups):
        raise NoMapping("it sums over the samples of a batch; reduce over time or features only")
    terms = [tuple(rows.expressions[row] for row in group) for group in groups]
    sums = {group: summed(group) for group in set(terms)}
    axes = tuple(rows.axes[place] for place in kept)
    return Rows(axes, [sums[group] for group in terms], [rows.samples[group[0]] for group in groups])


def _each(rule: Callable[..., Any], names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names, rule)


def _sided(name: str) -> list[str]:
    return [f"{name}{sides}d" for sides in (1, 2, 3)]


# By the function's name, without the underscores that mark operators and in-place forms.
RULES: dict[str, Callable[..., Any]] = {
    **_each(_same, ("clone", "contiguous", "cpu", "data", "detach", "double", "float", "positive", "pos")),
    **_each(_same, ("requires_grad", "to", "type", "type_as")),
    **_each(_constant, ("empty_like", "full_like", "ones_like", "zeros_like", "zero")),
    **_each(_constant, ("new_empty", "new_full", "new_ones", "new_zeros", "new_tensor")),
    **_each(
        _move, ("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
    ),
    **_each(_move, ("permute", "transpose", "t", "T", "mT", "swapaxes", "swapdims", "movedim", "moveaxis")),
    **_each(
        _move, ("getitem", "select", "narrow", "index_select", "unbind", "split", "chunk", "flip", "roll")
    ),
    **_each(_move, ("stack", "cat", "concat", "concatenate", "hstack", "vstack")),
    **_each(_move, ("expand", "expand_as", "broadcast_to", "repeat", "tile", "repeat_interleave")),
    **_each(_dropout, ("dropout", "alpha_dropout", "feature_alpha_dropout", *_sided("dropout"))),
    **_each(_conv, _sided("conv")),
    **_each(_avg_pool, _sided("avg_pool")),
    **_each(_max_pool, _sided("max_pool")),
    **_each(_adaptive_pool, _sided("adaptive_avg_pool") + _sided("adaptive_max_pool")),
    **_each(_matmul, ("matmul", "mm")),
    **_each(_add, ("add", "radd", "iadd")),
    **_each(_sub, ("sub", "subtract", "isub")),
    **_each(_mul, ("mul", "multiply", "rmul", "imul")),
    **_each(_div, ("div", "divide", "true_divide", "truediv", "idiv", "itruediv")),
    **_each(_neg, ("neg", "negative")),
    **_each(_reduce, ("sum", "mean")),
    "rsub": _rsub,
    "setitem": _assign,
    "copy": _copy,
    "linear": _linear,
    "pad": _pad,
    "batch_norm": _batch_norm,
}
