"""Graphs from other tools, against hand-written Euler loops and recorded traces."""

import subprocess
import sys

import h5py
import nir
import numpy as np
import pytest
from scipy import signal

from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import Edge
from neurodyn_exporters.nir_read import load
from neurodyn_exporters.reference import Reference

DT = 1e-4


def graph(nodes, edges, **metadata):
    return nir.NIRGraph(nodes, edges, metadata=metadata, type_check=False)


def chain(shape, *layers, **metadata):
    nodes = {"input": nir.Input(np.array(shape)), **{f"n{k}": layer for k, layer in enumerate(layers)}}
    return graph(nodes, list(zip(nodes, list(nodes)[1:], strict=False)), **metadata)


def lif(shape=3, tau=5 * DT, r=5.0, threshold=1.0):
    return nir.LIF(*(np.full(shape, value) for value in (tau, r, 0.0, threshold)))


def noise(*shape, steps=40):
    return np.random.default_rng(0).uniform(-0.2, 1, (steps, 2, *shape)).astype(np.float32)


def run(source, x, **options):
    return Reference(load(source, **options)).run(x).output


def euler(node, x, dt, reset="zero", feedback=lambda spikes: 0):
    """NIR's equations, term by term."""
    p, outputs = vars(node), []
    i = v = spikes = np.zeros(x.shape[1:])
    for frame in x:
        drive = frame + feedback(spikes)
        i = i + dt * (p["w_in"] * drive - i) / p["tau_syn"] if "tau_syn" in p else drive
        tau = p.get("tau", p.get("tau_mem"))
        v = v + dt * (p["r"] * i if tau is None else (p["v_leak"] - v + p["r"] * i) / tau)
        if "v_threshold" in p:
            v = v - spikes * p["v_threshold"] * (reset == "subtract")
            spikes = 1.0 * (v > p["v_threshold"])
            v = np.where(spikes * (reset == "zero"), p["v_reset"], v)
            v = v - spikes * p["v_threshold"] * (reset == "subtract-same-step")
        outputs.append(spikes if "v_threshold" in p else v)
    return np.stack(outputs)


def assert_same_spikes(actual, expected):
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(actual, expected)


TAU, R, LEAK = np.array([4e-4, 9e-4, 2e-3]), np.array([3.0, 5.0, 7.0]), np.array([0.2, -0.1, 0.6])
FIRING = {"v_threshold": np.array([0.5, 0.7, 1.1]), "v_reset": np.array([-0.3, 0.1, 0.0])}
NEURONS = [
    nir.I(R * 500),
    nir.IF(R * 500, **FIRING),
    nir.LI(TAU, R, LEAK),
    nir.LIF(TAU, R, LEAK, **FIRING),
    nir.CubaLI(TAU[::-1], TAU, R, LEAK, w_in=R / 2),
    nir.CubaLIF(TAU[::-1], TAU, R, LEAK, w_in=R / 2, **FIRING),
]


@pytest.mark.parametrize("dt", [1e-4, 2.5e-4])
@pytest.mark.parametrize("node", NEURONS, ids=lambda node: type(node).__name__)
def test_neurons_follow_the_equations(node, dt, tmp_path):
    nir.write(tmp_path / "net.nir", chain([3], node))
    expected = euler(node, noise(3), dt)
    assert expected.any(axis=(0, 1)).all()
    np.testing.assert_allclose(run(tmp_path / "net.nir", noise(3), dt=dt), expected, atol=1e-5)


@pytest.mark.parametrize("dt", [1e-4, 2e-4])
def test_w_in_twice_the_convention(dt):
    node = nir.CubaLIF(TAU, TAU, TAU / dt, 0 * TAU, np.full(3, 4.0), w_in=2 * TAU / dt)
    np.testing.assert_allclose(load(chain([3], node), dt=dt).nodes[0].op.gain, 2)
    assert_same_spikes(run(chain([3], node), noise(3) / 2, dt=dt), euler(node, noise(3) / 2, dt))


@pytest.mark.parametrize("reset", [None, "zero", "subtract", "subtract-same-step"])
def test_the_reset_rule_is_applied_and_shown(reset):
    network = load(chain([3], lif()), reset=reset)
    assert_same_spikes(Reference(network).run(noise(3)).output, euler(lif(), noise(3), DT, reset or "zero"))
    assert any(note.startswith(f"reset {reset or 'zero'!r} for 'n0'") for note in network.assumptions)


def test_subtraction_cannot_honour_v_reset():
    with pytest.raises(InputError, match="node 'n0': v_reset"):
        load(chain([3], NEURONS[3]), dt=DT, reset="subtract")


