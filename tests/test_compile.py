from dataclasses import replace

import numpy as np
import pytest

import neurodyn as nd
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import RESETS, Dense, Neuron, Scale
from small_networks import chain, count_error, leaky, mlp, spikes


@pytest.fixture(scope="module")
def on_lava():
    """Runs a program on one shared Lava worker, and requires the emulator's bits."""
    with nd.Lava(nd.compile(mlp(2, 2))) as lava:

        def run(program, x):
            lava.load(program)
            output = lava.run(x).output
            np.testing.assert_array_equal(output, nd.Emulator(program).run(x).output)
            return output

        yield run


def both(network, x, target="loihi2"):
    program = nd.compile(network, target, x)
    result = nd.Emulator(program).run(x)
    assert not result.overflows
    return nd.Reference(network).run(x).output, result.output, program


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("reset", RESETS)
def test_every_rule_keeps_its_spikes_and_is_stock_where_it_can_be(reset, alpha):
    network, x = mlp(16, 24, reset=reset, alpha=alpha, beta=0.75), spikes((60, 16, 16))
    expected, found, program = both(network, x)
    assert (expected != found).mean() < 0.05 * expected.mean()
    stock = ("zero", "zero-next-step", *(() if alpha else ("none", "subtract", "subtract-same-step")))
    assert program.stock_only == (reset in stock)
    if not program.stock_only:
        with pytest.raises(nd.CompileError, match=r"'lif0'.*programmable neurons.*loihi1"):
            nd.compile(network, "loihi1", x)


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_drift_and_a_reset_voltage_stay_stock(alpha):
    network = mlp(8, 12, 12, reset="zero", alpha=alpha, beta=0.8, drift=0.05, v_reset=-0.4)
    expected, found, program = both(network, spikes((80, 8, 8)))
    assert program.stock_only
    assert count_error(expected, found) < 0.03


def test_each_neuron_keeps_its_threshold_in_lava(on_lava):
    network, x = chain((np.eye(4), leaky(threshold=[1, 2, 3, 4]))), np.full((30, 1, 4), 0.57)
    expected, _, program = both(network, x)
    assert len(set(expected.sum(axis=0).ravel())) == 4
    np.testing.assert_array_equal(on_lava(program, x).sum(axis=0), expected.sum(axis=0))


def test_a_scalar_beta_with_128_thresholds_in_lava(on_lava):
    network, x = mlp(16, 128, threshold=np.linspace(0.5, 2, 128)), spikes((30, 4, 16))
    expected, _, program = both(network, x)
    assert count_error(expected, on_lava(program, x)) < 0.02


def test_skips_and_biases_are_delayed_to_match(on_lava):
    """Every weight is exact in 8 bits, so any misalignment would show."""
    rng = np.random.default_rng(0)

    def dense():
        return Dense(rng.integers(-8, 12, (6, 6)) / 16, rng.integers(0, 6, 6) / 16)

    neuron = leaky(0.5, "zero", threshold=33 / 32 + 1 / 128)
    nodes = (
        Node("fc0", dense(), (Edge(INPUT),)),
        Node("a", neuron, (Edge("fc0"),)),
        Node("fc1", dense(), (Edge("a"),)),
        Node("b", neuron, (Edge("fc1"),)),
        Node("fc2", dense(), (Edge("b"),)),
        Node("c", neuron, (Edge("fc2"), Edge(INPUT), Edge("a", 2))),
    )
    network, x = nd.Network((6,), nodes, "c"), spikes((12, 8, 6))
    expected, _, program = both(network, x)
    assert program.latency_steps == 3
    assert 0.1 < expected.mean() < 0.9
    assert (on_lava(program, x) != expected).mean() < 0.005


def test_rounding_is_reported():
    network = chain(([[0.001, 0.6, 3.0]], leaky()))
    program = nd.compile(network, calibration=spikes((30, 8, 3)))
    (loss,) = (loss for loss in program.losses if loss.kind == "weights")
    assert loss.zeroed == 1
    assert 0.001 <= loss.error < 3 / 255
    text = repr(nd.inspect(network, program))
    assert "zeroed" in text
    assert f"{program.population('lif0').scale[0]:.0f}" in text


