"""Read a NIR graph, from any tool, as a `Network`."""

import math
import os
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Literal, get_args

import networkx as nx
import numpy as np

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.files import PathLike
from neurodyn_exporters.network import INPUT, MAX_NODES, Edge, Network, Node
from neurodyn_exporters.nir_file import Record, naming, read_tree, require_within, tree_of
from neurodyn_exporters.nir_graph import FlatGraph, digraph, feedback_links, flatten, hops_from, unused_name
from neurodyn_exporters.nir_linear import read_linear
from neurodyn_exporters.nir_metadata import (
    Exact,
    Header,
    emits_voltage,
    read_exact,
    read_header,
    recorded_reset,
)
from neurodyn_exporters.nir_neurons import (
    NEURONS,
    RESETTING,
    SNNTORCH_DT,
    conventional_dt,
    read_neuron,
    require_timeless,
)
from neurodyn_exporters.nir_ports import JUNCTIONS, dissolve_junctions, find_ports, input_shape, read_junction
from neurodyn_exporters.nir_shapes import alike, declared_input
from neurodyn_exporters.ops import Neuron, Op, Reset, Reshape, Shape

if TYPE_CHECKING:
    import nir

FileReset = Literal["zero", "subtract", "subtract-same-step"]


def load(path: "PathLike | nir.NIRGraph", *, dt: float | None = None, reset: str | None = None) -> Network:
    """Read a NIR file or graph. What had to be assumed is listed in the network's `assumptions`.

    Args:
        dt: Seconds per step. By default the file's own, or that of a convention which it clearly follows.
        reset: "zero", "subtract" (on the next step) or "subtract-same-step", for every neuron that
            resets. By default the file's own rule, or else NIR's, which is "zero".
    """
    if dt is not None and not (isinstance(dt, Real) and 0 < dt < math.inf):
        raise InputError(f"dt must be a positive number of seconds, not {dt!r}")
    rule = next((rule for rule in get_args(FileReset) if rule == reset), None)
    if reset is not None and rule is None:
        raise InputError(f"reset must be one of {', '.join(get_args(FileReset))}, not {reset!r}")
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "to_dict") or not hasattr(path, "input_type"):
            raise InputError(f"load takes a path or a nir.NIRGraph, not {type(path).__name__}")
        return _Loader(flatten(tree_of(path)), dt, rule).network()
    try:
        return _Loader(flatten(read_tree(path)), dt, rule).network()
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None


