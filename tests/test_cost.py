import dataclasses
import json

import numpy as np
import pytest

from generated_programs import dense_group, generated_input, generated_program, population, program_of
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.network import INPUT
from neurodyn_hw_targets.cost import Activity, cost
from neurodyn_hw_targets.emulator import Emulator
from neurodyn_hw_targets.host import encode
from neurodyn_hw_targets.program import BIAS

# Three steps of one sample. Memoryless neurons fire when their input is above 100.
SPIKES = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 0]], np.float32)[:, None]
WEIGHTS = [[200, 0, 10], [60, 60, 0]]


def two_layers(*extra):
    layers = [population("a", 2, dv=4096), population("b", 1, dv=4096, depth_steps=2)]
    return program_of(
        3, layers, [dense_group(INPUT, "a", WEIGHTS), dense_group("a", "b", [[60, 60]]), *extra]
    )


def measured(program, x, **options):
    return cost(program, Activity.of(program, x, Emulator(program).run(x, **options)))


def test_counts_equal_a_hand_calculation():
    """The inputs meet 2 + 1 and 2 + 1 weights. `a` fires 1 and 2 spikes, and `b` one."""
    report = measured(two_layers(), SPIKES)
    counts = report.inference
    assert (counts.accumulates, counts.multiply_accumulates, counts.overhead_ops) == (9, 0, 0)
    assert (counts.synaptic_ops, counts.dense_ops, counts.spikes) == (9, 3 * 8, 4)
    assert counts.activation_sparsity == pytest.approx(5 / 9)
    assert (counts.neuron_updates, report.latency_steps) == (3 * (3 + 2), 2)
    assert (report.synapses, report.connection_sparsity, report.footprint_bytes) == (6, 2 / 8, 8 + 3 * 6)


def test_energy_and_time_equal_a_hand_calculation():
    report = measured(two_layers(), SPIKES)
    pj = [9 * 23.6 + 15 * 52 + 7 * 1.7, 9 * 35.5 + 15 * 81 + 7 * 8.7]
    ns = [6 * 3.5 + 10 * 5.3 + 5 * 113, 9 * 3.5 + 15 * 8.4 + 5 * 1800]
    np.testing.assert_allclose(report.inference.energy_j, np.multiply(pj, 1e-12))
    np.testing.assert_allclose(report.inference.time_s, np.multiply(ns, 1e-9))
    assert report.basis == "Loihi 1 costs"


def test_without_activity_a_step_ranges_from_silent_to_always_firing():
    report = cost(two_layers())
    assert report.inference is None
    np.testing.assert_allclose(report.step_energy_j, [3 * 52e-12, (6 * 35.5 + 3 * 81 + 5 * 8.7) * 1e-12])


def test_graded_input_makes_multiply_accumulates():
    counts = measured(two_layers(), SPIKES * 3).inference
    assert (counts.multiply_accumulates, counts.accumulates) == (6, 4)


def test_biases_resets_and_second_groups_are_overhead():
    program = two_layers(
        dense_group(INPUT, "a", [[2, 2, 0], [0, 0, 0]], fine=True, exponent=-1),
        dense_group(BIAS, "a", [[1], [1]], role="bias"),
        dense_group("a", "a", [[-1, 0], [0, -1]], role="reset"),
    )
    counts = measured(program, SPIKES).inference
    assert counts.accumulates == 9 + 1  # the second group gives the model one more weight
    assert counts.overhead_ops == 2 + 3 * 2 + 3


def test_bit_planes_are_overhead():
    planes = [dense_group(INPUT, "a", [[1], [1]], bit=bit, exponent=bit) for bit in range(3)]
    counts = measured(program_of(1, [population("a", 2)], planes), [[[7]], [[0]], [[5]]]).inference
    assert (counts.multiply_accumulates, counts.synaptic_ops, counts.dense_ops) == (2 * 2, 5 * 2, 3 * 2)


def test_a_voltage_is_sent_at_every_step_unless_a_recording_shows_otherwise():
    relay = population("a", 1, dv=4096, reset="none", fires=False, payload_shift=6, payload_limit=127)
    groups = [dense_group(INPUT, "a", [[1]]), dense_group("a", "b", [[1]])]
    program, x = program_of(1, [relay, population("b", 1, depth_steps=2)], groups), [[[1]], [[0]], [[0]]]
    assert measured(program, x).inference.multiply_accumulates == 3
    assert measured(program, x, record=True).inference.multiply_accumulates == 1


@pytest.mark.parametrize("seed", range(25))
def test_operations_equal_those_of_the_expanded_matrices_and_add_over_batches(seed):
    program = generated_program(seed)
    x, emulator = generated_input(program, seed), Emulator(program)
    traces, expected = emulator.run(x, record=True).traces, 0
    sent = {INPUT: encode(program.input, x)[0], BIAS: np.ones((*x.shape[:2], 1))}
    for p in program.populations:
        trace = traces[p.name]
        sent[p.name] = trace.spikes if p.payload_shift is None else trace.voltage >> p.payload_shift
    for group in program.groups:
        values = sent[group.source] if group.bit is None else sent[group.source] >> group.bit & 1
        expected += ((values != 0) * 1 @ (group.wiring.to_sparse().toarray() != 0).T).sum()
    first, second = (
        Activity.of(program, part, emulator.run(part, record=True)) for part in (x[:, :1], x[:, 1:])
    )
    report = cost(program, first + second)
    assert report.inference.synaptic_ops == pytest.approx(expected / x.shape[1])
    json.dumps(dataclasses.asdict(report), allow_nan=False)


def test_a_result_for_other_input_is_refused():
    program = two_layers()
    with pytest.raises(InputError, match="not of this program and input"):
        Activity.of(program, SPIKES[:2], Emulator(program).run(SPIKES))
