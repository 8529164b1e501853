"""Saved files: exact for neurodyn, standard for everyone else."""

import json
import warnings
from dataclasses import fields, replace

import h5py
import nir
import numpy as np
import pytest

from generated_networks import assert_output_is_right, expected_run, generated_case, simulate
from neurodyn_exporters.errors import ExportError, InputError
from neurodyn_exporters.network import INPUT, Edge, Network, Node
from neurodyn_exporters.nir_read import load
from neurodyn_exporters.nir_write import PortabilityWarning, misread_nodes
from neurodyn_exporters.ops import RESETS, Conv, Dense, Neuron, Pool, Reshape, Scale
from neurodyn_exporters.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::neurodyn_exporters.nir_write.PortabilityWarning")
SEEDS = range(100)
RNG = np.random.default_rng(0)
WEIGHT, RECURRENT = RNG.normal(0.15, 0.3, (3, 4)), RNG.normal(0, 0.3, (3, 3))


def sequence(shape, **ops):
    sources = [INPUT, *ops]
    nodes = (
        Node(name, op, (Edge(source),)) for source, (name, op) in zip(sources, ops.items(), strict=False)
    )
    return Network(shape, tuple(nodes), sources[-1])


def layer(**neuron):
    return sequence((4,), fc=Dense(WEIGHT, 0.1), lif=Neuron(**{"beta": 0.9, "threshold": 1, **neuron}))


def recurrent(steps=1, bias=0, **neuron):
    fc, lif = layer(reset="zero", **neuron).nodes
    back = Node("lif.recurrent", Dense(RECURRENT, bias), (Edge("lif", steps),))
    return Network((4,), (fc, back, replace(lif, inputs=(Edge("fc"), Edge(back.name)))), "lif")


def noise(network):
    return np.random.default_rng(1).random((30, 2, *network.input_shape), np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.nir"


def contents(network):
    def bits(value):
        return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value

    nodes = [
        (node.name, node.inputs, type(node.op), [bits(getattr(node.op, f.name)) for f in fields(node.op)])
        for node in network.nodes
    ]
    return {**vars(network), "nodes": nodes}


def strip_metadata(node, misread):
    name = json.loads(node.metadata.get("neurodyn_node", "{}")).get("name")
    kept = ("neurodyn_reset", "neurodyn_emits") if name in misread else ()
    node.metadata = {key: value for key, value in node.metadata.items() if key in kept}
    for child in getattr(node, "nodes", {}).values():
        strip_metadata(child, misread)


def test_generated_networks_are_a_fair_test():
    ops = [node.op for seed in SEEDS for node in generated_case(seed)[0].nodes]
    assert {type(op) for op in ops} == {Conv, Dense, Neuron, Pool, Reshape, Scale}
    assert {op.reset for op in ops if isinstance(op, Neuron)} == set(RESETS)
    for seed in SEEDS:
        run = expected_run(seed)
        assert run["clear"].mean() >= 0.5
        for node in generated_case(seed)[0].nodes:
            if isinstance(node.op, Neuron) and np.isfinite(node.op.threshold).all():
                assert run[node.name, "spikes"].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_networks_survive_the_file(seed, path):
    network, x = generated_case(seed)
    network.save(path)
    assert contents(load(path)) == contents(network)
    output = Reference(network).run(x).output
    assert_output_is_right(seed, output)
    np.testing.assert_array_equal(Reference(load(path)).run(x).output, output)

    # The standard fields alone compute the same, given only what `misread_nodes` owns up to.
    graph = nir.read(path)
    strip_metadata(graph, misread_nodes(network))
    literal = load(graph, dt=network.dt)
    x = x.reshape(*x.shape[:2], *literal.input_shape)
    assert_output_is_right(seed, simulate(literal, x)[literal.output].reshape(output.shape))


@pytest.mark.parametrize(
    ("shape", "op", "types"),
    [
        ((3,), Neuron(0.9, 1, "zero"), ["LIF"]),
        ((3,), Neuron(0.9, 1, "zero", alpha=0.5), ["CubaLIF"]),
        ((3,), Neuron(1, 1, "zero"), ["IF"]),
        ((3,), Neuron([1, 1e-20, 0.5], 1, "zero"), ["LIF"]),
        ((3,), Neuron(0, 0.5, "zero"), ["Threshold"]),
        ((3,), Neuron(0.9, 1), ["LI", "Threshold"]),
        ((3,), Neuron(1, emits="voltage"), ["I"]),
        ((3,), Neuron(0.9, alpha=0.5, emits="voltage"), ["CubaLI"]),
        ((3,), Scale(2, 0.5), ["Affine"]),
        ((2, 3, 3), Scale(2, [[[1]], [[2]]]), ["Conv2d"]),
        ((2, 3), Scale(2, [1, 2, 3]), ["LI"]),
        ((2, 6), Pool((2,), (2,), ((0, 0),), average=True), ["Conv1d"]),
        ((2, 4, 4), Pool((2, 1), (2, 1), ((0, 0), (0, 0))), ["SumPool2d"]),
        ((1, 4, 5), Conv(np.ones((1, 1, 2, 3)), (1, 1), ((0, 1), (1, 1)), (1, 1)), ["Conv2d"]),
        ((1, 4, 5), Conv(np.ones((1, 1, 2, 3)), (1, 1), ((0, 0), (0, 0)), (1, 1)), ["Conv2d", "Conv2d"]),
        ((2, 3, 4, 5), Reshape((6, 20)), ["Flatten", "Flatten"]),
    ],
)
def test_standard_nodes_are_used_where_exact(shape, op, types, path):
    network = sequence(shape, node=op)
    with warnings.catch_warnings(action="error"):
        network.save(path, portable=True)
    written = [type(node).__name__ for name, node in nir.read(path).nodes.items() if name.startswith("node")]
    assert written == types
    assert contents(load(path)) == contents(network)


def test_snntorch_convention(path):
    layer(reset="zero", beta=0.75, alpha=0.5, threshold=[1, 2, 3]).save(path)
    node = nir.read(path).nodes["lif"]
    written = np.stack([node.tau_mem, node.r, node.tau_syn, node.w_in], axis=1)
    np.testing.assert_allclose(written, [[4e-4, 4, 2e-4, 2]] * 3)
    assert node.v_threshold.tolist() == [1, 2, 3]


@pytest.mark.parametrize("reset", ["zero", "subtract", "subtract-same-step"])
def test_no_leak_survives_the_file(reset, path):
    sequence((1,), node=Neuron(1, 1, reset)).save(path)
    spikes = Reference(load(path)).run(np.full((10, 1, 1), 0.7)).output.sum()
    assert spikes == 5 if reset == "zero" else spikes > 5


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (layer(reset="subtract"), "'lif' .*'subtract' reset"),
        (layer(reset="zero-discard"), "'lif' .*'zero-discard' reset"),
        (layer(reset="zero", emits="voltage"), "'lif' .*voltage"),
        (sequence((6,), view=Reshape((2, 3))), "'view' .*splits"),
        (sequence((2, 4), fc=Dense(WEIGHT)), "'fc' .*flat input"),
        (recurrent(bias=0.1), "'lif.recurrent' .*bias"),
    ],
)
def test_misread_nodes_warn_or_are_refused(network, words, path):
    with pytest.raises(ExportError, match=words):
        network.save(path, portable=True)
    assert not path.exists()
    with pytest.warns(PortabilityWarning, match=words):
        network.save(path)
    assert [words.split()[0]] == list(map(repr, misread_nodes(network)))


