"""From a traced graph to a `Network`."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurodyn_exporters import torch_neurons
from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.network import INPUT, Edge, Network, Node
from neurodyn_exporters.ops import Array, Conv, Dense, Neuron, Op, Pool, Reshape, Scale, Shape
from neurodyn_exporters.torch_graph import STATEFUL, Graph, Kind, TracedNode
from neurodyn_exporters.torch_stateless import why_no_mapping

MAX_SELECTION_ENTRIES = 1 << 26

Padding = tuple[tuple[int, int], ...]
# Each operation of a node's chain, under the suffix of its name. The one without a suffix has the node's.
Chain = dict[str, Op]


def to_network(graph: Graph, dt: float) -> Network:
    """`graph` comes from `trace_first_result`."""
    readout = graph.returns.over_time if graph.returns.over_time in ("sum", "mean", "last") else None
    nodes, output = _Lowering(graph).nodes()
    try:
        return Network(graph.convention.input_shape, nodes, output, dt, graph.convention.steps, readout)
    except InputError as error:
        hint = "; if it serves two layers, give each a neuron module of its own" * ("no path" in str(error))
        raise ExportError(f"{error}{hint}") from None


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.traced = {node.name: node for node in graph.nodes}
        self.shapes = {INPUT: graph.convention.input_shape} | {node.name: node.shape for node in graph.nodes}
        self.read = {graph.returns.node} | {
            edge.source
            for node in graph.nodes
            if node.operation.kind not in ("membrane", "current")
            for edge in node.inputs
        }

    def nodes(self) -> tuple[tuple[Node, ...], str]:
        chains = {node.name: self._named(node, self._chain(node)) for node in self.graph.nodes}
        ends = {INPUT: INPUT} | {name: [*chain][-1] for name, chain in chains.items() if chain}
        nodes: list[Node] = []
        for node in self.graph.nodes:
            inputs = self._owner(node).inputs
            edges = tuple(Edge(ends[source], delay_steps) for source, delay_steps in inputs)
            for name, op in chains[node.name].items():
                nodes += _with_distinct_edges(Node(name, op, edges))
                edges = (Edge(name),)
        return tuple(nodes), ends[self.graph.returns.node]

    def _owner(self, node: TracedNode) -> TracedNode:
        """A membrane or current is computed by a twin of its neuron, from the same inputs."""
        return self.traced[node.inputs[0].source] if node.operation.kind in ("membrane", "current") else node

    def _named(self, node: TracedNode, chain: Chain) -> dict[str, Op]:
        owner = self._owner(node).name
        name = owner if node.operation.kind == "membrane" and owner not in self.read else node.name
        return {f"{name}.{suffix}" if suffix else name: op for suffix, op in chain.items()}

    def _chain(self, node: TracedNode) -> Chain:
        if node.operation.kind in STATEFUL:
            return self._neuron(node)
        shape = self.shapes[node.inputs[0].source]
        if node.operation.kind == "max_pool":
            return _max_pool(node, shape, self._spike_height(node))
        return _CHAINS[node.operation.kind](node, shape)

    def _neuron(self, node: TracedNode) -> Chain:
        neuron = (self._owner(node).name, node.operation.module, len(node.shape))
        if node.operation.kind == "membrane":
            return {"": torch_neurons.membrane(*neuron)}
        if node.operation.kind == "current":
            return {"": torch_neurons.current(*neuron)}
        if node.name not in self.read:
            return {}
        return {"": torch_neurons.spiking(*neuron)} | _scaled(
            "graded", torch_neurons.spike_height(*neuron[1:])
        )

    def _spike_height(self, pool: TracedNode) -> Tensor:
        """What each input of a max pool is when it spikes, as a batch of one."""
        height = self._height(pool.inputs)
        if height is None:
            raise ExportError(
                f"layer {pool.name!r}: max pooling has a mapping only for spikes, not for currents "
                "or the input; move it after the neuron, or use average pooling"
            )
        return height

    def _height(self, edges: tuple[Edge, ...]) -> Tensor | None:
        node = self.traced.get(edges[0].source) if len(edges) == 1 else None
        if node is not None and node.operation.kind == "neuron":
            height = torch_neurons.spike_height(node.operation.module, len(node.shape))
            return torch.tensor(height, dtype=torch.float32).expand(1, *node.shape)
        if node is None or node.operation.kind not in (
            "reshape",
            "gather",
            "pad",
            "scale",
            "divide",
            "max_pool",
        ):
            return None
        before = self._height(node.inputs)
        return None if before is None else node.operation(before)


def _with_distinct_edges(node: Node) -> list[Node]:
    """A graph file has one edge between two nodes, so a signal that is added twice is scaled instead."""
    counts = Counter(node.inputs)
    repeated = [edge for edge, count in counts.items() if count > 1]
    scales = {
        e: Node(f"{node.name}.repeat{i}", Scale(np.array(counts[e])), (e,)) for i, e in enumerate(repeated)
    }
    edges = tuple(Edge(scales[edge].name) if edge in scales else edge for edge in counts)
    return [*scales.values(), Node(node.name, node.op, edges)]


def _array(value: Tensor | float | None) -> Array:
    return np.asarray(value.detach() if isinstance(value, Tensor) else value or 0)


def _compact(values: Array) -> Array:
    """Axes along which nothing changes are left to broadcasting."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values.reshape(()) if values.size == 1 else values


