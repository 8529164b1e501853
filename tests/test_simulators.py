"""The float simulator and the emulator, against hand calculation and recordings from a chip."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import neurodyn as nd
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import InputFormat, OutputFormat, Population, Program, SynapseGroup
from small_networks import chain, leaky, mlp, spikes


def one_layer(weights, *, du, dv, vth, exponent=0):
    n = len(weights)
    population = Population(
        "lif",
        (n,),
        *(np.full(n, d, np.int32) for d in (du, dv)),
        vth,
        *np.zeros((2, n), np.int32),
        np.ones(n),
    )
    return Program(
        nd.get_target("loihi2"),
        InputFormat((weights.shape[1],), 1.0, -1000, 1000),
        (population,),
        (SynapseGroup(INPUT, "lif", Wiring.dense(weights.astype(np.int16)), exponent),),
        OutputFormat("lif", "spikes", np.ones(n, np.float32), (n,)),
    )


def emulated(network, **options):
    return nd.Emulator(nd.compile(network, calibration=spikes((20, 8, *network.input_shape))), **options)


def test_the_papers_cell():
    trace = nd.Reference(chain(([[1]], leaky(0.95)))).run(np.full((5, 1, 1), 0.6), record=True).traces["lif0"]
    np.testing.assert_allclose(trace.voltage.ravel(), [0.6, 1.17, 0.7115, 1.275925, 0.812129], rtol=1e-5)
    assert trace.spikes.ravel().tolist() == [0, 1, 0, 1, 0]


def test_integer_arithmetic_by_hand():
    # a_in = -7 * 3 >> 1 = -11, so u = -704, and then -704 * 3071 / 4096 = -527.8 truncates to -527.
    program = one_layer(np.array([[-7]]), du=1024, dv=2048, vth=1, exponent=-1)
    trace = nd.Emulator(program).run(np.array([3.0, 0, 0]).reshape(3, 1, 1), record=True).traces["lif"]
    assert trace.current.ravel().tolist() == [-704, -527, -395]
    assert trace.voltage.ravel().tolist() == [-704, -879, -834]


def test_overflow_and_clipping_are_counted():
    # 2,000 clips to 1,000, so a_in = -200,000: past 16 bits, and past 24 once shifted.
    result = nd.Emulator(one_layer(np.array([[-200]]), du=4095, dv=4095, vth=1)).run(
        np.array([2000.0, 0, 1]).reshape(3, 1, 1)
    )
    assert result.clipped_inputs == 1
    assert result.overflows == {"lif": {"accumulator": 1, "current": 1}}
    assert result.output.ravel().tolist() == [1, 0, 0], "an inhibited current that wraps round fires"


@pytest.mark.parametrize("neurons", [3, 150])
@pytest.mark.parametrize("values", [[1], [-3], [2, 2, 2, 2, 2, 5]])
def test_dense_sums_equal_a_matrix_product(neurons, values):
    """Events of one value are summed in 16 bits, which 129 of the first two rows' weights would overflow."""
    rng = np.random.default_rng(0)
    weights = rng.integers(-256, 256, (neurons, 300))
    weights[:2] = [[255], [-256]]
    shares = np.reshape([1, 0.5, 0, 0.003, 0.003, 0.1, 0.01, 1], (-1, 1, 1))
    x = rng.choice(values, (8, 20, 300)) * (rng.random((8, 20, 300)) < shares)
    x[:, 2:] = 0  # or it would be multiplied in tiles
    trace = nd.Emulator(one_layer(weights, du=4095, dv=4095, vth=1, exponent=-3)).run(x, record=True).traces
    np.testing.assert_array_equal(trace["lif"].current, x @ weights.T >> 3 << 6)


def test_a_loihi_recording_of_25_neurons(reference_data):
    def raster(name, neurons):
        neuron, step = np.loadtxt(reference_data / "traces" / name, dtype=int).T
        dense = np.zeros((500, 1, neurons), np.float32)
        dense[step, 0, neuron] = 1
        return dense

    weights = 2 * np.rint(2 * np.loadtxt(reference_data / "traces/w1learned.txt"))
    chip_spikes = raster("loihiHiddenSpikes.txt", 25)
    chip_voltage = np.loadtxt(reference_data / "traces/loihiHiddenVoltage24.txt")

    def run(du):
        program = one_layer(weights, du=du, dv=128, vth=80)
        trace = nd.Emulator(program).run(raster("loihiInputSpikes.txt", 250), record=True).traces["lif"]
        return trace.spikes, np.where(trace.spikes, 128, trace.voltage)[1:, 0, 24]  # the file omits step 0

    fired, voltage = run(du=1023)
    assert fired.sum() == 639
    np.testing.assert_array_equal(fired, chip_spikes)
    np.testing.assert_array_equal(voltage, chip_voltage)
    assert (run(du=1024)[1] != chip_voltage).any()


@pytest.mark.parametrize(
    ("name", "after_spike"), [("lif_lava_cpu_fixed.csv", 0), ("lif_lava_loihi_fixed.csv", 128)]
)
def test_the_nir_papers_neuron_on_lava_and_on_a_chip(reference_data, name, after_spike):
    x, voltage, fired = np.loadtxt(reference_data / "traces" / name, delimiter=",").T
    program = one_layer(np.array([[10]]), du=4095, dv=163, vth=25)
    trace = nd.Emulator(program).run(x.reshape(-1, 1, 1), record=True).traces["lif"]
    assert fired.any()
    np.testing.assert_array_equal(trace.spikes.ravel()[:-1], fired[1:])
    np.testing.assert_array_equal(
        np.where(trace.spikes, after_spike, trace.voltage).ravel()[:-1], voltage[1:]
    )


