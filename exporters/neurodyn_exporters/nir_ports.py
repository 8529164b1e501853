"""NIR's Input, Output and Delay nodes, which in a `Network` are the ends and the edges."""

import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import MAX_DELAY_STEPS, MAX_NODES, Edge
from neurodyn_exporters.nir_file import MAX_EDGES, MAX_FILE_VALUES, Record, naming, numbers, require_within
from neurodyn_exporters.nir_graph import FlatGraph, digraph, hops_from
from neurodyn_exporters.nir_neurons import ROUNDING
from neurodyn_exporters.nir_shapes import declared_input, fitted, sees_batch_axis
from neurodyn_exporters.ops import Array, Scale, Shape

JUNCTIONS = ("Input", "Output", "Delay")
"""Types that only pass on the sum of their inputs."""

# A field that no file can hold, for the channels that a junction lets through.
_MASK = "/mask"


def find_ports(graph: FlatGraph, recorded_output: str | None) -> tuple[str, str]:
    """The graph's one Input and one Output. As in `nir`, a missing port is added at the loose end."""
    starts, ends = graph.ports["Input"], graph.ports["Output"]
    if recorded_output in ends:
        ends = [recorded_output]
    if not ends:
        read = {edge.source for edges in graph.inputs.values() for edge in edges}
        last = _only([name for name in graph.records if name not in read], "output")
        ends = [graph.add("output", {"type": "Output", "metadata": {}}, [Edge(last)])]
    if not starts:
        first = _only([name for name, edges in graph.inputs.items() if not edges], "input")
        with naming(first):
            shape = declared_input(graph.records[first])
        starts = [
            graph.add("input", {"type": "Input", "metadata": {}, **({"shape": shape} if shape else {})})
        ]
        graph.inputs[first].append(Edge(starts[0]))
    start = _only(starts, "input")
    if graph.inputs[start]:
        raise InputError(f"edge {graph.inputs[start][0].source!r} -> {start!r} leads into the graph's Input")
    return start, _only(ends, "output")


def _only(names: list[str], role: str) -> str:
    if len(names) != 1:
        found = f" ({', '.join(map(repr, sorted(names)[:4]))})" if names else ""
        raise InputError(
            f"the graph has {len(names)} {role}s{found}; give it exactly one {role.title()} node"
        )
    return names[0]


def input_shape(graph: FlatGraph, start: str, *, may_have_batch: bool) -> Shape:
    """The Input's shape, less leading axes of 1 that the first layers treat as a batch."""
    with naming(start):
        shape = declared_input(graph.records[start])
        if shape is None or min(shape, default=0) < 1:
            raise ValueError(f"the graph's Input needs a shape with no empty axis, not {shape}")
    layers = _first_layers(graph, start) if may_have_batch else []
    for name in layers:
        with naming(name):
            while len(shape) > 1 and shape[0] == 1 and sees_batch_axis(graph.records[name], shape):
                shape = shape[1:]
                if graph.records[name]["type"] == "Flatten":
                    return shape
    return shape


def _first_layers(graph: FlatGraph, start: str) -> list[str]:
    links, seen, waiting = digraph(graph.inputs, delayed=True), {start}, [start]
    while waiting:
        readers = set(links[waiting.pop()]) - seen
        seen |= readers
        waiting += [name for name in readers if graph.records[name]["type"] in JUNCTIONS]
    return sorted(name for name in seen if graph.records[name]["type"] not in JUNCTIONS)


def dissolve_junctions(graph: FlatGraph, start: str, end: str, dt: float) -> str:
    """Move delays onto edges, drop the junctions that have one input, and return the output node."""
    for name in [name for name, record in graph.records.items() if record["type"] == "Delay"]:
        with naming(name):
            _delay_inputs(graph, name, _delay_steps(numbers(graph.records[name], "delay"), dt))
    bypass: dict[str, Edge] = {}

    def resolved(edge: Edge) -> Edge:
        origin = bypass.get(edge.source, Edge(edge.source))
        return Edge(origin.source, origin.delay_steps + edge.delay_steps)

    for name in hops_from(start, graph.inputs):
        record, inputs = graph.records[name], graph.inputs[name]
        if record["type"] in JUNCTIONS and _MASK not in record and len(inputs) == 1:
            origin = resolved(inputs[0])
            if name != end or (origin.source != start and not origin.delay_steps):
                bypass[name] = origin
                del graph.records[name], graph.inputs[name]
    for inputs in graph.inputs.values():
        inputs[:] = map(resolved, inputs)
    return resolved(Edge(end)).source


def read_junction(record: Record, shape: Shape) -> Scale:
    return Scale(fitted(numbers(record, _MASK), shape, "delay")) if _MASK in record else Scale()


def _delay_steps(delay: Array, dt: float) -> Array:
    steps = delay.astype(np.float64) / dt
    whole = np.rint(steps)
    if steps.min() < 0 or whole.max() > MAX_DELAY_STEPS:
        span = f"{steps.min():g} to {steps.max():g}"
        raise ValueError(f"its delays span {span} steps of dt = {dt:g}; they must be 0 to {MAX_DELAY_STEPS}")
    if (uneven := np.abs(steps - whole) > 10 * ROUNDING * np.maximum(whole, 1)).any():
        raise ValueError(
            f"a delay of {delay[uneven][0]:g} is no whole number of steps of dt = {dt:g}; "
            "round it, or pass a --dt (dt=) that divides it"
        )
    return np.asarray(whole, np.int64)


def _delay_inputs(graph: FlatGraph, name: str, steps: Array) -> None:
    """Make a Delay a plain junction. Channels with different delays go through one mask per delay."""
    inputs, lengths = graph.inputs[name], np.unique(steps).tolist()

    def late(length: int) -> list[Edge]:
        return [Edge(edge.source, edge.delay_steps + length) for edge in inputs]

    if len(lengths) == 1:
        graph.inputs[name] = late(lengths[0])
        return
    require_within(
        len(graph.records) + len(lengths), 4 * MAX_NODES, "nodes, with one for each length of delay,"
    )
    require_within(len(lengths) * len(inputs), MAX_EDGES, "delayed edges")
    require_within(len(lengths) * steps.size, MAX_FILE_VALUES, "values in the masks of its delays")
    masks = {length: {"type": "Delay", _MASK: steps == length} for length in lengths}
    graph.inputs[name] = [Edge(graph.add(f"{name}.{n}", mask, late(n))) for n, mask in masks.items()]