def test_saving_is_repeatable_and_overwrites_only_when_asked(path, tmp_path):
    network = generated_case(0)[0]
    network.save(path)
    load(path).save(tmp_path / "again.nir")
    assert (tmp_path / "again.nir").read_bytes() == path.read_bytes()
    with pytest.raises(InputError, match="exists"):
        layer().save(path)
    layer().save(path, overwrite=True)
    assert load(path).output == "lif"


def test_awkward_names_and_a_dead_end(path):
    names = ["a/b", "a%2Fb", ".", "", "output", "metadata", "nul\0", "é {x}", "lif_part1", "lif"]
    network = replace(sequence((2,), **dict.fromkeys(names, Neuron(0.5, 1))), output="output")
    network.save(path)
    assert contents(load(path)) == contents(network)
    assert contents(load(nir.read(path))) == contents(network)


def test_a_one_step_loop_is_written_as_snntorch_writes_it(path):
    recurrent().save(path)
    edges = {("input", "lif"), ("lif", "w_rec"), ("w_rec", "lif"), ("lif", "output")}
    assert set(nir.read(path).nodes["lif"].edges) == edges
    assert contents(load(path)) == contents(recurrent())
    recurrent(steps=2).save(path, overwrite=True)
    np.testing.assert_allclose(nir.read(path).nodes["lif.recurrent_delay0"].delay, 2e-4)


@pytest.mark.parametrize("seed", range(60))
def test_any_tangle_of_loops_reads_back(seed, path):
    rng = np.random.default_rng(seed)
    names = [INPUT, *rng.permutation(["a", "a2", "a.lif", "b", "b.w_rec"]).tolist()]
    ops, nodes = [Neuron(0.5, 1), Neuron(0.5, 1, "zero"), Dense(RECURRENT)], []
    for place, name in enumerate(names[1:], 1):
        sources = [rng.integers(place), *rng.integers(len(names), size=rng.integers(2))]
        edges = tuple(Edge(names[source], int(source >= place)) for source in sources)
        nodes.append(Node(name, ops[rng.integers(3)], edges))
    network = Network((3,), tuple(nodes), names[-1])
    network.save(path)
    assert contents(load(path)) == contents(network)


