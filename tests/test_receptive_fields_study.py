from dataclasses import replace

import numpy as np
import pytest

import neurodyn as nd
from neurodyn.data.images import load_images
from neurodyn.studies.plan import inputs_of, make_plan
from neurodyn.studies.receptive_fields import STUDY
from neurodyn.studies.receptive_fields.claims import Measured, claims
from neurodyn.studies.receptive_fields.design import (
    AMPLIFIED,
    BASELINE,
    ENCODINGS,
    EXPANSIVE,
    TRANSITION,
    Run,
    Settings,
)
from neurodyn.studies.receptive_fields.figures import mosaic
from neurodyn.studies.receptive_fields.published import TABLE_12, TABLE_13
from neurodyn.studies.receptive_fields.trial import encode, inputs
from neurodyn.studies.results import Results
from neurodyn.studies.study import Outcome
from neurodyn.studies.summary import Verdict

TINY = replace(
    STUDY.quick, seeds=1, patch_size=4, patches=64, held_out=16, hidden=8, epochs=2, sparsities=(0.1,)
)
NAMES = {run: name for name, run in ENCODINGS.items()}


@pytest.fixture(scope="module")
def patches():
    return load_images().patches(100, 4)


def run_study(settings, wanted=None):
    plan = make_plan(STUDY, settings)
    trials = [trial for trial in plan.trials.values() if wanted is None or Run(**trial.parameters) in wanted]
    finished = [
        (trial, STUDY.run(plan.trial_settings, trial, inputs_of(trial, plan.data))) for trial in trials
    ]
    return Results(finished, [], plan.data)


def verdicts(row_of, images="photographs"):
    """The verdicts on made-up results, by a word of each statement."""
    rng, settings = np.random.default_rng(0), Settings(sweep_deltas=(0, 2, 2.6, 3, 5))
    finished = [
        (trial, Outcome([{k: v * rng.normal(1, 1e-3) for k, v in row_of(Run(**trial.parameters)).items()}]))
        for trial in STUDY.trials(settings)
    ]
    found = claims(Measured(settings, Results(finished, [], {"images": images})))
    return lambda word: next(claim.verdict for claim in found if word in claim.statement)


def as_published(run):
    """The paper's row for the run's encoding, whatever its amplitude."""
    name = NAMES.get(Run(run.encoding, run.parameter))
    if not name:
        return {}
    row = TABLE_12[run.sparsity][name]
    return row._asdict() | {"float_r2": 1 - 256 * row.reconstruction_loss}


def test_no_autoencoder_is_trained_twice():
    runs = [Run(**trial.parameters) for trial in STUDY.trials(Settings(seeds=1))]
    # The lambda sweep, the fine sweep less deltas 0 and 2, the attractors, and the controls.
    assert len(runs) == len(set(runs)) == 8 * 5 + 28 * 3 + 16 + 18


def test_patches_are_encoded_as_the_preset_encodes_each_batch(patches):
    preset = nd.encoders.Duffing.preset("receptive-fields", 2.0)
    expected = np.concatenate([preset(patches[:64]), preset(patches[64:])], axis=1)
    np.testing.assert_allclose(encode(TRANSITION, patches, 64, 0), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("control", "other"), [(BASELINE.matched, TRANSITION), (AMPLIFIED, BASELINE)])
def test_a_control_changes_only_the_amplitude(patches, control, other):
    parts = (patches[:80], patches[80:], 64, 0)
    scaled, own = inputs(control, *parts), inputs(control._replace(amplitude="own"), *parts)
    assert np.linalg.norm(scaled[0]) == pytest.approx(np.linalg.norm(inputs(other, *parts)[0]), rel=1e-4)
    gain = np.linalg.norm(scaled[0]) / np.linalg.norm(own[0])
    np.testing.assert_allclose(np.hstack(scaled), gain * np.hstack(own), rtol=1e-4)


def test_a_whole_study_names_its_images_and_leaves_the_data_sets_untested():
    results = run_study(TINY)
    summary, name = STUDY.summarise(TINY, results), "scikit-learn's sample photographs"
    assert set(results.values("images")) == {name}
    assert all(name in text for text in [summary.introduction, *(table.caption for table in summary.tables)])
    assert all(name in plot.figure.get_supxlabel() for plot in summary.figures)
    assert [claim.verdict for claim in summary.claims[-2:]] == [Verdict.NOT_TESTED] * 2
    [baseline], [expansive] = (results.rows(**run._asdict()) for run in (BASELINE, EXPANSIVE))
    assert baseline["input_rms"] == pytest.approx(1 / 4)
    assert baseline["float_r2"] == pytest.approx(1 - 16 * baseline["float_error"], abs=1e-5)
    assert baseline["fixed_error"] == pytest.approx(baseline["float_error"], rel=0.05)
    assert ("refusal" in expansive) != ("fixed_error" in expansive)


