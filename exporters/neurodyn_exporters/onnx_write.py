"""A network as two ONNX models: one for a whole sequence, and one for a single step with explicit state."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import networkx as nx
import onnx
from onnx import helper

from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.files import PathLike, atomic_write, require_free
from neurodyn_exporters.network import INPUT, Edge, Network, Node, require_network
from neurodyn_exporters.nir_graph import digraph
from neurodyn_exporters.onnx_graph import Builder, Dims, Signal, add_linear, add_step, state_shapes
from neurodyn_exporters.ops import Neuron, Shape

OUTPUT = "output"
OPSET = 17
# Protocol buffers end at 2 GiB; the rest is room for the operators.
MAX_PARAMETER_BYTES = (1 << 31) - (1 << 26)


def save_onnx(network: Network, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the whole-sequence model at `path`, and the single-step one beside it as `<stem>.step.onnx`.

    A path with no suffix is a folder, in which they are `model.onnx` and `model.step.onnx`.
    """
    require_network(network, "save_onnx")
    path = Path(path) if Path(path).suffix else Path(path, "model.onnx")
    if path.suffix != ".onnx":
        raise InputError(f"{path}: the name of an ONNX file must end in .onnx")
    models = {path: sequence_model(network), path.with_suffix(".step.onnx"): step_model(network)}
    contents = {target: model.SerializeToString() for target, model in models.items()}
    for target, content in contents.items():
        if target.is_dir():
            raise InputError(f"{target} is a folder; choose another path")
        if not overwrite and not _holds(target, content):
            require_free(target)
    (first, sequence), (second, step) = contents.items()
    with atomic_write(first, overwrite=overwrite) as one, atomic_write(second, overwrite=overwrite) as other:
        one.write_bytes(sequence)
        other.write_bytes(step)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False


def step_model(network: Network) -> onnx.ModelProto:
    """(input, *states) -> (output, *next states), all with the batch first. States start at zero."""
    b, shapes = Builder(), state_shapes(network, network.nodes, network.shapes)
    signals = add_step(b, network, network.nodes, {Edge(INPUT): INPUT}, {s: str(s) for s in shapes})
    inputs: dict[str, Dims] = {INPUT: ("batch", *network.input_shape)}
    outputs: list[tuple[str, str, Dims]] = [
        (OUTPUT, signals[Signal(network.output)], ("batch", *network.output_shape))
    ]
    for signal, shape in shapes.items():
        inputs[str(signal)] = ("batch", *shape)
        outputs.append((f"{signal}.next", signals[signal], ("batch", *shape)))
    return _model(network, b, b.graph("step", inputs, outputs))


def sequence_model(network: Network, probes: Sequence[Signal] = ()) -> onnx.ModelProto:
    """input -> (output, *probes), all (time, batch, ...), starting from rest.

    Only neurons and loops go step by step. Every other node takes all steps at once.
    """
    run = _Sequences(network, probes)
    for group in _groups(network):
        run.add(group)
    named = {OUTPUT: Signal(network.output), **{str(probe): probe for probe in probes}}
    outputs: list[tuple[str, str, Dims]] = [
        (name, run.signals[s], ("time", "batch", *network.shapes[s.node])) for name, s in named.items()
    ]
    graph = run.b.graph("sequence", {INPUT: ("time", "batch", *network.input_shape)}, outputs)
    return _model(network, run.b, graph)


def _groups(network: Network) -> Iterator[list[Node]]:
    """Single nodes, and the nodes of each loop together, each after all that it reads."""
    position = {node.name: index for index, node in enumerate(network.nodes)}
    groups = nx.condensation(digraph({node.name: node.inputs for node in network.nodes}, delayed=True))
    members = {
        n: sorted(position.get(name, -1) for name in names) for n, names in groups.nodes(data="members")
    }
    for group in nx.lexicographical_topological_sort(groups, members.get):
        if members[group] != [-1]:
            yield [network.nodes[index] for index in members[group]]