@pytest.mark.parametrize(
    "weights", [np.zeros((2, 2)), [[1, -1], [-1, 1]], np.full((2, 2), 64), [[3, -5], [7, 1]]], ids=str
)
def test_awkward_weights_compile_and_equal_lava(weights, on_lava):
    x = spikes((20, 4, 2), 0.4)
    expected, _, program = both(chain((weights, leaky(0.5, "zero", threshold=0.9))), x)
    np.testing.assert_array_equal(on_lava(program, x), expected)


def test_graded_values_pass_through_identity_weights(on_lava):
    x = np.array([5.0, 100, 0, 20, -7]).reshape(1, 1, 5) * np.array([1, 0, -1]).reshape(3, 1, 1)
    network = nd.Network((5,), (Node("fc", Dense(np.eye(5)), (Edge(INPUT),)),), "fc")
    np.testing.assert_allclose(on_lava(nd.compile(network, calibration=x), x), x, atol=1e-4)


def test_a_loop_after_graded_input_carries_binary_spikes(on_lava):
    nodes = (
        Node("loop", Scale(0.25), (Edge("lif", 1),)),
        Node("lif", leaky(0.5, "zero", threshold=9.1), (Edge(INPUT), Edge("loop"))),
    )
    x = np.array([5.0, 100, 0, 20, -7, 9, 9, 0]).reshape(8, 1, 1)
    expected, _, program = both(nd.Network((1,), nodes, "lif"), x)
    np.testing.assert_array_equal(on_lava(program, x), expected)


def test_a_voltage_can_feed_the_next_layer(on_lava):
    rng = np.random.default_rng(0)
    network = chain(
        (rng.normal(size=(8, 6)), Neuron(0.8, emits="voltage")), (rng.normal(0, 0.3, (10, 8)), leaky())
    )
    x = spikes((40, 8, 6))
    expected, _, program = both(network, x)
    assert not program.stock_only
    assert count_error(expected, on_lava(program, x)) < 0.03


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_a_large_input_clips_and_never_wraps(reset):
    x = np.random.default_rng(0).normal(0, 0.4, (30, 32, 64))
    emulator = nd.Emulator(nd.compile(mlp(64, 32, 8, reset=reset, beta=0.95), calibration=x))
    result = emulator.run(1e6 * x)
    assert result.clipped_inputs > 0.99 * x.size
    assert not result.overflows


@pytest.mark.parametrize("beta", [0.999, 1.0])
def test_an_inhibited_neuron_does_not_wrap_round_long_after_its_calibration(beta):
    program = nd.compile(chain(([[-0.3]], leaky(beta))), calibration=np.ones((20, 1, 1)))
    result = nd.Emulator(program).run(np.ones((20_000, 1, 1)))
    assert not result.output.any()
    assert not result.overflows


def test_without_calibration_the_bounds_are_safe_and_stated():
    network = mlp(32, 32, 8)
    program = nd.compile(network)
    assert "no calibration data" in program.notes[0]
    weights = network.nodes[0].op.weight
    worst = np.broadcast_to(4 * np.sign(np.r_[weights, -weights]), (300, 64, 32))
    assert not nd.Emulator(program).run(worst).overflows
    with pytest.warns(UserWarning, match="clipped"):
        nd.Emulator(program).run(2 * worst)


def test_an_outlier_gets_a_second_group_that_pays_for_itself():
    weights = np.random.default_rng(0).normal(0.02, 0.1, (32, 32))
    weights[0, 0] = -14
    network, x = chain((weights, leaky())), spikes((100, 32, 32))
    expected, split, program = both(network, x)
    _, single, _ = both(network, x, replace(nd.get_target("loihi2"), synapse_groups=1))
    assert program.fit.layers[0].fine_bytes > 0
    assert count_error(expected, split) < count_error(expected, single) / 3


def test_compensation_beats_rounding_to_nearest():
    rng = np.random.default_rng(0)
    weights, mixing = rng.normal(0, 0.2, (16, 48)), rng.normal(0, 0.3, (6, 48))
    network = nd.Network((48,), (Node("fc", Dense(weights), (Edge(INPUT),)),), "fc")
    calibration, x = rng.normal(size=(2, 30, 64, 6)) @ mixing
    program = nd.compile(network, nd.get_target("loihi2").with_bits(weight=4), calibration)
    found = np.std(nd.Emulator(program).run(x).output - x @ weights.T)
    nearest = min(
        np.std(x @ (np.clip(np.rint(weights / s), -7, 7) * s - weights).T)
        for s in np.linspace(0.04, 0.12, 30)
    )
    assert found < nearest / 2


