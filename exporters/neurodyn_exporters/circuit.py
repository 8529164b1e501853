"""A network as layers of neurons joined by single linear maps, the form that simulators and chips run."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.network import INPUT, MAX_DELAY_STEPS, Edge, Network, Node
from neurodyn_exporters.ops import Array, Conv, Dense, Neuron, Pool, Scale, Shape
from neurodyn_exporters.wiring import Wiring, require_affordable

BIAS = "bias line"
"""A source of one line, which carries a spike at every step."""

MAX_PATHS = 1024


@dataclass(frozen=True, eq=False)
class Layer:
    """Neurons with flat parameters and a gain of 1, and everything that drives them.

    A bias is a connection from `BIAS`, whose delay is the step at which it starts.
    """

    name: str
    shape: Shape
    neuron: Neuron
    connections: dict[Edge, Wiring]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Circuit:
    """Layers in update order. The output is what the layer `output` emits, times `output_gain`."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    output: str
    output_gain: Array
    output_shape: Shape

    def layer(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)


# A node's value as a linear map of each source; an array stands for a diagonal matrix.
_Map = Wiring | Array
_Terms = dict[Edge, _Map]


def to_circuit(network: Network) -> Circuit:
    """Fold every chain of linear nodes into the neurons that it feeds."""
    folder = _Folder(network)
    layers = [folder.layer(node) for node in network.nodes if isinstance(node.op, Neuron)]
    match list(folder.terms(network.output).items()):
        case [(Edge(source, 0), np.ndarray() as gain)] if source not in (INPUT, BIAS):
            output = source
        case _:
            output, gain = network.output, np.ones(math.prod(network.output_shape))
            layers.append(folder.layer(Node(output, Neuron(np.zeros(1), emits="voltage"), (Edge(output),))))
    return Circuit(network.input_shape, tuple(layers), output, gain.astype(np.float32), network.output_shape)


@dataclass
class _Folder:
    network: Network
    folded: dict[str, _Terms] = field(default_factory=dict)

    def __post_init__(self) -> None:
        waiting = [node for node in self.network.nodes if not isinstance(node.op, Neuron)]
        linear = {node.name for node in waiting}
        while waiting:
            node = next((n for n in waiting if not any(e.source in linear for e in n.inputs)), None)
            if node is None:
                raise ExportError(f"node {waiting[0].name!r} is in or after a loop with no neuron; add one")
            try:
                self.folded[node.name] = self._fold(node)
            except InputError as error:
                raise InputError(f"node {node.name!r}: {error}") from None
            waiting.remove(node)
            linear.remove(node.name)

    def terms(self, name: str) -> _Terms:
        if name in self.folded:
            return self.folded[name]
        return {Edge(name): np.ones(math.prod(self.network.shapes[name]))}

    def layer(self, node: Node) -> Layer:
        assert isinstance(node.op, Neuron)
        shape = self.network.shapes[node.name]
        flat = {name: np.broadcast_to(value, shape).ravel() for name, value in node.op.arrays().items()}
        gain = flat.pop("gain").astype(np.float64)
        maps = {edge: _compact(_wiring(_chain(term, gain))) for edge, term in self._summed(node).items()}
        neuron = Neuron(reset=node.op.reset, emits=node.op.emits, **flat)
        return Layer(node.name, shape, neuron, {edge: w for edge, w in maps.items() if w.synapses})

    def _summed(self, node: Node) -> _Terms:
        total: _Terms = {}
        for source, delay_steps in node.inputs:
            for edge, term in self.terms(source).items():
                _add(total, Edge(edge.source, edge.delay_steps + delay_steps), term)
        if len(total) > MAX_PATHS or max(edge.delay_steps for edge in total) > MAX_DELAY_STEPS:
            raise ExportError(
                f"node {node.name!r} is past the limit of {MAX_PATHS} differently delayed inputs "
                f"or {MAX_DELAY_STEPS} steps of delay"
            )
        return total

    def _fold(self, node: Node) -> _Terms:
        shapes = self.network.shapes
        matrix, bias = _linear_map(node, shapes[node.inputs[0].source], shapes[node.name])
        terms = {edge: _chain(term, matrix) for edge, term in self._summed(node).items()}
        if bias.any():
            column = np.broadcast_to(bias, shapes[node.name]).reshape(-1, 1)
            _add(terms, Edge(BIAS), Wiring.dense(column.astype(np.float64)))
        return terms