def _scaled(suffix: str, factor: Array) -> Chain:
    return {} if (factor == 1).all() else {suffix: Scale(_compact(factor))}


def _linear(node: TracedNode, shape: Shape) -> Chain:
    return {"": Dense(_array(node.operation.arguments["weight"]), _array(node.operation.arguments["bias"]))}


def _conv(node: TracedNode, shape: Shape) -> Chain:
    given = node.operation.arguments
    weight, padding = _array(given["weight"]), given["padding"]
    if isinstance(padding, str):
        reach = [gap * (width - 1) for width, gap in zip(weight.shape[2:], given["dilation"], strict=True)]
        totals = reach if padding == "same" else [0] * len(reach)
    else:
        totals = [2 * side for side in padding]
    pairs = tuple((total // 2, total - total // 2) for total in totals)
    return {
        "": Conv(weight, given["stride"], pairs, given["dilation"], given["groups"], _array(given["bias"]))
    }


def _window_padding(node: TracedNode, shape: Shape, reach: Shape) -> Padding:
    """With ceil_mode, the last window may hang over the padding."""
    given = node.operation.arguments
    sides = zip(shape[1:], node.shape[1:], reach, given["stride"], given["padding"], strict=True)
    return tuple(
        (pad, max(pad, (out - 1) * hop + width - side - pad)) for side, out, width, hop, pad in sides
    )


def _avg_pool(node: TracedNode, shape: Shape) -> Chain:
    kernel, stride = (node.operation.arguments[name] for name in ("kernel_size", "stride"))
    padding = _window_padding(node, shape, kernel)
    # Each window's divisor is whatever torch makes of an image of ones.
    ones = torch.ones(1, 1, *shape[1:], dtype=torch.float64)
    counts = functional.pad(ones, [side for pair in padding[::-1] for side in pair])
    for axis, (width, hop) in enumerate(zip(kernel, stride, strict=True), 2):
        counts = counts.unfold(axis, width, hop).sum(-1)
    divisors = _array((counts / node.operation(ones)).round()[0])
    if (divisors == math.prod(kernel)).all():
        return {"": Pool(kernel, stride, padding, average=True)}
    return {"": Pool(kernel, stride, padding)} | _scaled("divide", 1 / divisors)


def _max_pool(node: TracedNode, shape: Shape, height: Tensor) -> Chain:
    """Any spike in the window makes a neuron with no memory fire."""
    kernel, stride, dilation = (
        node.operation.arguments[name] for name in ("kernel_size", "stride", "dilation")
    )
    highest, lowest = node.operation(height), -node.operation(-height.masked_fill(height == 0, math.inf))
    if (height < 0).any() or ((highest != lowest) & (highest > 0)).any():
        raise ExportError(
            f"layer {node.name!r}: the spikes in one window are negative or differ in height; "
            "use one positive factor per channel, or average pooling"
        )
    reach = tuple(gap * (width - 1) + 1 for width, gap in zip(kernel, dilation, strict=True))
    padding = _window_padding(node, shape, reach)
    window: Op = Pool(kernel, stride, padding)
    if reach != kernel:
        window = Conv(np.ones((shape[0], 1, *kernel)), stride, padding, dilation, groups=shape[0])
    unit = _scaled("unit", _array(1 / height[0].masked_fill(height[0] == 0, 1)))
    any_spike = Neuron(np.array(0), np.array(0.5), "zero")
    return unit | {"sum": window, "": any_spike} | _scaled("graded", _array(highest[0]))


def _pad(node: TracedNode, shape: Shape) -> Chain:
    pad, ones = node.operation.arguments["pad"], (1,) * (len(shape) - 1)
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * len(ones)][: len(ones)]
    return {"": Pool(ones, ones, tuple(pairs[::-1]))}


def _affine(node: TracedNode, shape: Shape) -> Chain:
    """Read off the operation's value at 0 and 1, in float64."""
    if node.operation.arguments.get("training"):
        raise ExportError(
            f"layer {node.name!r}: it is random or uses the batch's statistics even in eval mode; pass "
            "training=self.training to dropout, and keep track_running_stats=True in BatchNorm"
        )
    arguments = {k: v.double() if isinstance(v, Tensor) else v for k, v in node.operation.arguments.items()}
    points = torch.tensor([0.0, 1.0], dtype=torch.float64).reshape(2, *[1] * len(shape)).expand(2, *shape)
    offset, at_one = _array(node.operation.function(points, **arguments))
    return {"": Scale(_compact((at_one - offset).astype(np.float32)), _compact(offset))}


def _reshape(node: TracedNode, shape: Shape) -> Chain:
    return {"": Reshape(node.shape or (1,))}


def _gather(node: TracedNode, shape: Shape) -> Chain:
    """Slices, joins and permutations are matrices of zeros and ones."""
    index = _array(node.operation.arguments["index"])
    if len(shape) > 1 and index.shape[1:] == shape[1:]:
        table, area = index.reshape(len(index), -1), math.prod(shape[1:])
        channels = table[:, :1] // area
        if (table == np.where(channels < 0, -1, channels * area + np.arange(area))).all():
            ones, weight = (1,) * (len(shape) - 1), channels == np.arange(shape[0])
            return {"": Conv(weight.reshape(*weight.shape, *ones), ones, ((0, 0),) * len(ones), ones)}
    if index.size * math.prod(shape) > MAX_SELECTION_ENTRIES:
        raise ExportError(
            f"layer {node.name!r}: rearranging {shape} into {node.shape} needs a matrix of over "
            f"{MAX_SELECTION_ENTRIES:,} entries; crop or permute outside the model, or after pooling"
        )
    flat: Chain = {"flatten": Reshape((math.prod(shape),))} if len(shape) != 1 else {}
    shaped: Chain = {"reshape": Reshape(node.shape)} if len(node.shape) > 1 else {}
    return flat | {"": Dense(index.reshape(-1, 1) == np.arange(math.prod(shape)))} | shaped


def _refuse(node: TracedNode, shape: Shape) -> Chain:
    module = node.operation.module
    where = f"layer {node.name!r}" + ("" if module is None else f" ({type(module).__name__})")
    raise ExportError(f"{where}: {why_no_mapping(node.operation.function.__name__)}")


def _sum(*_: Any) -> Chain:
    return {"": Scale()}


_CHAINS: dict[Kind, Callable[[TracedNode, Shape], Chain]] = {
    "linear": _linear,
    "conv": _conv,
    "avg_pool": _avg_pool,
    "pad": _pad,
    "batch_norm": _affine,
    "dropout": _affine,
    "scale": _affine,
    "divide": _affine,
    "offset": _affine,
    "reshape": _reshape,
    "gather": _gather,
    "sum": _sum,
    "stateless": _refuse,
}