def test_loihi1_takes_analog_input_as_binary_spikes(on_lava):
    x = np.random.default_rng(0).normal(0, 0.5, (30, 8, 10))
    expected, _, program = both(mlp(10, 16), x, "loihi1")
    assert all(group.bit is not None for group in program.groups if group.source == INPUT)
    assert count_error(expected, on_lava(program, x)) < 0.03


@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_fan_in_on_loihi1(reset):
    fits = [nd.compile(mlp(n, 4, reset=reset), "loihi1", spikes((4, 2, n))).fit for n in (4096, 4097)]
    assert [fit.fits for fit in fits] == [True, False]
    assert "4,096" in fits[1].message


@pytest.mark.parametrize(
    "neuron",
    [
        leaky(0.95, "zero", threshold=-50, v_reset=-70, drift=-65 * 0.05, gain=4),
        leaky(0.9, "zero", threshold=-50, v_reset=-70, drift=-65 * 0.1, gain=3, alpha=0.5),
        leaky(0.8, "zero", threshold=[1, -0.3, -0.1, 0.5]),
        leaky(0.8, "subtract", threshold=[1, -0.3, 0, 0.5], drift=-0.4),
        leaky(0, "zero", threshold=[1, -0.3, 0, 0.5]),
    ],
)
def test_thresholds_that_are_not_positive_keep_their_spikes(neuron, on_lava):
    weights = np.random.default_rng(0).normal(0.2, 0.6, (4, 8))
    x = spikes((60, 8, 8))
    expected, _, program = both(chain((2 * np.eye(8), leaky(0, "zero")), (weights, neuron)), x)
    assert program.stock_only
    assert 0.02 < expected[1:].mean() < 0.9
    assert (on_lava(program, x) != expected).mean() < 0.1 * expected.mean()


@pytest.mark.parametrize("target", ["loihi2", "loihi1"])
def test_features_of_very_different_sizes_each_get_a_scale(target, on_lava):
    rng, sizes = np.random.default_rng(0), np.geomspace(1e-3, 1e3, 12)
    x = np.repeat(rng.normal(size=(1, 64, 12)) * sizes, 20, axis=0)
    expected, found, program = both(chain((rng.normal(0, 0.2, (16, 12)) / sizes, leaky())), x, target)
    assert count_error(expected, found) < 0.02
    on_lava(program, x[:, :2])


@pytest.mark.parametrize("target", ["loihi2", "loihi1"])
@pytest.mark.parametrize(
    "neuron", [Neuron(0.98, alpha=0.95, emits="voltage"), leaky(0.95, "zero", alpha=0.95)]
)
def test_a_long_memory_does_not_add_up_the_flooring(neuron, target):
    rng = np.random.default_rng(0)
    network = chain((rng.normal(0, 0.02, (16, 8)), rng.normal(0, 0.003, 16), neuron))
    expected, found, _ = both(network, rng.normal(size=(150, 32, 8)), target)
    # Loihi 1 floors each bit of the input apart. The mean of that is cancelled, but not its noise.
    assert count_error(expected, found) < (0.05 if target == "loihi2" else 0.1)


def test_a_known_length_buys_resolution():
    network, x = mlp(32, 32, beta=1.0), spikes((40, 32, 32))
    endless, brief = (nd.compile(network, calibration=x, max_steps=n).populations[0].vth for n in (None, 40))
    assert brief > 4 * endless


def test_a_neuron_fed_directly_compiles_for_loihi1():
    x = np.random.default_rng(0).normal(size=(30, 8, 4))
    expected, found, _ = both(nd.Network((4,), (Node("a", leaky(0.5), (Edge(INPUT),)),), "a"), x, "loihi1")
    assert count_error(expected, found) < 0.05