class _Loader:
    """Turns one flat graph into a network, noting each assumption."""

    def __init__(self, graph: FlatGraph, dt: float | None, reset: Reset | None) -> None:
        headers = [read_header(metadata) for metadata in graph.metadata]
        self.graph, self.header, self.reset = graph, headers[0], reset
        self.notes = list(self.header.assumptions)
        self.start, self.end = find_ports(graph, self.header.output)
        self.dt = self._choose_dt(dt, headers)
        self.batched = False
        self.exact: dict[str, Exact] = {}
        self.reset_notes: dict[str, list[str]] = {}

    def network(self) -> Network:
        graph, header = self.graph, self.header
        shape = input_shape(graph, self.start, may_have_batch=not header.ours)
        self.batched = shape != declared_input(graph.records[self.start])
        if header.ours and header.dt:
            self._restore_exact_nodes(header.dt)
        declared_output = graph.records[self.end]
        output = dissolve_junctions(graph, self.start, self.end, self.dt)
        require_within(len(graph.records) - 1, MAX_NODES, "nodes")
        names = self._names()
        self._delay_loops(names)
        nodes = self._nodes(shape, names)
        notes = self._all_notes()
        network = Network(shape, nodes, names[output], self.dt, header.steps, header.readout, notes)
        self._check_declared(self.end, declared_output, network.output_shape)
        return network

    def _choose_dt(self, given: float | None, headers: list[Header]) -> float:
        recorded = sorted({header.dt for header in headers if header.dt})
        if len(recorded) > 1 and given is None:
            raise InputError(
                f"its nested graphs record the time steps {recorded}; choose one with --dt (dt=)"
            )
        found = (
            (recorded[0], "the file's metadata records it")
            if recorded
            else conventional_dt(self.graph.records)
        )
        if not (found := found or (None if given is None else (given, "as given"))):
            require_timeless(self.graph.records)
            return SNNTORCH_DT
        dt, why = found
        if given is not None and given != dt:
            self.notes = [note for note in self.notes if not note.startswith("dt = ")]
            self.notes.append(f"dt = {given:g}: as given, instead of {dt:g} ({why})")
        elif not self.header.ours:
            self.notes.append(f"dt = {dt:g}: {why}")
        return float(given or dt)

    def _restore_exact_nodes(self, recorded_dt: float) -> None:
        """Replace each unedited chain that neurodyn wrote by the one node that it stands for."""
        graph = self.graph
        readers = Counter(edge.source for edges in graph.inputs.values() for edge in edges)
        for name in [name for name, record in graph.records.items() if "neurodyn_node" in record["metadata"]]:
            exact = read_exact(name, graph.records, recorded_dt) if name in graph.records else None
            if exact is None or not self._is_whole_chain(exact.parts, readers):
                self.notes.append(
                    f"node {name!r} was edited after neurodyn saved it; its NIR fields are used"
                )
            elif self.dt == recorded_dt or not isinstance(exact.op, Neuron):
                last = exact.parts[-1]
                graph.records[last], graph.inputs[last] = graph.records[name], graph.inputs[exact.parts[0]]
                for part in exact.parts[:-1]:
                    del graph.records[part], graph.inputs[part]
                self.exact[last] = exact

    def _is_whole_chain(self, parts: tuple[str, ...], readers: Counter[str]) -> bool:
        links = pairwise(parts)
        unclaimed = len(set(parts) - self.exact.keys()) == len(parts)
        return unclaimed and all(self.graph.inputs[b] == [Edge(a)] and readers[a] == 1 for a, b in links)

    def _is_neuron(self, name: str) -> bool:
        if name in self.exact:
            return isinstance(self.exact[name].op, Neuron)
        return self.graph.records[name]["type"] in NEURONS

    def _delay_loops(self, names: dict[str, str]) -> None:
        """Works on the network's names, as the writer did, because they break ties."""
        inputs = self.graph.inputs
        named = {names[key]: [Edge(names[s], steps) for s, steps in edges] for key, edges in inputs.items()}
        links = feedback_links(INPUT, named, {names[key] for key in inputs if self._is_neuron(key)})
        for key, edges in inputs.items():
            edges[:] = [Edge(s, steps or int((names[s], names[key]) in links)) for s, steps in edges]
        saved = {names[key] for key in self.exact}
        self.notes += [
            f"one step of delay from {source!r} to {target!r}, since the file gives that loop none"
            for source, target in sorted(links)
            if not {source, target} <= saved
        ]

    def _names(self) -> dict[str, str]:
        """The network's name for each node of the file."""
        names, taken = {self.start: INPUT}, {INPUT}
        for key in sorted(self.graph.records.keys() - {self.start}, key=lambda k: (k not in self.exact, k)):
            names[key] = unused_name(self.exact[key].name if key in self.exact else key, taken)
            taken.add(names[key])
        return names

    def _nodes(self, shape: Shape, names: dict[str, str]) -> tuple[Node, ...]:
        inputs, hops = self.graph.inputs, hops_from(self.start, self.graph.inputs)
        if not self.header.ours:  # Sums are then taken in an order that does not depend on the file's.
            for edges in inputs.values():
                edges.sort(key=lambda edge: (hops[edge.source], edge))
        ops, takes, gives = self._ops(shape, hops)
        nodes, taken = [], set(names.values())
        for key in self._update_order(hops):
            edges = []
            for source, delay_steps in inputs[key]:
                edge = Edge(names[source], delay_steps)
                if gives[source] != takes[key] and alike(gives[source], takes[key]):
                    nodes.append(
                        Node(unused_name(f"{names[key]}.in{len(edges)}", taken), Reshape(takes[key]), (edge,))
                    )
                    edge = Edge(nodes[-1].name)
                    taken.add(edge.source)
                edges.append(edge)
            nodes.append(Node(names[key], ops[key], tuple(edges)))
        return tuple(nodes)

    def _update_order(self, hops: dict[str, int]) -> list[str]:
        def rank(key: str) -> tuple[int, int, str]:
            return self.exact[key].position if key in self.exact else -1, hops[key], key

        order = nx.lexicographical_topological_sort(digraph(self.graph.inputs, delayed=False), rank)
        return [key for key in order if key != self.start]

    def _ops(
        self, shape: Shape, hops: dict[str, int]
    ) -> tuple[dict[str, Op], dict[str, Shape], dict[str, Shape]]:
        """Each node's op, and the shapes that it takes and gives."""
        ops, takes, gives = {}, {}, {self.start: shape}
        for key in sorted(hops, key=lambda key: (hops[key], key))[1:]:
            record = self.graph.records[key]
            arriving = next(gives[edge.source] for edge in self.graph.inputs[key] if edge.source in gives)
            with naming(key):
                ops[key], takes[key] = self._op(key, record, arriving)
                gives[key] = ops[key].output_shape(takes[key])
                if min(gives[key]) < 1:
                    raise ValueError(f"its window is larger than its input of shape {arriving}")
            if key not in self.exact and record["type"] in ("Conv1d", "Conv2d", "Flatten"):
                self._check_declared(key, record, arriving)
        return ops, takes, gives

    def _op(self, key: str, record: Record, arriving: Shape) -> tuple[Op, Shape]:
        if key in self.exact:
            op = self.exact[key].op
        elif record["type"] in NEURONS:
            op = read_neuron(record, arriving, self.dt)
        elif record["type"] in JUNCTIONS:
            op = read_junction(record, arriving)
        else:
            return read_linear(record, arriving, batched=self.batched)
        if isinstance(op, Neuron) and record["type"] in RESETTING:
            emits: Literal["voltage", "spikes"] = "voltage" if emits_voltage(record) else "spikes"
            op = replace(op, reset=self._reset_rule(key, record, op), emits=emits)
        return op, arriving

    def _reset_rule(self, key: str, record: Record, op: Neuron) -> Reset:
        recorded = recorded_reset(record)
        if op.v_reset.any() and recorded != "zero":  # Another tool set v_reset, which outranks metadata.
            recorded = None
        rule = self.reset or recorded or "zero"
        if rule != recorded:
            if self.reset is None:
                why = "NIR's rule; if the model subtracts, pass --reset (reset=)"
            else:
                why = f"as given instead of the file's {recorded!r}" if recorded else "as given"
            self.reset_notes.setdefault(f"reset {rule!r} for {{}}: {why}", []).append(key)
        return rule

    def _all_notes(self) -> tuple[str, ...]:
        overridden = self.reset is not None and self.reset_notes
        notes = [note for note in self.notes if not (overridden and note.startswith("reset "))]
        return (*notes, *(note.format(_some(names)) for note, names in self.reset_notes.items()))

    def _check_declared(self, name: str, record: Record, found: Shape) -> None:
        with naming(name):
            declared = declared_input(record)
            if declared and not alike(declared, found) and not self._has_misjudged_shapes():
                raise ValueError(f"it declares the shape {declared}, but receives {found}")

    def _has_misjudged_shapes(self) -> bool:
        """`nir` infers wrong shapes after a kernel that is not square, and tools write those down."""
        kernels = (r.get("weight") for r in self.graph.records.values() if r["type"] == "Conv2d")
        return any(len(set(np.shape(kernel)[2:])) > 1 for kernel in kernels if kernel is not None)


def _some(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