def _linear_map(node: Node, shape: Shape, out_shape: Shape) -> tuple[_Map, Array]:
    """The node's matrix, and its bias in a shape that broadcasts to `out_shape`."""
    match op := node.op:
        case Dense() if math.prod(shape) == shape[-1]:
            return Wiring.dense(op.weight.reshape(op.weight.shape[-2:]).astype(np.float64)), op.bias
        case Dense():
            require_affordable(math.prod(out_shape) * shape[-1])
            blocks = np.broadcast_to(op.weight.astype(np.float64), (*out_shape, shape[-1]))
            blocks = blocks.reshape(-1, *op.weight.shape[-2:])
            each = np.arange(len(blocks) + 1)
            return Wiring.from_sparse(sparse.bsr_array((blocks, each[:-1], each)).tocsr()), op.bias
        case Conv():
            bias = op.bias.reshape(-1, *[1] * (len(shape) - 1))
            return _convolution(op, shape, out_shape), bias
        case Pool():
            weight = np.full((shape[0], 1, *op.kernel), 1 / math.prod(op.kernel) if op.average else 1)
            depthwise = Conv(weight, op.stride, op.padding, (1,) * len(op.kernel), groups=shape[0])
            return _convolution(depthwise, shape, out_shape), np.zeros(())
        case Scale():
            return np.broadcast_to(op.scale, shape).ravel().astype(np.float64), op.offset
    return np.ones(math.prod(shape)), np.zeros(())


def _convolution(op: Conv, shape: Shape, out_shape: Shape) -> Wiring:
    outputs, inputs, *window = op.weight.shape
    require_affordable(op.weight.size * op.groups)
    kernel = np.zeros((*window, shape[0], outputs))
    for group, weight in enumerate(np.split(op.weight, op.groups)):
        block = kernel[
            ..., group * inputs : (group + 1) * inputs, group * len(weight) : (group + 1) * len(weight)
        ]
        block[...] = np.moveaxis(weight, (0, 1), (-1, -2))
    before = tuple(pair[0] for pair in op.padding)
    return Wiring.sliding(kernel, shape[1:], out_shape[1:], op.stride, before, op.dilation)


def _chain(first: _Map, second: _Map) -> _Map:
    if isinstance(first, Wiring):
        if not isinstance(second, Wiring):
            return first.scaled(outputs=second)
        if first.shape[1] == 1:  # a bias, which must not unroll a convolution
            return Wiring.dense((second @ (first @ np.ones(1)))[:, None])
        return first.then(second)
    return second.scaled(inputs=first) if isinstance(second, Wiring) else first * second


def _add(terms: _Terms, edge: Edge, term: _Map) -> None:
    if (old := terms.get(edge)) is None:
        terms[edge] = term
    elif isinstance(old, Wiring) or isinstance(term, Wiring):
        terms[edge] = _wiring(old).plus(_wiring(term))
    else:
        terms[edge] = old + term


def _wiring(term: _Map) -> Wiring:
    return term if isinstance(term, Wiring) else Wiring.diagonal(term)


def _compact(wiring: Wiring) -> Wiring:
    """Unroll a small map whose blocks are mostly zero, such as pooling over many channels."""
    mostly_zero = 32 * np.count_nonzero(wiring.kernel) < wiring.kernel.size
    return Wiring.from_sparse(wiring.to_sparse()) if mostly_zero and wiring.synapses < 1 << 22 else wiring
