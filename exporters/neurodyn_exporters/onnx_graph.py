"""A network's nodes as ONNX operators, on tensors whose first axis is the batch."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from neurodyn_exporters.network import Edge, Network, Node
from neurodyn_exporters.ops import Conv, Dense, Neuron, Op, Pool, Reshape, Scale, Shape

Dims = Sequence[int | str]


class Signal(NamedTuple):
    """One of a node's tensors: its "output", "spikes", "current", "voltage" or "history"."""

    node: str
    kind: str = "output"

    def __str__(self) -> str:
        return f"{self.node}.{self.kind}"


class Builder:
    """Collects operators. Tensors are known by name, and subgraphs share their parent's constants."""

    def __init__(self, parent: Self | None = None) -> None:
        self.operators: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = parent.constants if parent else []
        self._numbers: itertools.count[int] = parent._numbers if parent else itertools.count()

    def name(self) -> str:
        return f"t{next(self._numbers)}"

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.emit(operator, inputs, [self.name()], **attributes)[0]

    def emit(self, operator: str, inputs: Sequence[str], outputs: list[str], **attributes: Any) -> list[str]:
        self.operators.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), self.name()))
        return self.constants[-1].name

    def indices(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def times(self, x: str, factor: npt.ArrayLike) -> str:
        return x if np.all(np.equal(factor, 1)) else self("Mul", x, self.constant(factor))

    def plus(self, x: str, term: npt.ArrayLike) -> str:
        return self("Add", x, self.constant(term)) if np.any(term) else x

    def total(self, terms: Sequence[str]) -> str:
        return self("Sum", *terms) if len(terms) > 1 else terms[0]

    def slice(self, x: str, axis: int, start: int, stop: int) -> str:
        return self("Slice", x, self.indices(start), self.indices(stop), self.indices(axis))

    def graph(
        self, name: str, inputs: Mapping[str, Dims], outputs: Iterable[tuple[str, str, Dims]]
    ) -> onnx.GraphProto:
        """`outputs` are (name, tensor, dims)."""
        results = [_typed(self.emit("Identity", [x], [name])[0], dims) for name, x, dims in outputs]
        return helper.make_graph(
            self.operators, name, list(itertools.starmap(_typed, inputs.items())), results
        )


def _typed(name: str, dims: Dims) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)


def state_shapes(network: Network, nodes: Sequence[Node], sources: Container[str]) -> dict[Signal, Shape]:
    """What `nodes` remember, less the batch axis. Each of `sources` that they read late has a history.

    A history holds the source's past outputs, newest first.
    """
    shapes: dict[Signal, Shape] = {}
    for node in nodes:
        if isinstance(node.op, Neuron):
            kinds = ("current", "voltage") if node.op.alpha.any() else ("voltage",)
            shapes |= {Signal(node.name, kind): network.shapes[node.name] for kind in kinds}
    delayed = (edge for node in nodes for edge in node.inputs if edge.delay_steps and edge.source in sources)
    for source, delay_steps in sorted(delayed):
        shapes[Signal(source, "history")] = (delay_steps, *network.shapes[source])
    return shapes


def add_step(
    b: Builder,
    network: Network,
    nodes: Sequence[Node],
    given: Mapping[Edge, str],
    state: Mapping[Signal, str],
) -> dict[Signal, str]:
    """Advance `nodes` one step. Returns their signals, the next value of each `state` among them."""
    signals = {Signal(edge.source): x for edge, x in given.items() if not edge.delay_steps}

    def read(edge: Edge) -> str:
        if edge in given:
            return given[edge]
        if not edge.delay_steps:
            return signals[Signal(edge.source)]
        age = b.constant(edge.delay_steps - 1, np.int64)
        return b("Gather", state[Signal(edge.source, "history")], age, axis=1)

    for node in nodes:
        x = b.total([read(edge) for edge in node.inputs])
        if isinstance(node.op, Neuron):
            old = state.get(Signal(node.name, "current")), state[Signal(node.name, "voltage")]
            signals |= {Signal(node.name, kind): y for kind, y in _neuron(b, node.op, x, *old).items()}
        else:
            signals[Signal(node.name)] = add_linear(b, node.op, x, network.shapes[node.name])
    for signal, history in state.items():
        if signal.kind == "history":
            newest = b("Unsqueeze", signals[Signal(signal.node)], b.indices(1))
            signals[signal] = b.slice(b("Concat", newest, history, axis=1), 1, 0, -1)
    return signals


def _neuron(b: Builder, op: Neuron, x: str, old_current: str | None, old: str) -> dict[str, str]:
    """The table in `Neuron`'s docstring."""
    rule, threshold = op.reset, b.constant(op.threshold)

    def drop(fired: str) -> str:
        return b("Mul", b("Cast", fired, to=onnx.TensorProto.FLOAT), threshold)

    current = b.times(x, op.gain)
    if old_current:
        current = b("Add", b.times(old_current, op.alpha), current)
    late = rule in ("zero-next-step", "zero-discard", "subtract", "subtract-eager")
    fired_before = b("Greater", old, threshold) if late else ""
    kept = b("Where", fired_before, b.constant(0), old) if rule == "zero-next-step" else old
    v = b("Add", b.times(kept, op.beta), b.plus(current, op.drift))
    if rule == "zero-discard":
        v = b("Where", fired_before, b.constant(0), v)
    elif rule in ("subtract", "subtract-eager"):
        v = b("Sub", v, drop(fired_before))
    fired = b("Greater", v, threshold)
    if rule == "zero":
        v = b("Where", fired, b.constant(op.v_reset), v)
    elif rule == "subtract-same-step":
        v = b("Sub", v, drop(fired))
    elif rule == "subtract-eager":
        v = b("Sub", v, b("Sub", drop(fired), drop(fired_before)))
    spikes = b("Cast", fired, to=onnx.TensorProto.FLOAT)
    return {
        "output": v if op.emits == "voltage" else spikes,
        "spikes": spikes,
        "current": current,
        "voltage": v,
    }


def add_linear(b: Builder, op: Op, x: str, output_shape: Shape) -> str:
    match op:
        case Dense():
            return b.plus(_product(b, op, x), op.bias)
        case Conv():
            weight, bias = b.constant(op.weight), b.constant(np.broadcast_to(op.bias, len(op.weight)))
            return b("Conv", x, weight, bias, dilations=op.dilation, group=op.groups, **_window(op))
        case Pool():
            return _pool(b, op, x, output_shape[0])
        case Scale():
            return b.plus(b.times(x, op.scale), op.offset)
        case Reshape():
            return b("Reshape", x, b.indices(0, *op.shape))
    raise TypeError(f"{type(op).__name__} is not linear")


def _product(b: Builder, op: Dense, x: str) -> str:
    weight = b.constant(op.weight.swapaxes(-1, -2))
    if op.weight.ndim == 2:
        return b("MatMul", x, weight)
    return b("Squeeze", b("MatMul", b("Unsqueeze", x, b.indices(-2)), weight), b.indices(-2))


def _window(op: Conv | Pool) -> dict[str, Sequence[int]]:
    befores, afters = zip(*op.padding, strict=True)
    return {"strides": op.stride, "pads": (*befores, *afters)}


def _pool(b: Builder, op: Pool, x: str, channels: int) -> str:
    """A convolution of each channel with ones, since ONNX has no sum pooling and limits a pool's padding."""
    sums = b("Conv", x, b.constant(np.ones((channels, 1, *op.kernel))), group=channels, **_window(op))
    return b("Div", sums, b.constant(math.prod(op.kernel))) if op.average else sums
