"""The delayed-memory XOR task, its default network and its run folder."""

import numpy as np
import pytest

import neurodyn as nd
from neurodyn import xor
from neurodyn.tasks.xor import Stream


@pytest.fixture(scope="module")
def run():
    return nd.train("xor")


def error(task, simulator):
    return 1 - task.evaluate(simulator).scores.mean()


@pytest.mark.parametrize("duration", [1000, 1500, 2000, 2500, 3000])
def test_the_papers_counts_fit_in_the_duration(duration):
    x, y = Stream(duration, cues=200).draw()
    assert x[..., :2].sum() == 300
    assert x[..., 2].sum() == len(y) == 200
    assert duration - 200 < x[..., 0].size <= duration
    assert x.sum(axis=2).max() == 1


def test_labels_follow_the_pulses_before_the_cue():
    for trial, label in zip(*Stream(3000).draw(), strict=True):
        (cue,) = np.flatnonzero(trial[:, 2])
        signs = [plus - minus for plus, minus, _ in trial[:cue] if plus or minus]
        assert label == (0 if len(signs) == 1 else 1 if signs[0] == signs[1] else 2)
        assert trial[cue + 1 :].tolist() == [[0, 0, 0]] * 2


def test_there_are_94_distinct_inputs_and_test_trials_repeat_training_ones():
    task = xor()
    seen, scored = ({x.tobytes() for x in part.read().x} for part in (task.training, task.scored))
    # A pulse on one of 7 steps, or two on any pair of them but the first with the last.
    assert len(seen) == 7 * 2 + (21 - 1) * 4
    assert scored <= seen


def test_the_first_four_fifths_train():
    task, (x, y) = xor(3, duration=2000), Stream(2000, seed=3).draw()
    np.testing.assert_array_equal(task.training.read().x, x[:160])
    np.testing.assert_array_equal(task.scored.labels, y[160:])
    assert not np.array_equal(xor(4, duration=2000).scored.labels, y[160:])


def test_a_longer_delay_moves_only_the_cue():
    task = xor(duration=500)
    (plain,), (delayed,) = task.inputs(), task.inputs(condition="delay+5")
    np.testing.assert_array_equal(delayed, np.concatenate([plain[:7], 0 * plain[:5], plain[7:]]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xor(duration=500, cues=200), "leave 2.5 for each of 200 cues.*at least 1000"),
        (lambda: xor(duration=999, cues=200), "at least 1000"),
        (lambda: xor(duration=49), "50 or more"),
        (lambda: xor(duration=10**12), "limit"),
        (lambda: xor(duration=2000.5), "duration must be a whole number"),
        (lambda: xor(cues=0), "cues must be"),
        (lambda: xor(seed=-1), "seed must be"),
        (lambda: nd.train("xor", encoder=nd.encoders.Static(4)), "leave out the encoder"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(nd.InputError, match=message):
        make()


@pytest.mark.parametrize("seed", range(3))
def test_the_default_network_errs_under_two_percent_in_float_and_fixed_point(seed):
    run = nd.train("xor", seed=seed)
    program = nd.compile(run.network, calibration=run.task.calibration())
    assert error(run.task, nd.Reference(run.network)) < 0.02
    assert error(run.task, nd.Emulator(program)) < 0.02


def test_the_default_network_errs_under_two_percent_in_lava(run):
    with nd.Lava(nd.compile(run.network, calibration=run.task.calibration())) as lava:
        assert error(run.task, lava) < 0.02


def test_a_network_whose_state_is_cleared_at_the_cue_can_only_guess(run):
    (x,) = run.task.inputs()
    decisions = run.task.decide(nd.Reference(run.network).run(x[-3:]).output)
    assert len(set(decisions)) == 1
    assert np.mean(decisions == run.task.scored.labels) < 0.6


def test_a_saved_run_and_its_network_are_scored_as_before(run, tmp_path):
    run.save(tmp_path / "run")
    loaded, data = nd.load_run(tmp_path / "run"), tmp_path / "run/task/test.npz"
    simulator = nd.Reference(loaded.network)
    for task in (loaded.task, loaded.task_for(data)):
        assert task.conditions == run.task.conditions
        for condition in task.conditions:
            expected = run.task.evaluate(nd.Reference(run.network), condition)
            np.testing.assert_array_equal(task.evaluate(simulator, condition).scores, expected.scores)
    assert nd.task_for(loaded.network, data).readout is nd.readouts.last_step