def test_threshold_has_no_memory_and_needs_no_dt():
    source = chain([3], nir.Scale(R), nir.Threshold(np.array([1.0, 2, 3])))
    assert_same_spikes(run(source, noise(3), reset="subtract"), noise(3) * R > [1, 2, 3])
    assert load(source).assumptions == ()


@pytest.mark.parametrize(
    ("source", "dt"),
    [
        (chain([3], lif(tau=TAU.astype("f4"), r=(TAU / DT).astype("f4"))), DT),
        (chain([3], nir.IF(np.ones(3), np.ones(3))), 1),
        (chain([3], lif(r=1), dt=2e-4), 2e-4),
        (chain([3], lif(r=1), dt="fast"), None),
        (chain([3], lif(r=1)), None),
        (chain([3], lif(r=5 * np.exp(-1 / 5))), None),
        (chain([3], lif(), lif(r=1)), None),
        (chain([3], lif(), nir.IF(np.ones(3), np.ones(3))), None),
        (chain([3], nir.IF(R, R)), None),
        (chain([3], nir.Delay(TAU)), None),
    ],
    ids=["snntorch", "sinabs", "metadata", "odd", "norse", "rockpool", "mixed", "leaky-if", "if", "delay"],
)
def test_dt_is_found_or_asked_for(source, dt):
    if dt is None:
        with pytest.raises(InputError, match=r"node 'n0'.*--dt"):
            load(source)
    else:
        assert load(source).dt == dt
        assert load(source).assumptions[0].startswith(f"dt = {dt:g}")


def test_a_dt_against_the_files_convention_is_noted():
    assert "instead of 1 " in load(chain([3], nir.IF(np.ones(3), np.ones(3))), dt=1e-3).assumptions[0]


def test_tau_below_dt_is_refused_but_rounding_is_not():
    with pytest.raises(InputError, match=r"node 'n0': tau = 0.0005 is below dt = 0.001"):
        load(chain([3], lif()), dt=1e-3)
    for dt in (1e-4, 1e-3):  # float32 rounds the first down and the second up
        assert not load(chain([3], lif(tau=np.float32(dt))), dt=dt).nodes[0].op.beta.any()


