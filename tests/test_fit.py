import dataclasses
import json
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from generated_programs import dense_group, generated_program, population, program_of
from neurodyn_exporters.network import INPUT
from neurodyn_exporters.wiring import Wiring
from neurodyn_hw_targets.fit import fit
from neurodyn_hw_targets.partition import partition
from neurodyn_hw_targets.program import BIAS, SynapseGroup
from neurodyn_hw_targets.target import LOIHI1, LOIHI2


def one_layer(inputs, neurons, *extra, target=LOIHI1):
    weights = dense_group(INPUT, "hidden", np.ones((neurons, inputs)))
    return program_of(inputs, [population("hidden", neurons)], [weights, *extra], target=target)


def reset_synapses(name, size):
    return SynapseGroup(name, name, Wiring.diagonal(np.full(size, -1, np.int16)), role="reset")


def convolutions(channels, side, target):
    layers, groups, source = [], [], INPUT
    for index, (before, after) in enumerate(pairwise(channels)):
        kernel, sides, name = np.ones((3, 3, before, after), np.int16), (side, side), f"conv{index}"
        wiring = Wiring.sliding(kernel, sides, sides, (1, 1), (1, 1), (1, 1))
        layers.append(population(name, after * side**2))
        groups += [SynapseGroup(source, name, wiring), reset_synapses(name, after * side**2)]
        source = name
    return program_of(channels[0] * side**2, layers, groups, target=target)


def test_memory_equals_a_hand_calculation():
    """A dense row costs a 10-bit index and 8 bits a weight. A sparse weight costs 18, or 24 if delayed."""
    second = np.zeros((20, 100))
    second[0, :4] = 2
    extra = (
        dense_group(INPUT, "hidden", second, fine=True),
        replace(reset_synapses("hidden", 20), delay_steps=2),
    )
    result = fit(one_layer(100, 20, *extra))
    (layer,) = result.layers
    assert (layer.synapse_bytes, layer.fine_bytes) == ((100 * 170 + 4 * 18 + 20 * 24) // 8, 9)
    assert (result.fits, result.cores, result.chips, result.problems) == (True, 1, 1, ())
    assert result.utilisation["neurons"] == 20 / 1024
    assert result.utilisation["input axons"] == 100 / 4096
    assert result.binding == "input axons"


def test_fan_in_4096_fits_on_loihi1_and_4097_does_not():
    assert fit(one_layer(4096, 10)).fits
    result = fit(one_layer(4097, 10))
    assert (result.fits, result.binding) == (False, "input axons")
    assert result.message.startswith("layer 'hidden': one neuron needs 4,097 input axons")
    assert "loihi1 has 4,096; lower its fan-in" in result.message
    assert fit(one_layer(4097, 10, target=LOIHI2)).fits


def test_bias_and_reset_axons_are_noted_when_they_would_tip_a_core_over():
    helpers = dense_group(BIAS, "hidden", np.ones((10, 1)), role="bias"), reset_synapses("hidden", 10)
    result = fit(one_layer(4096, 10, *helpers))
    assert result.fits
    assert "4,107 input axons of 4,096" in result.notes[0]
    assert not fit(one_layer(4085, 10, *helpers)).notes


def test_a_second_group_shares_its_axons_but_a_bit_plane_does_not():
    weights = np.ones((2, 3000))
    assert fit(one_layer(3000, 2, dense_group(INPUT, "hidden", weights, fine=True))).fits
    assert (
        "6,000 input axons" in fit(one_layer(3000, 2, dense_group(INPUT, "hidden", weights, bit=1))).message
    )


@pytest.mark.parametrize(
    ("inputs", "neurons", "cores", "binding"),
    [(1, 1024, 1, "neurons"), (1, 1025, 2, "neurons"), (4096, 31, 2, "synapse memory")],
)
def test_the_limit_that_binds_is_named(inputs, neurons, cores, binding):
    result = fit(one_layer(inputs, neurons))
    assert (result.fits, result.cores, result.binding) == (True, cores, binding)


def test_more_chips_than_the_target_has_is_a_failure():
    program = one_layer(1, 129 * 1024)
    result = fit(program)
    assert (result.fits, result.cores, result.chips) == (False, 129, 2)
    assert "layer 'hidden': it takes 129 cores for its neurons" in result.message
    assert "chips = 2" in result.message
    assert fit(replace(program, target=replace(LOIHI1, chips=2))).fits


def test_a_neuron_whose_weights_exceed_a_core_is_named():
    result = fit(one_layer(60_000, 4))
    assert "one neuron needs 135,000 bytes of synapse memory" in result.problems[1]


def test_output_axons_spread_the_layer_that_sends():
    """Each of 1,000 neurons reaches 8 cores."""
    groups = [dense_group(INPUT, "a", np.ones((1000, 1))), dense_group("a", "b", np.ones((1000, 1000)))]
    result = fit(program_of(1, [population("a", 1000), population("b", 1000)], groups, target=LOIHI1))
    assert [(layer.cores, layer.binding) for layer in result.layers] == [
        (2, "output axons"),
        (8, "synapse memory"),
    ]


@pytest.mark.parametrize("seed", range(60))
def test_every_core_is_within_its_limits_by_the_expanded_matrices(seed):
    tiny = replace(
        LOIHI1, neurons_per_core=8, synapse_bytes_per_core=90, axons_in_per_core=20, axons_out_per_core=16
    )
    program = convolutions([2, 3, 2], 5, tiny) if seed == 0 else generated_program(seed)
    # Zeros would make some groups sparse and others not; this test is about the geometry.
    groups = [replace(g, wiring=g.wiring.with_kernel(np.ones_like(g.wiring.kernel))) for g in program.groups]
    program = replace(program, target=tiny, groups=tuple(groups))
    layers = {layer.population.name: layer for layer in partition(program)}
    axons = set()
    for group in (group for group in groups if group.role == "weights"):
        targets, sources = group.wiring.to_sparse().nonzero()
        cores = layers[group.target].core_of[targets]
        axons |= {(group.source, group.bit, s, group.target, c) for s, c in zip(sources, cores, strict=True)}
    for name, layer in layers.items():
        arriving = [core for *_, target, core in axons if target == name]
        leaving = [layer.core_of[neuron] for source, _, neuron, *_ in axons if source == name]
        for resource, cores in (("input axons", arriving), ("output axons", leaving)):
            np.testing.assert_array_equal(
                layer.used[resource], np.bincount(cores, minlength=layer.grid.cores)
            )
        for resource in layer.limits.keys() - layer.impossible.keys():
            assert layer.used[resource].max() <= layer.limits[resource]
    json.dumps(dataclasses.asdict(fit(program)), allow_nan=False)


def test_a_convolution_stores_its_kernel_once_per_core():
    (layer,) = fit(convolutions([8, 16], 32, LOIHI2)).layers
    kernel_bits, reset_bits = 9 * 8 * (13 + 16 * 8), 8192 * 21
    assert (layer.cores, layer.synapse_bytes) == (2, 2 * (kernel_bits + reset_bits) // 8)


@pytest.mark.parametrize(("target", "fits"), [(LOIHI2, True), (LOIHI1, False)])
def test_a_million_neurons_are_partitioned_without_expanding_their_weights(target, fits):
    program = convolutions([2, 32, 32], 128, target)
    tracemalloc.start()
    result = fit(program)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(layer.neurons for layer in result.layers) == 2**20
    assert (result.fits, result.cores) == (fits, 2**20 // target.neurons_per_core)
    assert peak_bytes < 2 * sum(group.wiring.synapses for group in program.groups)