def test_a_program_for_spikes_refuses_fractions():
    emulator = nd.Emulator(nd.compile(mlp(4, 4), "loihi1"))
    with pytest.raises(nd.InputError, match="spikes or counts"):
        emulator.run(np.full((5, 1, 4), 0.3))


def test_a_tie_at_the_threshold_survives_without_calibration():
    network, x = nd.Network((4,), (Node("a", leaky(0.9, "zero"), (Edge(INPUT),)),), "a"), spikes((50, 4, 4))
    np.testing.assert_array_equal(
        nd.Emulator(nd.compile(network)).run(x).output, nd.Reference(network).run(x).output
    )


LOOP = (Node("a", leaky(), (Edge(INPUT), Edge("b", 1))), Node("b", leaky(), (Edge("a"),)))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nd.Network((2,), LOOP, "b"), "loop with fewer steps of delay"),
        (chain((np.eye(2), leaky(threshold=[1, -1], alpha=0.5))), "'lif0': a threshold is -1"),
        (chain((1e6 * np.eye(2), leaky())), "'lif0'.*16-bit accumulator"),
        (
            nd.Network((2,), (Node("a", leaky(), (Edge(INPUT), Edge(INPUT, 70))),), "a"),
            "'a': the delay.*70.*62",
        ),
    ],
)
def test_what_a_chip_cannot_represent_is_refused(network, message):
    with pytest.raises(nd.CompileError, match=message):
        nd.compile(network, calibration=np.ones((5, 1, 2)))


def test_a_network_that_diverges_in_float_is_refused():
    nodes = (
        Node("loop", Scale(3), (Edge("a", 1),)),
        Node("a", Neuron(0.5, emits="voltage"), (Edge(INPUT), Edge("loop"))),
    )
    with pytest.raises(nd.CompileError, match=r"'a'.*even in float"):
        nd.compile(nd.Network((2,), nodes, "a"))


def test_the_braille_graph_loses_almost_nothing(reference_data):
    network = nd.load(reference_data / "nir/braille_noDelay_bias_zero.nir")
    program, x = (
        nd.compile(network, calibration=spikes((256, 64, 12), 0.1)),
        spikes((256, 1000, 12), 0.1, seed=1),
    )
    expected, found = nd.Reference(network).run(x).output, nd.Emulator(program).run(x).output
    assert program.stock_only
    assert count_error(expected, found) <= 0.02
    assert (expected.sum(axis=0).argmax(axis=1) == found.sum(axis=0).argmax(axis=1)).mean() >= 0.95


@pytest.mark.parametrize(
    ("name", "options", "density"),
    [
        ("lif_norse", {"dt": 1e-4}, 0.15),
        ("lif_rockpool", {"dt": 1e-4}, 0.15),
        ("two_lif_neurons", {"dt": 1e-4}, 0.15),
        ("braille_noDelay_noBias_subtract", {"reset": "subtract-same-step"}, 0.05),
        ("spyx_braille_noDelay_bias_zero_subgraph", {}, 0.05),
    ],
)
def test_third_party_graphs_run_on_lava(reference_data, on_lava, name, options, density):
    network = nd.load(reference_data / f"nir/{name}.nir", **options)
    x = spikes((256, 16, *network.input_shape), density)
    program = nd.compile(network, calibration=x)
    on_lava(program, x[:100, :2])
    expected, found = nd.Reference(network).run(x).spike_counts, nd.Emulator(program).run(x).spike_counts
    in_float, in_fixed = (np.concatenate(list(counts.values()))[None] for counts in (expected, found))
    assert count_error(in_float, in_fixed) < 0.03


def test_the_convolutional_graph_on_nmnist(reference_data, on_lava):
    network, data = (
        nd.load(reference_data / "nir/cnn_sinabs.nir", dt=1),
        np.load(reference_data / "nmnist_test100.npz"),
    )
    x, y = data["x"].swapaxes(0, 1), data["y"]
    right = 0
    for scored, other in (slice(0, 50), slice(50, 60)), (slice(50, 100), slice(0, 10)):
        program = nd.compile(network, calibration=x[:, other])
        right += (nd.Emulator(program).run(x[:, scored]).output.sum(axis=0).argmax(axis=1) == y[scored]).sum()
    assert right >= 99
    assert on_lava(program, x[:, 50:53]).any()
