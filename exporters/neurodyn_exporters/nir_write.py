"""Write a `Network` as a standard NIR file."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import quote

import numpy as np

from neurodyn_exporters.errors import ExportError
from neurodyn_exporters.files import PathLike, atomic_write
from neurodyn_exporters.network import INPUT, Edge, Network, Node, require_network
from neurodyn_exporters.nir_file import (
    MAX_EDGES,
    MAX_FILE_NODES,
    MAX_FILE_VALUES,
    Record,
    naming,
    require_within,
    write_tree,
)
from neurodyn_exporters.nir_forms import standard_form
from neurodyn_exporters.nir_graph import (
    FlatGraph,
    Link,
    digraph,
    feedback_links,
    hops_from,
    loop_numbers,
    unused_name,
)
from neurodyn_exporters.nir_metadata import exact_metadata, graph_metadata, reset_metadata
from neurodyn_exporters.nir_neurons import RESETTING
from neurodyn_exporters.ops import Neuron, Reshape, Shape


class PortabilityWarning(UserWarning):
    """A saved file is exact in neurodyn, but other tools will misread some of its nodes."""


def save_nir(network: Network, path: PathLike, *, portable: bool = False, overwrite: bool = False) -> None:
    """Write a file that `nir.read` opens and that `load` reads back to the same bits.

    Nodes that other tools will misread get a `PortabilityWarning`; with `portable` they are refused.
    """
    misread = _listed(misread_nodes(network))
    if misread and portable:
        raise ExportError(
            f"other tools would misread {misread}; change them, or drop --portable (portable=True)"
        )
    tree = _tree(network)
    with atomic_write(path, overwrite=overwrite) as draft:
        write_tree(draft, tree)
    if misread:
        warnings.warn(f"{path}: other tools will misread {misread}", PortabilityWarning, stacklevel=3)


def misread_nodes(network: Network) -> dict[str, str]:
    """Why each node, by name, would not run the same in a tool that reads only standard NIR."""
    require_network(network, "misread_nodes")
    reasons = {node.name: _obstacle(node, _input_shape(network, node), network.dt) for node in network.nodes}
    for name in _feedback_biases(network):
        reasons[name] = reasons[name] or "nirtorch starts a bias in a feedback path one step late"
    return {name: reason for name, reason in reasons.items() if reason}


def _feedback_biases(network: Network) -> Iterator[str]:
    """The linear nodes that add a constant after a loop's unwritten delay."""
    delayed = {target for _, target in _implied_delays(network)}
    late: set[str] = set()
    for node in network.nodes:
        if not isinstance(node.op, Neuron) and (
            node.name in delayed or any(e.source in late for e in node.inputs)
        ):
            late.add(node.name)
            if any(values.any() for name, values in node.op.arrays().items() if name in ("bias", "offset")):
                yield node.name


def _obstacle(node: Node, shape: Shape, dt: float) -> str | None:
    op, chain = node.op, _chain(node, shape, dt)
    if isinstance(op, Neuron) and chain[0]["type"] in RESETTING:
        if op.emits == "voltage":
            return "NIR's neurons that reset give spikes, not their voltage"
        if op.reset not in ("zero", "zero-next-step"):
            return f"NIR has no {op.reset!r} reset, so they reset to zero"
    if isinstance(op, Reshape) and any(_inserts_axis(record) for record in chain):
        return "NIR has no node that splits or adds an axis"
    for record in chain:
        if record["type"] == "Conv2d" and record["weight"].ndim > 4:
            return "NIR's windows slide along at most two axes"
        if record["type"] in ("Affine", "Linear") and record["weight"].ndim > 2:
            return "they apply weights to flat input only"
    return None


def _inserts_axis(record: Record) -> bool:
    if record["type"] != "Flatten":
        return False
    return bool(record["end_dim"] < -1 or 0 <= record["end_dim"] < record["start_dim"])


