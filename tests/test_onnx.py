import numpy as np
import onnx
import onnxruntime
import pytest

from generated_networks import assert_output_is_right, expected_run, generated_case
from neurodyn_exporters import onnx_simulator
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import INPUT, Edge, Network, Node
from neurodyn_exporters.onnx_simulator import Onnx
from neurodyn_exporters.onnx_write import save_onnx
from neurodyn_exporters.ops import Dense, Neuron, Scale
from neurodyn_exporters.reference import Reference

NETWORK = Network(
    (2,),
    (
        Node("fc", Dense([[0.5, 0], [0.125, 0.25]]), (Edge(INPUT),)),
        Node("lif", Neuron(0.5, 1, "subtract", alpha=0.5), (Edge("fc", 2),)),
    ),
    "lif",
)


@pytest.mark.parametrize("seed", range(100))
def test_generated_networks(seed, tmp_path):
    (network, x), expected = generated_case(seed), expected_run(seed)
    save_onnx(network, tmp_path / "net.onnx")
    for name in ("net.onnx", "net.step.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
    (output,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": x})
    assert_output_is_right(seed, output)

    simulator, clear = Onnx(network), expected["clear"]
    assert_output_is_right(seed, np.stack([simulator.step(frame) for frame in x]))
    result, reference = (s.run(x[:, clear], record=True) for s in (simulator, Reference(network)))
    assert set(result.traces) == {node.name for node in network.nodes if isinstance(node.op, Neuron)}
    for name, trace in result.traces.items():
        np.testing.assert_array_equal(trace.spikes, reference.traces[name].spikes)
        np.testing.assert_array_equal(result.spike_counts[name], reference.spike_counts[name])
        voltage = expected[name, "voltage"][:, clear].reshape(trace.voltage.shape)
        np.testing.assert_allclose(trace.voltage, voltage, atol=1e-5 * (1 + np.abs(voltage).max()))


def test_the_step_file_has_named_state(tmp_path):
    save_onnx(NETWORK, tmp_path / "a.b.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.b.step.onnx")
    states = {"lif.current": [2], "lif.voltage": [2], "fc.history": [2, 2]}
    assert {i.name: i.shape[1:] for i in session.get_inputs()} == {"input": [2], **states}
    assert [o.name for o in session.get_outputs()] == ["output", *(f"{name}.next" for name in states)]
    state = {name: np.zeros((1, *shape), np.float32) for name, shape in states.items()}
    voltages = []
    for _ in range(5):
        _, *values = session.run(None, {"input": np.ones((1, 2), np.float32), **state})
        state = dict(zip(state, values, strict=True))
        voltages.append(state["lif.voltage"][0, 0])
    assert voltages == [0, 0, 0.5, 1, 1.375]


@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (2, 5), (50, 3)])
def test_time_and_batch_are_free(steps, batch, monkeypatch):
    monkeypatch.setattr(onnx_simulator, "_VALUES_PER_PART", 24)
    x = np.random.default_rng(0).integers(0, 3, (steps, batch, 2))
    result, expected = Onnx(NETWORK).run(x, record=True), Reference(NETWORK).run(x, record=True)
    np.testing.assert_array_equal(result.output, expected.output)
    np.testing.assert_allclose(result.traces["lif"].current, expected.traces["lif"].current, atol=1e-6)
    np.testing.assert_array_equal(result.spike_counts["lif"], expected.spike_counts["lif"])


def test_a_loop_with_no_neuron():
    total = Network((1,), (Node("sum", Scale(), (Edge(INPUT), Edge("sum", 1))),), "sum")
    assert Onnx(total).run(np.ones((4, 1, 1))).output.ravel().tolist() == [1, 2, 3, 4]


def test_reset_and_run_return_to_rest():
    simulator, x = Onnx(NETWORK), np.ones((8, 1, 2))
    first = [simulator.step(frame) for frame in x]
    assert np.any(first)
    with pytest.raises(InputError, match="batch size changed"):
        simulator.step(np.ones((2, 2)))
    simulator.reset()
    np.testing.assert_array_equal([simulator.step(frame) for frame in x], first)
    np.testing.assert_array_equal(simulator.run(x).output, first)
    np.testing.assert_array_equal([simulator.step(frame) for frame in x], first)


def test_bad_input():
    with pytest.raises(InputError, match="shape"):
        Onnx(NETWORK).run(np.ones((3, 2)))
    with pytest.raises(InputError, match="NaN"):
        Onnx(NETWORK).step([[1, np.nan]])
    with pytest.raises(InputError, match="takes a Network"):
        Onnx("net.onnx")


@pytest.mark.parametrize("taken", ["net.onnx", "net.step.onnx"])
def test_neither_file_is_written_if_one_is_taken(taken, tmp_path):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(InputError, match=f"{taken} exists"):
        save_onnx(NETWORK, tmp_path / "net.onnx")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {taken: "mine"}
    save_onnx(NETWORK, tmp_path / "net.onnx", overwrite=True)
    save_onnx(NETWORK, tmp_path / "net.onnx")
    assert len(list(tmp_path.iterdir())) == 2


def test_the_path_is_a_folder_or_ends_in_onnx(tmp_path):
    save_onnx(NETWORK, tmp_path / "both")
    assert {path.name for path in (tmp_path / "both").iterdir()} == {"model.onnx", "model.step.onnx"}
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        save_onnx(NETWORK, tmp_path / "net.nir")