class _Sequences:
    """Builds each signal as a (time, batch, ...) tensor."""

    def __init__(self, network: Network, probes: Sequence[Signal]) -> None:
        self.network, self.probes, self.b = network, probes, Builder()
        self.signals = {Signal(INPUT): INPUT}
        self._readers = digraph({node.name: node.inputs for node in network.nodes}, delayed=True)

    def add(self, nodes: list[Node]) -> None:
        node = nodes[0]
        if len(nodes) > 1 or isinstance(node.op, Neuron) or self._readers.has_edge(node.name, node.name):
            return self._add_scan(nodes)
        b, shapes = self.b, self.network.shapes
        x = b.total([self._read(edge) for edge in node.inputs])
        frames = b("Reshape", x, b.indices(-1, *shapes[node.inputs[0].source]))
        y = add_linear(b, node.op, frames, shapes[node.name])
        self.signals[Signal(node.name)] = b("Reshape", y, self._sized(0, shapes[node.name]))

    def _sized(self, first_axis: int, shape: Shape) -> str:
        """The input's time (axis 0) and batch (axis 1) from `first_axis` on, and then `shape`."""
        b = self.b
        return b("Concat", b("Shape", INPUT, start=first_axis, end=2), b.indices(*shape), axis=0)

    def _read(self, edge: Edge) -> str:
        b, x = self.b, self.signals[Signal(edge.source)]
        if not edge.delay_steps:
            return x
        pads = [edge.delay_steps] + [0] * (2 * len(self.network.shapes[edge.source]) + 3)
        return b.slice(b("Pad", x, b.indices(*pads)), 0, 0, -edge.delay_steps)

    def _add_scan(self, nodes: list[Node]) -> None:
        b, body, shapes = self.b, Builder(self.b), self.network.shapes
        inside = {node.name for node in nodes}
        remembered = state_shapes(self.network, nodes, inside)
        state = {signal: b.name() for signal in remembered}
        given = {edge: b.name() for node in nodes for edge in node.inputs if edge.source not in inside}
        signals = add_step(body, self.network, nodes, given, state)
        shown = [Signal(node.name) for node in nodes if self._is_read_outside(node.name, inside)]
        shown += [probe for probe in self.probes if probe.node in inside]
        inputs: dict[str, Dims] = {state[s]: ("batch", *shape) for s, shape in remembered.items()}
        inputs |= {name: ("batch", *shapes[edge.source]) for edge, name in given.items()}
        results = [*remembered.items(), *((signal, shapes[signal.node]) for signal in shown)]
        graph = body.graph(
            "step", inputs, [(b.name(), signals[s], ("batch", *shape)) for s, shape in results]
        )
        rest = [b("ConstantOfShape", self._sized(1, shape)) for shape in remembered.values()]
        arguments, names = [*rest, *map(self._read, given)], [b.name() for _ in results]
        b.emit("Scan", arguments, names, body=graph, num_scan_inputs=len(given))
        self.signals.update(zip(shown, names[len(state) :], strict=True))

    def _is_read_outside(self, name: str, inside: set[str]) -> bool:
        return name == self.network.output or not inside.issuperset(self._readers[name])


def _model(network: Network, b: Builder, graph: onnx.GraphProto) -> onnx.ModelProto:
    size = sum(len(constant.raw_data) for constant in b.constants)
    if size > MAX_PARAMETER_BYTES:
        raise ExportError(
            f"the parameters take {size:,} bytes, but an ONNX file holds {MAX_PARAMETER_BYTES:,}"
        )
    graph.initializer.extend(b.constants)
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="neurodyn"
    )
    facts: dict[str, object] = {"dt": network.dt, "steps": network.steps, "readout": network.readout}
    facts |= {"assumptions": json.dumps(network.assumptions)}
    helper.set_model_props(model, {key: str(value) for key, value in facts.items() if value is not None})
    return model
