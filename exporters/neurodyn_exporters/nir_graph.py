"""The wiring of a NIR graph: nested graphs made flat, and loops given their step of delay."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import Edge
from neurodyn_exporters.nir_file import MAX_EDGES, MAX_FILE_NODES, Record, require_within, text

Inputs = Mapping[str, Sequence[Edge]]
Link = tuple[str, str]


@dataclass
class FlatGraph:
    """NIR nodes under dotted names, each with its inputs. The ports of nested graphs are still nodes.

    Attributes:
        metadata: Of each graph, the outermost first.
        ports: The outermost graph's nodes of type "Input" and "Output".
    """

    records: dict[str, Record] = field(default_factory=dict)
    inputs: dict[str, list[Edge]] = field(default_factory=dict)
    metadata: list[Record] = field(default_factory=list)
    ports: dict[str, list[str]] = field(default_factory=dict)

    def add(self, wanted_name: str, record: Record, inputs: Sequence[Edge] = ()) -> str:
        name = unused_name(wanted_name, self.records)
        self.records[name], self.inputs[name] = record, list(inputs)
        return name


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def flatten(tree: Record) -> FlatGraph:
    graph = FlatGraph()
    if text(tree, "type") != "NIRGraph":
        tree = {"type": "NIRGraph", "nodes": {"node": tree}, "edges": []}
    graph.ports = _add_graph(graph, tree, "")
    require_within(sum(map(len, graph.inputs.values())), MAX_EDGES, "edges")
    return graph


def _add_graph(graph: FlatGraph, tree: Record, prefix: str) -> dict[str, list[str]]:
    """Add a graph's nodes and edges, and return its ports."""
    where = f" of {prefix[:-1]!r}" if prefix else ""
    if not tree.get("nodes"):
        raise InputError(f"the graph{where} has no nodes")
    graph.metadata.append(tree.get("metadata", {}))
    ports: dict[str, list[str]] = {"Input": [], "Output": []}
    ends: dict[str, dict[str, list[str]]] = {}
    for key, record in tree["nodes"].items():
        name, kind = prefix + key, text(record, "type")
        if kind == "NIRGraph":
            ends[key] = _add_graph(graph, record, f"{name}.")
            for port in (*ends[key]["Input"], *ends[key]["Output"]):
                ends.setdefault(port.removeprefix(prefix), {"Input": [port], "Output": [port]})
            continue
        if kind is None or name in graph.records:
            raise InputError(f"node {name!r}: " + ("the name is used twice" if kind else "it has no type"))
        graph.add(name, record)
        ends[key] = {"Input": [name], "Output": [name]}
        ports.get(kind, []).append(name)
    require_within(len(graph.records), MAX_FILE_NODES, "nodes")
    for source, target in _edges(tree, where):
        edge = f"edge {source!r} -> {target!r}{where}"
        graph.inputs[_end(ends, target, "Input", edge)].append(Edge(_end(ends, source, "Output", edge)))
    return ports


def _edges(tree: Record, where: str) -> Iterator[Link]:
    edges = np.asarray(tree.get("edges"), dtype=object)
    if edges.size and (edges.shape[1:] != (2,) or not all(isinstance(end, str) for end in edges.flat)):
        raise InputError(f"the edges{where} are missing, or are not pairs of node names")
    seen = set()
    for source, target in edges.reshape(-1, 2):
        if (source, target) in seen:
            raise InputError(f"edge {source!r} -> {target!r}{where} is listed twice; remove one")
        seen.add((source, target))
        yield source, target


def _end(ends: Mapping[str, dict[str, list[str]]], key: str, port: str, edge: str) -> str:
    if key not in ends:
        raise InputError(f"{edge}: there is no node {key!r}; export the graph again")
    if len(found := ends[key][port]) != 1:
        raise InputError(f"{edge}: the graph {key!r} has {len(found)} {port} nodes; name one as '{key}.NODE'")
    return found[0]


def digraph(inputs: Inputs, *, delayed: bool) -> nx.DiGraph:
    """The links within a step and, with `delayed`, those across steps too."""
    graph = nx.DiGraph()
    graph.add_nodes_from(inputs)
    graph.add_edges_from(
        (edge.source, name)
        for name, edges in inputs.items()
        for edge in edges
        if delayed or not edge.delay_steps
    )
    return graph


def hops_from(start: str, inputs: Inputs) -> dict[str, int]:
    """Each node's distance from `start`, nearest first."""
    hops: dict[str, int] = nx.single_source_shortest_path_length(digraph(inputs, delayed=True), start)
    if lost := sorted(inputs.keys() - hops.keys()):
        raise InputError(f"node {lost[0]!r}: no path reaches it from the input; connect or remove it")
    return hops


def loop_numbers(graph: nx.DiGraph) -> dict[str, int]:
    """A link lies on a loop when its two ends have the same number."""
    return {name: n for n, names in enumerate(nx.strongly_connected_components(graph)) for name in names}


def feedback_links(start: str, inputs: Inputs, neurons: Collection[str]) -> set[Link]:
    """The links that need one step of delay for no loop to close within a step.

    A loop is cut where it returns to the node by which the input entered it. The cut then moves back
    through each linear node that feeds nothing else, so that a feedback bias acts from the first step.
    """
    instant, whole = digraph(inputs, delayed=False), digraph(inputs, delayed=True)
    cuts, loop = _returning_links(instant, hops_from(start, inputs)), loop_numbers(instant)
    waiting, passed = sorted(source for source, _ in cuts), set(neurons)
    while waiting:
        name = waiting.pop()
        if name in passed:
            continue
        leaving = set(whole.out_edges(name))
        arriving = {link for link in instant.in_edges(name) if loop[link[0]] == loop[name]}
        if leaving <= cuts and not arriving & cuts:
            passed.add(name)
            cuts -= leaving
            cuts |= arriving
            waiting += sorted(source for source, _ in arriving)
    return cuts


def _returning_links(graph: nx.DiGraph, hops: Mapping[str, int]) -> set[Link]:
    """The back edges of a depth-first walk whose order does not depend on the file's."""
    rank = {name: (distance, name) for name, distance in hops.items()}
    ordered = nx.DiGraph()
    ordered.add_nodes_from(sorted(graph, key=rank.__getitem__))
    ordered.add_edges_from(sorted(graph.edges, key=lambda link: rank[link[1]]))
    finish = {name: index for index, name in enumerate(nx.dfs_postorder_nodes(ordered))}
    return {(source, target) for source, target in graph.edges if finish[source] <= finish[target]}