def edited(path, edit):
    graph = nir.read(path)
    edit(graph)
    nir.write(path, graph)
    return load(path)


def test_edits_by_other_tools_outrank_metadata(path):
    layer(reset="subtract").save(path)
    network = edited(path, lambda graph: graph.nodes["lif"].tau.fill(2e-4))
    assert (network.nodes[1].op.beta.tolist(), network.nodes[1].op.reset) == ([0.5] * 3, "subtract")
    assert "'lif' was edited" in network.assumptions[0]
    assert edited(path, lambda graph: graph.nodes["lif"].v_reset.fill(0.1)).nodes[1].op.reset == "zero"
    assert (edited(path, lambda graph: graph.nodes["fc"].bias.fill(2)).nodes[0].op.bias == 2).all()
    assert (edited(path, lambda graph: graph.nodes["fc"].weight.fill(3)).nodes[0].op.weight == 3).all()


def test_an_edge_added_inside_a_chain_is_honoured(path):
    layer().save(path)
    network = edited(path, lambda graph: graph.edges.append(("fc", "lif_part1")))
    assert network.nodes[-1].inputs == (Edge("lif"), Edge("fc"))


def test_arguments_override_the_file_and_say_so(path):
    layer(reset="subtract").save(path)
    assert load(path, dt=1e-4, reset="subtract").assumptions == ()
    network = load(path, dt=2e-4, reset="zero")
    assert (network.nodes[1].op.reset, network.dt) == ("zero", 2e-4)
    np.testing.assert_allclose(network.nodes[1].op.beta, 0.8, rtol=1e-6)
    assert "instead of 0.0001" in network.assumptions[0]
    assert "instead of the file's 'subtract'" in network.assumptions[1]
    network.save(path, overwrite=True)
    assert load(path).assumptions == network.assumptions


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("metadata/neurodyn_format", 2, "format is 2.*upgrade"),
        ("metadata/dt", -1, "dt must be"),
        ("nodes/lif/metadata/neurodyn_reset", "soft", "node 'lif'.*reset"),
    ],
)
def test_bad_metadata_is_refused(path, key, value, words):
    layer(reset="zero").save(path)
    with h5py.File(path, "r+") as file:
        del file["node"][key]
        file["node"][key] = value
    with pytest.raises(InputError, match=words):
        load(path)


CONVOLUTIONAL = sequence(
    (2, 8, 9),
    conv=Conv(RNG.normal(0.1, 0.2, (4, 1, 2, 3)), (1, 1), ((0, 1), (0, 0)), (1, 1), groups=2),
    norm=Scale(RNG.uniform(0.5, 1, (4, 1, 1)), 0.1),
    first=Neuron(0.8, 1, "zero"),
    pool=Pool((2, 2), (2, 2), ((0, 0), (0, 0)), average=True),
    flat=Reshape((48,)),
    fc=Dense(RNG.normal(0.04, 0.1, (5, 48))),
    second=Neuron([0.5, 0.6, 0.7, 0.8, 0.9], 1, "zero-next-step"),
)


@pytest.mark.parametrize(
    "network",
    [layer(reset="zero"), layer(reset="zero", alpha=0.5), recurrent(), recurrent(alpha=0.3), CONVOLUTIONAL],
    ids=["dense", "current-based", "recurrent", "recurrent current-based", "convolutional"],
)
def test_a_portable_file_runs_the_same_in_snntorch(network, path):
    import torch
    from snntorch.import_nir import import_from_nir

    network.save(path, portable=True)
    x, model = noise(network)[:, :1], import_from_nir(nir.read(path))
    expected = Reference(network).run(x).output[:, 0]
    spikes, state = [], None
    for frame in torch.from_numpy(x):
        output, state = model(frame[0], state)
        spikes.append(output.detach().numpy())
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(spikes, expected)


@pytest.mark.filterwarnings("ignore:nirtorch.extract_nir_graph")
@pytest.mark.parametrize("writer", ["neurodyn", "snntorch"])
def test_a_file_of_a_snntorch_model_gives_its_spikes(writer, path):
    import snntorch
    import torch
    from snntorch.export_nir import export_to_nir

    from neurodyn_exporters.capture import export

    torch.manual_seed(0)
    # snnTorch's own exporter needs parameters per neuron, and loses a subtractive reset.
    leaky = snntorch.Leaky(torch.full((3,), 0.9), torch.tensor([1.0, 2, 3]), init_hidden=True)
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 3), leaky), torch.rand(40, 2, 4)
    model[0].weight.data.uniform_(0.2, 0.6)
    with torch.no_grad():
        expected = torch.stack([model(frame) for frame in x])
    leaky.reset_mem()
    if writer == "neurodyn":
        export(model, x[0]).save(path)
    else:
        nir.write(path, export_to_nir(model, x[0, :1], ignore_dims=[0]))
    network = load(path, reset="subtract" if writer == "snntorch" else None)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(Reference(network).run(x).output, expected)
