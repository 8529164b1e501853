"""The two ways in which the simulators deliver a convolution: by events, and by windows."""

from dataclasses import replace

import numpy as np
import pytest

import neurodyn as nd
from generated_networks import simulate
from generated_programs import population, program_of
from neurodyn_exporters.network import INPUT, Edge, Node
from neurodyn_exporters.ops import Conv, Neuron
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.program import SynapseGroup

SIDES = (13, 11)
# Channels in, between and out: fewer than a vector, whole vectors, and whole vectors with a remainder.
CHANNELS = [(1, 2, 3), (3, 12, 32), (2, 16, 17), (2, 33, 8)]


def forced(simulator, by_windows):
    groups = simulator._layout.plan.groups
    assert (groups["end_block"] > groups["first_block"]).all() or not by_windows
    groups["busy_from"] = groups["spikes_busy_from"] = 0 if by_windows else 1 << 40
    return simulator


def two_convolutions(channels, stride):
    rng, nodes, source = np.random.default_rng(0), [], INPUT
    for k in range(2):
        weight = rng.normal(0.02, 0.3 / channels[k] ** 0.5, (channels[k + 1], channels[k], 3, 3))
        nodes += [
            Node(f"conv{k}", Conv(weight, (stride, 1), ((1, 0), (1, 1)), (1, k + 1)), (Edge(source),)),
            Node(f"lif{k}", Neuron(0.9, 1, "subtract"), (Edge(f"conv{k}"),)),
        ]
        source = f"lif{k}"
    return nd.Network((channels[0], *SIDES), tuple(nodes), source)


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("stride", [1, 2])
def test_float_sums_are_right_and_the_same_to_the_bit_either_way(channels, stride):
    network = two_convolutions(channels, stride)
    x = np.random.default_rng(1).normal(0.3, 1, (4, 3, *network.input_shape)).astype(np.float32)
    events, windows = (forced(nd.Reference(network), way).run(x, record=True).traces for way in (False, True))
    expected = simulate(network, x)
    clear = expected["clear"]
    assert expected["lif0"][:, clear].any()
    for k in range(2):
        found, wanted = windows[f"lif{k}"].current, expected[f"conv{k}"].reshape(4, 3, -1)
        np.testing.assert_array_equal(found, events[f"lif{k}"].current)
        np.testing.assert_allclose(found[:, clear], wanted[:, clear], atol=1e-5)


def integer_convolution(rng, inputs, outputs):
    kernel = 2 * rng.integers(-127, 128, (3, 3, inputs, outputs), np.int16)
    return Wiring.sliding(kernel, SIDES, SIDES, (1, 1), (1, 1), (1, 1))


def summed(wiring, sent, exponent):
    """The current of a neuron that keeps none, in SciPy's 64-bit integers."""
    totals = wiring.to_sparse().astype(np.int64) @ sent.reshape(-1, sent.shape[2]).astype(np.int64).T
    return (totals.T.reshape(*sent.shape[:2], -1) >> -exponent) << 6


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("by_windows", [False, True])
def test_integer_sums_equal_a_matrix_product(channels, by_windows):
    rng = np.random.default_rng(0)
    first, second = (integer_convolution(rng, *channels[k : k + 2]) for k in range(2))
    program = program_of(
        first.shape[1],
        [population("a", first.shape[0]), population("b", second.shape[0], depth_steps=2)],
        [SynapseGroup(INPUT, "a", first, -8), SynapseGroup("a", "b", second, -1)],
        low=-32767,
    )
    x = rng.integers(-10_000, 10_000, (4, 2, first.shape[1]))
    traces = forced(nd.Emulator(program), by_windows).run(x, record=True).traces
    assert 0.1 < traces["a"].spikes.mean() < 0.9
    np.testing.assert_array_equal(traces["a"].current, summed(first, x, -8))
    np.testing.assert_array_equal(traces["b"].current, summed(second, traces["a"].spikes, -1))


@pytest.mark.parametrize(("inputs", "weight"), [(14, 255), (15, 255), (14, -256), (15, -256)])
@pytest.mark.parametrize("outputs", [4, 48])
def test_spikes_are_summed_in_16_bits_only_where_they_cannot_wrap(inputs, weight, outputs):
    """Nine taps of 14 channels stay within 16 bits, and those of 15 do not."""
    wiring = Wiring.sliding(np.full((3, 3, inputs, outputs), weight, np.int16), SIDES, SIDES, *[(1, 1)] * 3)
    program = program_of(
        wiring.shape[1], [population("a", wiring.shape[0])], [SynapseGroup(INPUT, "a", wiring, -3)]
    )
    x = 3 * (np.random.default_rng(0).random((3, 1, wiring.shape[1])) < [[[1]], [[0.5]], [[0.01]]])
    emulator = forced(nd.Emulator(program), by_windows=False)
    assert bool(emulator._layout.plan.groups["spikes_at_once"][0]) == (inputs == 14)
    np.testing.assert_array_equal(emulator.run(x, record=True).traces["a"].current, summed(wiring, x, -3))


def test_every_integer_is_the_same_for_any_threads_and_batch():
    network = two_convolutions((2, 16, 17), stride=1)
    x = np.random.default_rng(1).normal(0.3, 1, (12, 9, *network.input_shape)).astype(np.float32)
    program = nd.compile(network, calibration=x / 8)
    program = replace(program, target=replace(program.target, state_bits=16))
    whole, threaded = (nd.Emulator(program, threads=n).run(x, record=True) for n in (1, 4))
    alone = [nd.Emulator(program).run(x[:, k : k + 1], record=True) for k in range(9)]
    assert whole.clipped_inputs == threaded.clipped_inputs == sum(r.clipped_inputs for r in alone) > 0
    assert whole.overflows == threaded.overflows != {}
    for name, trace in whole.traces.items():
        assert trace.spikes.any()
        for counts in threaded.spike_counts[name], sum(r.spike_counts[name] for r in alone):
            np.testing.assert_array_equal(counts, trace.spikes.sum(axis=(0, 1)))
        for signal, values in vars(trace).items():
            np.testing.assert_array_equal(getattr(threaded.traces[name], signal), values)
            np.testing.assert_array_equal(np.hstack([getattr(r.traces[name], signal) for r in alone]), values)


def test_input_past_16_bits_is_not_cut_down_to_fit_a_window():
    rng = np.random.default_rng(0)
    wiring = integer_convolution(rng, 1, 4)
    program = program_of(
        wiring.shape[1], [population("a", wiring.shape[0])], [SynapseGroup(INPUT, "a", wiring, -12)]
    )
    x = rng.integers(0, 100_000, (2, 1, wiring.shape[1]))
    emulator = nd.Emulator(replace(program, input=replace(program.input, high=100_000)))
    np.testing.assert_array_equal(emulator.run(x, record=True).traces["a"].current, summed(wiring, x, -12))