def test_stl10_files_give_table_13_a_verdict(tmp_path):
    np.random.default_rng(0).integers(256, size=3 * 96 * 96, dtype=np.uint8).tofile(tmp_path / "train_X.bin")
    settings = replace(TINY, images=str(tmp_path))
    summary = STUDY.summarise(settings, run_study(settings, ENCODINGS.values()))
    cifar, stl = summary.claims[-2:]
    assert cifar.verdict == Verdict.NOT_TESTED != stl.verdict
    assert "of 5 are within 25%, on patches of 4 x 4" in stl.reason
    assert [row[0] for row in summary.tables[-1].rows] == list(TABLE_13)


def test_if_the_encoding_alone_gave_the_papers_table_it_would_be_reproduced():
    verdict = verdicts(as_published, "CIFAR-10")
    for word in ("highest RF std", "no sparsity", "every lambda", "Expansive", "Poisson", "On CIFAR-10"):
        assert verdict(word) == Verdict.REPRODUCED, word
    assert verdict("On STL-10") == verdicts(as_published)("On CIFAR-10") == Verdict.NOT_TESTED


def test_if_the_amplitude_gave_it_the_control_would_explain_it():
    def row_of(run):
        weak = run.amplitude == "transition" or run[:2] in (TRANSITION[:2], ("lorenz", 0.5), ("thomas", 1))
        return {"rf_std": 0.3 if weak else 0.05, "smoothness": 0.9 if weak else 0.2, "float_r2": 0.2}

    verdict = verdicts(row_of)
    for word in ("highest RF std", "no sparsity", "every lambda", "organised", "Lorenz", "Thomas"):
        assert verdict(word) == Verdict.CONFOUNDED, word


@pytest.mark.parametrize(("sign", "expected"), [(1, Verdict.REPRODUCED), (-1, Verdict.NOT_REPRODUCED)])
def test_the_sweeps_claims_follow_its_shape(sign, expected):
    def row_of(run):
        height = {2: 0.4, 2.6: 0.3, 3: 0.4}.get(run.parameter, 0.1) - 0.05 * run.sparsity
        loss = 3 + sign * (run.parameter == 2.6)
        return {
            "rf_std": 1 + sign * height,
            "reconstruction_loss": loss,
            "input_rms": 9 + (run.parameter or 0),
        }

    verdict = verdicts(row_of)
    assert {verdict("has a ridge"), verdict("peak rises"), verdict("loss spikes")} == {expected}


def test_without_trials_nothing_is_tested():
    summary = STUDY.summarise(TINY, Results([], [], {"images": "CIFAR-10", "description": "CIFAR-10"}))
    assert {claim.verdict for claim in summary.claims} == {Verdict.NOT_TESTED}
    assert not summary.figures


def test_a_mosaic_scales_each_filter_alone():
    tiles = mosaic(np.array([[1, 2, 3, -4], [0, 0, 0, 0], [0, 0, 0, 9], [5, 0, 0, 0]]))
    assert tiles.shape == (8, 8)
    assert tiles[:2, :2].tolist() == [[0.25, 0.5], [0.75, -1]]
    assert (tiles[0, 3], tiles[1, 7], tiles[3, 0]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": "no/such/folder"}, "there are no images"),
        ({"target": "no-such-chip"}, "no-such-chip"),
        ({"sparsities": "0,-1"}, "reward spikes"),
        ({"held_out": 0}, "held_out must be"),
        ({"patch_size": 500}, "smaller patches"),
    ],
)
def test_bad_settings_stop_the_study_at_once(tmp_path, change, message):
    with pytest.raises(nd.NeurodynError, match=message):
        nd.reproduce("receptive-fields", tmp_path / "out", quick=True, settings=change)


def test_a_target_file_is_in_the_key_and_a_trial_does_not_open_it(tmp_path):
    chip, plans = tmp_path / "chip.toml", []
    for bits in (8, 2):
        chip.write_text(f"weight_bits = {bits}\nsynapse_groups = 1")
        plans.append(make_plan(STUDY, replace(TINY, target=str(chip))))
    chip.unlink()
    assert not plans[0].trials.keys() & plans[1].trials.keys()
    trial = next(iter(plans[0].trials.values()))
    wide, narrow = (STUDY.run(p.trial_settings, trial, inputs_of(trial, p.data)).rows[0] for p in plans)
    assert wide["float_error"] == narrow["float_error"]
    assert wide["fixed_error"] != narrow["fixed_error"]


def test_a_missing_or_silent_control_reproduces_nothing():
    without = verdicts(lambda run: as_published(run) if run.amplitude == "own" else {})
    assert {without(word) for word in ("highest RF std", "every lambda", "Expansive")} == {
        Verdict.INCONCLUSIVE
    }

    def row_of(run):
        stable = run[:2] in (("lorenz", 0.5), ("thomas", 1))
        return {"smoothness": 0.9 if stable else 0.1, "float_r2": 0.2 * (run[:2] != ("lorenz", 28))}

    verdict = verdicts(row_of)
    assert (verdict("Lorenz"), verdict("Thomas")) == (Verdict.INCONCLUSIVE, Verdict.REPRODUCED)
