"""The float network: a frozen graph in discrete time."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.ops import Op, Shape

INPUT = "input"
MAX_NODES = 4096
MAX_VALUES_PER_NODE = 1 << 24
MAX_DELAY_STEPS = 4096


class Edge(NamedTuple):
    """The output of `source` as it was `delay_steps` ago; zero before the run began."""

    source: str
    delay_steps: int = 0


@dataclass(frozen=True, eq=False)
class Node:
    """Applies `op` to the sum of `inputs`, which all have the same shape."""

    name: str
    op: Op
    inputs: tuple[Edge, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Nodes in the order that each step updates them.

    An edge from `INPUT` or an earlier node may act within the step. Any other needs a delay.

    Attributes:
        output: The node whose value a simulator returns at each step.
        dt: Seconds per step. It only sets the time constants of a NIR file.
        steps: The length of the source model's own time loop, if it has one.
        readout: How the source model turns its steps into one answer, if it does.
        assumptions: What was assumed rather than read, such as a foreign file's reset rule.
        shapes: The output shape of `INPUT` and of each node.
    """

    input_shape: Shape
    nodes: tuple[Node, ...]
    output: str
    dt: float = 1e-4
    steps: int | None = None
    readout: Literal["sum", "mean", "last"] | None = None
    assumptions: tuple[str, ...] = ()
    shapes: dict[str, Shape] = field(init=False)

    def __post_init__(self) -> None:
        _check_edges(self)
        object.__setattr__(self, "shapes", _infer_shapes(self))

    @property
    def output_shape(self) -> Shape:
        return self.shapes[self.output]

    def save(self, path: PathLike, *, portable: bool = False, overwrite: bool = False) -> None:
        """Write a standard NIR file. With `portable`, refuse what other tools would misread."""
        from neurodyn_exporters.nir_write import save_nir

        save_nir(self, path, portable=portable, overwrite=overwrite)

    def __repr__(self) -> str:
        nodes = ", ".join(f"{n.name}: {type(n.op).__name__}{list(self.shapes[n.name])}" for n in self.nodes)
        return f"Network(input{list(self.input_shape)}, {nodes})"


def _check_edges(network: Network) -> None:
    if len(network.nodes) > MAX_NODES:
        raise InputError(f"the graph has {len(network.nodes)} nodes; the limit is {MAX_NODES}")
    if not 0 < network.dt < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {network.dt}")
    names, earlier = {node.name for node in network.nodes}, {INPUT}
    if network.output not in names:
        raise InputError(f"the output {network.output!r} is not a node")
    for node in network.nodes:
        if node.name in earlier:
            raise InputError(f"node {node.name!r}: the name is taken")
        for source, delay_steps in node.inputs:
            if source not in names and source != INPUT:
                raise InputError(f"node {node.name!r}: its input {source!r} does not exist")
            if not (source not in earlier) <= delay_steps <= MAX_DELAY_STEPS:
                raise InputError(
                    f"node {node.name!r}: the delay from {source!r} is {delay_steps} steps; "
                    f"it must be {int(source not in earlier)} to {MAX_DELAY_STEPS}"
                )
        earlier.add(node.name)


def _infer_shapes(network: Network) -> dict[str, Shape]:
    shapes = {INPUT: _bounded(INPUT, network.input_shape)}
    waiting = list(network.nodes)
    while waiting:
        # A node that reads only later nodes has to wait for their shapes.
        node = next((n for n in waiting if any(edge.source in shapes for edge in n.inputs)), None)
        if node is None:
            raise InputError(f"node {waiting[0].name!r}: no path reaches it from the input")
        waiting.remove(node)
        shapes[node.name] = _node_shape(
            node, next(shapes[e.source] for e in node.inputs if e.source in shapes)
        )
    for node in network.nodes:
        if len(arriving := {shapes[edge.source] for edge in node.inputs}) > 1:
            raise InputError(f"node {node.name!r}: its inputs have different shapes, {sorted(arriving)}")
    return shapes


def _node_shape(node: Node, input_shape: Shape) -> Shape:
    try:
        for name, value in node.op.arrays().items():
            if not value.size or (name != "threshold" and not np.isfinite(value).all()):
                raise ValueError(f"{name} is empty or holds NaN or infinity")
        shape = node.op.output_shape(input_shape)
    except ValueError as error:
        raise InputError(f"node {node.name!r}: {error}") from None
    return _bounded(node.name, shape)


def _bounded(name: str, shape: Shape) -> Shape:
    if min(shape, default=0) < 1 or math.prod(shape) > MAX_VALUES_PER_NODE:
        raise InputError(f"node {name!r}: shape {shape} must hold 1 to {MAX_VALUES_PER_NODE:,} values")
    return tuple(int(side) for side in shape)


def require_network(network: object, taker: str) -> None:
    if not isinstance(network, Network):
        raise InputError(f"{taker} takes a Network, not a {type(network).__name__}; see export and load")