def _listed(reasons: dict[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(repr(name))
    return "; ".join(f"{', '.join(group)} ({reason})" for reason, group in names.items())


def _input_shape(network: Network, node: Node) -> Shape:
    return network.shapes[node.inputs[0].source]


def _chain(node: Node, shape: Shape, dt: float) -> list[Record]:
    with naming(node.name):
        return standard_form(node.op, shape, dt)


@dataclass
class _Draft:
    """A NIR graph being built. `first` and `last` are the ends of each network node's chain."""

    graph: FlatGraph = field(default_factory=FlatGraph)
    first: dict[str, str] = field(default_factory=dict)
    last: dict[str, str] = field(default_factory=dict)


def _tree(network: Network) -> Record:
    draft = _Draft()
    graph = draft.graph
    draft.last[INPUT] = graph.add(INPUT, {"type": "Input", "shape": np.array(network.input_shape)})
    # Claimed first, so that no added node takes the name of one of the network's.
    names = [graph.add(_link_name(node.name), {}) for node in network.nodes]
    for position, name in enumerate(names):
        _add_chain(draft, network, position, name)
    implied = _implied_delays(network)
    for node in network.nodes:
        _connect(draft, network, node, implied)
    port = {"type": "Output", "shape": np.array(network.output_shape)}
    output = graph.add("output", port, [Edge(draft.last[network.output])])
    _require_readable(graph, loops=len(implied))
    for neuron, weights in sorted(implied):
        _nest_recurrent_layer(graph, draft.last[neuron], draft.last[weights])
    return _graph_record(graph, graph_metadata(network, output))


def _graph_record(graph: FlatGraph, metadata: Record) -> Record:
    """Nodes are listed from the input on, since nirtorch fails on a nested graph that precedes its source."""
    nodes = {name: graph.records[name] for name in hops_from(INPUT, graph.inputs)}
    edges = [(edge.source, name) for name in nodes for edge in graph.inputs[name]]
    return {
        "type": "NIRGraph",
        "nodes": nodes,
        "edges": edges,
        **({"metadata": metadata} if metadata else {}),
    }


def _nest_recurrent_layer(graph: FlatGraph, neuron: str, weights: str) -> None:
    """Wrap neurons and their recurrent matrix in a graph, the only form of loop that snnTorch imports."""
    inner = {neuron: "lif", weights: "w_rec"}
    clashing = {f"{neuron}.{name}" for name in ("input", "lif", "w_rec", "output")} - {weights}
    if not _is_recurrent_layer(graph, neuron, weights) or any(name in graph.records for name in clashing):
        return
    layer, shape = FlatGraph(), np.array(graph.records[neuron]["r"].shape)
    layer.add("input", {"type": "Input", "shape": shape})
    for key, name in inner.items():
        layer.add(
            name, graph.records[key], [Edge(inner.get(source, "input")) for source, _ in graph.inputs[key]]
        )
    layer.add("output", {"type": "Output", "shape": shape}, [Edge("lif")])
    del graph.records[weights], graph.inputs[weights]
    graph.inputs[neuron].remove(Edge(weights))
    graph.records[neuron] = _graph_record(layer, {})


def _is_recurrent_layer(graph: FlatGraph, neuron: str, weights: str) -> bool:
    kinds = [graph.records.get(key, {}).get("type") for key in (neuron, weights)]
    if kinds[0] not in ("LIF", "CubaLIF") or kinds[1] not in ("Affine", "Linear"):
        return False
    readers = [name for name, inputs in graph.inputs.items() if Edge(weights) in inputs]
    closed = readers == [neuron] and graph.inputs[weights] == [Edge(neuron)]
    return closed and len(graph.inputs[neuron]) == 2 and Edge(neuron) not in graph.inputs[neuron]


def _link_name(name: str) -> str:
    """HDF5 reads "/" as a path and "." as the group itself."""
    return unused_name("".join(c if c.isprintable() and c != "/" else _escaped(c) for c in name), ("", "."))


def _escaped(character: str) -> str:
    return quote(character, safe="", errors="surrogatepass")


def _add_chain(draft: _Draft, network: Network, position: int, name: str) -> None:
    node, graph = network.nodes[position], draft.graph
    shape = _input_shape(network, node)
    chain = _chain(node, shape, network.dt)
    main = chain[0] if isinstance(node.op, Neuron) else chain[-1]
    graph.records[name] = main
    parts = [name if part is main else graph.add(f"{name}_part{n}", part) for n, part in enumerate(chain)]
    for before, after in pairwise(parts):
        graph.inputs[after].append(Edge(before))
    main["metadata"] = exact_metadata(node, position, shape, parts, main)
    if isinstance(node.op, Neuron) and main["type"] in RESETTING:
        main["metadata"] |= reset_metadata(node.op)
    draft.first[node.name], draft.last[node.name] = parts[0], parts[-1]


def _implied_delays(network: Network) -> set[Link]:
    """The one-step delays to leave unwritten. Other tools add a step to every loop, and so does `load`."""
    inputs = {INPUT: (), **{node.name: node.inputs for node in network.nodes}}
    loop = loop_numbers(digraph(inputs, delayed=True))
    links = {
        (edge.source, name)
        for name, edges in inputs.items()
        for edge in edges
        if edge.delay_steps == 1 and loop[edge.source] == loop[name] and _is_sole(edge, edges)
    }
    bare = {
        name: [Edge(e.source) if (e.source, name) in links else e for e in inputs[name]] for name in inputs
    }
    neurons = {node.name for node in network.nodes if isinstance(node.op, Neuron)}
    return links if feedback_links(INPUT, bare, neurons) == links else set()


def _is_sole(edge: Edge, edges: tuple[Edge, ...]) -> bool:
    return sum(other.source == edge.source for other in edges) == 1


def _connect(draft: _Draft, network: Network, node: Node, implied: set[Link]) -> None:
    target = draft.first[node.name]
    inputs = draft.graph.inputs[target]
    for source, delay_steps in node.inputs:
        edge, steps = Edge(draft.last[source]), 0 if (source, node.name) in implied else delay_steps
        if steps or edge in inputs:  # NIR allows an edge only once, so a repeat goes through a delay of 0.
            delay = {"type": "Delay", "delay": np.broadcast_to(steps * network.dt, network.shapes[source])}
            edge = Edge(draft.graph.add(f"{target}_delay{len(inputs)}", delay, [edge]))
        inputs.append(edge)


def _require_readable(graph: FlatGraph, loops: int) -> None:
    """Nesting a loop adds up to three nodes and two edges."""
    edges = sum(map(len, graph.inputs.values())) + 2 * loops
    groups = [group for record in graph.records.values() for group in (record, record.get("metadata", {}))]
    values = sum(np.size(value) for group in groups for value in group.values())
    require_within(values + 2 * edges, MAX_FILE_VALUES, "values in the NIR file")
    require_within(len(graph.records) + 3 * loops, MAX_FILE_NODES, "nodes in the NIR file")
    require_within(edges, MAX_EDGES, "edges in the NIR file")