@pytest.mark.parametrize("options", [{"dt": 0}, {"dt": np.nan}, {"dt": "1"}, {"reset": "soft"}])
def test_bad_options(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        load(chain([3], lif()), **options)


@pytest.mark.parametrize("steps", [[2, 2, 2], [0, 3, 1], [0, 0, 0]])
def test_delays_shift_each_channel(steps):
    x, source = noise(3), chain([3], nir.Affine(np.eye(3), R), nir.Delay((np.array(steps) * DT).astype("f4")))
    expected = np.zeros_like(x)
    for channel, late in enumerate(steps):
        expected[late:, :, channel] = x[: len(x) - late, :, channel] + R[channel]
    np.testing.assert_allclose(run(source, x, dt=DT), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("stride", "padding", "pads"),
    [
        (1, 0, [(0, 0)] * 2),
        (2, "valid", [(0, 0)] * 2),
        ((1, 2), (1, 0), [(1, 1), (0, 0)]),
        (1, "same", [(0, 1), (1, 1)]),
    ],
)
def test_a_lit_pixel_shows_the_kernel_unflipped(stride, padding, pads, tmp_path):
    kernel, image = np.arange(1.0, 7).reshape(2, 3), np.zeros((4, 5))
    image[1, 2] = 1
    conv = nir.Conv2d((4, 5), kernel[None, None], stride, padding, 1, 1, np.zeros(1))
    nir.write(tmp_path / "net.nir", nir.NIRGraph.from_list(conv))
    down, across = np.broadcast_to(stride, 2)
    expected = signal.correlate2d(np.pad(image, pads), kernel, "valid")[::down, ::across]
    np.testing.assert_array_equal(run(tmp_path / "net.nir", image[None, None, None])[0, 0, 0], expected)


def test_grouped_dilated_conv1d():
    x, weight = noise(2, 7), np.array([[[1.0, 2]], [[3, -1]]])
    expected = weight[:, :, 0] * x[..., :-2] + weight[:, :, 1] * x[..., 2:] + [[0.5], [1]]
    source = chain([2, 7], nir.Conv1d(7, weight, 1, 0, 2, 2, np.array([0.5, 1])))
    np.testing.assert_allclose(run(source, x), expected, atol=1e-5)


@pytest.mark.parametrize(("pool", "divisor"), [(nir.SumPool2d, 1), (nir.AvgPool2d, 4)])
@pytest.mark.parametrize("batch", [(), (1,)])
@pytest.mark.parametrize("declared", [True, False])
def test_pool_and_flatten(pool, divisor, batch, declared):
    x, flatten = noise(2, 4, 6), nir.Flatten((*batch, 2, 2, 3) if declared else None, start_dim=len(batch))
    expected = x.reshape(40, 2, 2, 2, 2, 3, 2).sum(axis=(4, 6)).reshape(40, 2, 12) / divisor
    np.testing.assert_allclose(run(chain([*batch, 2, 4, 6], pool(2, 2, 0), flatten), x), expected, atol=1e-5)


def test_axes_of_one():
    x, weight = noise(4), np.arange(12.0).reshape(3, 4) / 30
    layers = nir.Linear(weight), lif((1, 3)), nir.Linear(np.eye(3)[None]), nir.Output(np.array([1, 1, 3]))
    assert_same_spikes(run(chain([1, 4], *layers), x)[:, :, 0], euler(lif(), x @ weight.T, DT))
    conv = nir.Conv2d(None, np.ones((3, 1, 4, 4)), 1, 0, 1, 1, np.zeros(3))
    for shape in ([1, 4, 4], [1, 1, 4, 4]):
        network = load(chain(shape, conv, nir.Linear(np.ones((2, 3)))))
        assert (network.input_shape, network.output_shape) == ((1, 4, 4), (2,))


def test_old_files_lack_v_reset_and_w_in(tmp_path):
    node = nir.CubaLIF(TAU, TAU, R, LEAK, np.ones(3))
    nir.write(tmp_path / "old.nir", chain([3], node))
    with h5py.File(tmp_path / "old.nir", "r+") as file:
        del file["node/nodes/n0/v_reset"], file["node/nodes/n0/w_in"], file["version"]
    assert_same_spikes(run(tmp_path / "old.nir", noise(3), dt=DT), euler(node, noise(3), DT))


def recurrent(weights, edges_order=slice(None)):
    nodes = {"in": nir.Input([3]), "lif": lif(), "back": weights, "out": nir.Output([3])}
    return graph(nodes, [("in", "lif"), ("lif", "back"), ("back", "lif"), ("lif", "out")][edges_order])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_ring_passes_one_kick_round(nested, order):
    ring, kick = recurrent(nir.Linear(1.5 * np.roll(np.eye(3), 1, axis=0)), order), np.zeros((9, 1, 3))
    kick[0, 0, 0] = 1.5
    network, prefix = load(chain([3], ring) if nested else ring), "n0." * nested
    assert_same_spikes(Reference(network).run(kick).output[:, 0], np.tile(np.eye(3), (3, 1)))
    assert any(f"delay from '{prefix}lif' to '{prefix}back'" in note for note in network.assumptions)


def test_a_recurrent_bias_acts_from_the_first_step():
    weight, bias = np.random.default_rng(1).normal(0, 0.4, (3, 3)), np.array([1.1, 0.1, -0.1])
    expected = euler(lif(), noise(3), DT, feedback=lambda spikes: spikes @ weight.T + bias)
    assert_same_spikes(run(recurrent(nir.Affine(weight, bias)), noise(3)), expected)


@pytest.mark.parametrize(
    ("edges", "delayed"),
    [
        ("in-a a-w w-b b-v v-a b-out", {("b", "v")}),
        ("in-a a-w w-v v-a w-b b-out", {("w", "v")}),
        ("in-w w-a a-w a-v v-b b-b b-out", {("a", "w"), ("b", "b")}),
        ("in-a in-w a-w w-a a-v v-b b-out", {("a", "w")}),
    ],
    ids=["two-layer loop", "shared with the forward path", "entered at the weights", "two entries"],
)
def test_loop_delays_do_not_depend_on_the_order_in_the_file(edges, delayed):
    rng, links = np.random.default_rng(0), [tuple(edge.split("-")) for edge in edges.split()]
    nodes = {"in": nir.Input([3]), "a": lif(), "b": lif(), "w": nir.Scale(R), "v": nir.Scale(R)}
    items, found = [*nodes.items(), ("out", nir.Output([3]))], set()
    for _ in range(8):
        rng.shuffle(links)
        rng.shuffle(items)
        network = load(graph(dict(items), links))
        assert {(e.source, n.name) for n in network.nodes for e in n.inputs if e.delay_steps} == delayed
        found.add(tuple((node.name, node.inputs) for node in network.nodes))
    assert len(found) == 1


def test_a_loop_with_a_delay_gets_no_other():
    network = load(recurrent(chain([3], nir.Scale(R), nir.Delay(np.full(3, 2 * DT)), nir.Output([3]))))
    edges = {node.name: node.inputs for node in network.nodes}
    assert edges == {"lif": (Edge("input"), Edge("back.n0", 2)), "back.n0": (Edge("lif"),)}


def test_several_ports_are_refused_by_name():
    source = recurrent(nir.Scale(R))
    source.nodes["probe"] = nir.Output([3])
    source.edges.append(("back", "probe"))
    with pytest.raises(InputError, match=r"2 outputs \('out', 'probe'\)"):
        load(source)
    with pytest.raises(InputError, match="the graph 'n0' has 2 Output nodes"):
        load(chain([3], source, lif()))
    outer = chain([3], source, lif(), nir.Output([3]))
    outer.edges[1] = ("n0.out", "n1")
    assert load(outer).output == "n1"


def test_files_and_onnx_need_no_torch(tmp_path):
    nir.write(tmp_path / "a.nir", chain([3], lif()))
    script = """if True:
        import sys
        from neurodyn_exporters.nir_read import load
        from neurodyn_exporters.onnx_simulator import Onnx
        load("a.nir").save("b.nir")
        Onnx(load("b.nir")).run([[[1, 2, 3]]])
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_norse_graph_gives_its_recorded_trace(reference_data):
    x, voltage, spikes = np.loadtxt(reference_data / "traces/lif_norse.csv", delimiter=",").T
    result = Reference(load(reference_data / "nir/lif_norse.nir", dt=DT)).run(x[:, None, None], record=True)
    assert_same_spikes(result.output.ravel(), spikes)
    np.testing.assert_allclose(result.traces["1"].voltage.ravel(), voltage, atol=1e-6)


@pytest.mark.parametrize("name", ["lif_norse", "lif_rockpool", "two_lif_neurons"])
def test_single_neuron_graphs_need_dt_and_follow_the_equations(reference_data, name):
    path, x = reference_data / f"nir/{name}.nir", noise(1, steps=1000)
    with pytest.raises(InputError, match="--dt"):
        load(path)
    nodes, network = nir.read(path, type_check=False).nodes, load(path, dt=DT)
    traces = Reference(network).run(x, record=True).traces
    for node in (nodes[node.name] for node in network.nodes):
        x = x @ node.weight.T if hasattr(node, "weight") else euler(node, x, DT)
        if isinstance(node, nir.LIF):
            np.testing.assert_array_equal(traces[next(k for k in nodes if nodes[k] is node)].spikes, x)
    assert next(iter(traces.values())).spikes.any()


def test_sinabs_cnn_classifies_every_recording(reference_data):
    data = np.load(reference_data / "nmnist_test100.npz")
    x, simulator = data["x"].swapaxes(0, 1), Reference(load(reference_data / "nir/cnn_sinabs.nir"))
    counts = [simulator.run(part).output.sum(axis=0) for part in np.split(x, 10, axis=1)]
    np.testing.assert_array_equal(np.concatenate(counts).argmax(axis=1), data["y"])


BRAILLE_INPUT = 1.0 * (np.random.default_rng(0).random((256, 4, 12)) < 0.06)


@pytest.mark.parametrize(
    ("name", "reset"), [("bias_zero", "zero"), ("noBias_subtract", "subtract-same-step")]
)
def test_braille_graphs_follow_the_equations(reference_data, name, reset):
    path = reference_data / f"nir/braille_noDelay_{name}.nir"
    nodes = nir.read(path).nodes

    def affine(name):
        return lambda x: x @ nodes[name].weight.T + getattr(nodes[name], "bias", 0)

    hidden = euler(nodes["lif1.lif"], affine("fc1")(BRAILLE_INPUT), DT, reset, affine("lif1.w_rec"))
    expected = euler(nodes["lif2"], affine("fc2")(hidden), DT, reset)
    assert_same_spikes(run(path, BRAILLE_INPUT, reset=reset), expected)


def test_nested_braille_graph_equals_the_flat_one(reference_data):
    nested = run(reference_data / "nir/spyx_braille_noDelay_bias_zero_subgraph.nir", BRAILLE_INPUT)
    assert_same_spikes(nested, run(reference_data / "nir/braille_noDelay_bias_zero.nir", BRAILLE_INPUT))


def test_dangling_edge_is_named(reference_data):
    with pytest.raises(InputError, match="edge 'input' -> 'lif' of 'lif1'"):
        load(reference_data / "nir/dangling_edge.nir")