@pytest.mark.parametrize("make", [nd.Reference, emulated])
def test_results_do_not_depend_on_threads_batch_or_history(make):
    network, x = mlp(37, 150, 21), spikes((40, 64, 37), seed=1)
    whole = make(network, threads=1).run(x)
    assert 0.02 < whole.output.mean() < 0.9
    simulator = make(network, threads=3)
    threaded = simulator.run(x)
    np.testing.assert_array_equal(threaded.output, whole.output)
    np.testing.assert_array_equal(threaded.spike_counts["lif1"], whole.output.sum(axis=(0, 1)))
    simulator.step(x[0])
    np.testing.assert_array_equal(simulator.run(x[:, 5:6]).output, whole.output[:, 5:6])


@pytest.mark.parametrize(("make", "latency"), [(nd.Reference, 0), (emulated, 3)])
def test_step_is_run_made_late(make, latency):
    simulator, x = make(mlp(12, 30, 30, 5)), spikes((25, 3, 12))
    aligned = simulator.run(x).output
    stepped = np.array([simulator.step(frame) for frame in x])
    assert simulator.latency_steps == latency
    assert aligned.any()
    assert not stepped[:latency].any()
    np.testing.assert_array_equal(stepped[latency:], aligned[: len(x) - latency])


@pytest.mark.parametrize("make", [nd.Reference, emulated])
@pytest.mark.parametrize("steps", [3, 4, 9])
@pytest.mark.parametrize("widths", [(1, 1), (37, 150), (64, 200)])
def test_dense_input_gives_what_events_give(make, steps, widths):
    """A sample that is alone is dense, and is multiplied in tiles. Among silent ones it goes as events."""
    x = np.zeros((steps, 40, widths[0]), np.float32)
    x[:, :2] = np.random.default_rng(0).normal(0, 3, (steps, 2, widths[0]))
    simulator = make(mlp(*widths))
    tiled, events = simulator.run(x[:, :2], record=True), simulator.run(x, record=True)
    np.testing.assert_array_equal(tiled.traces["lif0"].current, events.traces["lif0"].current[:, :2])
    assert tiled.clipped_inputs == events.clipped_inputs


@pytest.mark.parametrize("make", [nd.Reference, emulated])
def test_bad_input_is_named(make):
    simulator, x = make(mlp(20, 5)), spikes((4, 2, 20))
    for bad, message in [
        (x[0], r"shape \(2, 20\).*time, batch, 20"),
        (x[:0], "empty"),
        (np.where(np.arange(20) == 19, np.nan, x), r"NaN.*\(0, 0, 19\)"),
        (np.where(np.arange(20) == 3, -np.inf, x), "infinity"),
        (x.astype(str), "real numbers"),
    ]:
        with pytest.raises(nd.InputError, match=message):
            simulator.run(bad)
    simulator.step(x[0])
    with pytest.raises(nd.InputError, match="batch size changed"):
        simulator.step(x[0, :1])


@pytest.mark.parametrize("make", [nd.Reference, emulated])
def test_a_refused_step_changes_nothing(make):
    simulator, x = make(mlp(20, 30, 5)), spikes((12, 3, 20), 0.4)
    expected = [simulator.step(frame) for frame in x]
    simulator.reset()
    for frame, output in zip(x, expected, strict=True):
        with pytest.raises(nd.InputError, match=r"NaN.*\(2, 19\)"):
            simulator.step(np.where(np.arange(60).reshape(3, 20) == 59, np.nan, frame))
        np.testing.assert_array_equal(simulator.step(frame), output)
    assert np.any(expected)


@pytest.mark.parametrize("steps", [1, 9])
def test_a_program_for_spikes_refuses_a_fraction(steps):
    program = one_layer(np.ones((2, 20)), du=0, dv=0, vth=1)
    emulator = nd.Emulator(replace(program, input=replace(program.input, whole_numbers=True)))
    x = np.ones((steps, 2, 20))
    emulator.run(x)
    x[-1, -1, -1] = 0.5
    for call, given in (emulator.run, x), (emulator.step, x[-1]):
        with pytest.raises(nd.InputError, match="fractions"):
            call(given)


def test_an_output_shape_that_is_too_small_is_refused():
    program = one_layer(np.ones((4, 2)), du=0, dv=0, vth=1)
    with pytest.raises(nd.InputError, match="cannot hold 4"):
        nd.Emulator(replace(program, output=replace(program.output, shape=(3,))))


@pytest.mark.parametrize("make", [nd.Reference, emulated])
@pytest.mark.parametrize("steps", [4, 5])
def test_a_used_or_copied_simulator_is_as_good_as_new(make, steps):
    network, dense = mlp(37, 20), spikes((steps, 2, 37), 0.6)
    expected, used = make(network).run(dense, record=True).traces["lif0"].current, make(network)
    with pytest.raises(nd.InputError):
        used.run(dense * np.nan)
    used.run(spikes(dense.shape, 0.1))
    dense.flags.writeable = False
    for simulator in copy.deepcopy(used), used:
        np.testing.assert_array_equal(simulator.run(dense, record=True).traces["lif0"].current, expected)


@pytest.mark.parametrize("make", [nd.Reference, emulated])
def test_a_run_holds_nothing_for_each_sample_but_its_output(make):
    def extra_bytes(samples):
        x = spikes((20, samples, 100))
        tracemalloc.start()
        output = simulator.run(x).output
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - output.nbytes

    simulator = make(mlp(100, 200, 10), threads=1)
    simulator.run(spikes((1, 1, 100)))
    assert extra_bytes(1000) < 1.5 * extra_bytes(10)
