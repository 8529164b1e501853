"""The cross-encoding study: its trials against snnTorch, and its summary on results with known answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.preprocessing import StandardScaler
from snntorch import utils

import neurodyn as nd
from neurodyn.studies.cross_encoding import STUDY, published
from neurodyn.studies.cross_encoding.claims import claims
from neurodyn.studies.cross_encoding.design import DELTAS, LAVA, Settings, prepare, trials
from neurodyn.studies.cross_encoding.scores import Scores
from neurodyn.studies.cross_encoding.tables import tables
from neurodyn.studies.cross_encoding.trial import encoder_for, run_trial, shuffle_frames, split, train
from neurodyn.studies.plan import make_plan
from neurodyn.studies.results import Results
from neurodyn.studies.study import Outcome, Trial
from neurodyn.studies.summary import Verdict

SHORT = Settings(deltas=(-1.5, 2.0), epochs=3, learning_rate=3e-3)
SNN = Trial(0, {"model": "snn", "train_delta": 2.0})


@pytest.fixture(scope="module")
def data():
    return prepare(SHORT)


@pytest.fixture(scope="module")
def rows(data):
    return {row["test_delta"]: row for row in run_trial(SHORT, SNN, data).rows}


def test_the_split_is_torchs_and_the_scaler_sees_only_training_data(data):
    theirs = torch.utils.data.random_split(range(1797), [1257, 269, 271], torch.Generator().manual_seed(44))
    scaler = StandardScaler().fit(data["pixels"][theirs[0].indices])
    for part, subset in zip(split(data, seed=1), theirs, strict=True):
        np.testing.assert_allclose(part.features, scaler.transform(data["pixels"][subset.indices]), atol=1e-4)
        np.testing.assert_array_equal(part.labels, data["labels"][subset.indices])


def test_shuffling_gives_each_sample_its_own_order_of_whole_frames():
    x = np.arange(30 * 4 * 2.0).reshape(30, 4, 2)
    shuffled = shuffle_frames(x, seed=0)
    np.testing.assert_array_equal(np.sort(shuffled, axis=0), x)
    assert (shuffled[..., 1] - shuffled[..., 0] == 1).all()
    assert len({tuple(shuffled[:, sample, 0].argsort()) for sample in range(4)}) == 4


@torch.no_grad()
def test_a_trials_scores_are_those_of_the_plain_snntorch_loop(data, rows):
    trained = train(SHORT, SNN, data)
    x, seen = encoder_for(-1.5)(trained.test.features), encoder_for(2)(split(data, 0)[0].features)
    limit, gain = 4 * np.abs(seen).max(), np.sqrt(np.mean(seen**2) / np.mean(x**2))

    def spikes(model, x):
        utils.reset(model)
        return torch.stack([model(frame) for frame in torch.as_tensor(x)]).numpy()

    for column, given in {"accuracy": x, "matched": x * gain, "saturated": x.clip(-limit, limit)}.items():
        right = spikes(trained.model, given).sum(0).argmax(1) == trained.test.labels
        assert rows[-1.5][column] == pytest.approx(100 * right.mean(), abs=0.8), column
    for layer in (1, 2, 3):
        rate = spikes(trained.model[: 2 * layer], x).mean()
        assert rows[-1.5][f"rate_{layer}"] == pytest.approx(rate, rel=1e-3)
    assert rows[-1.5]["clipped_inputs"] == pytest.approx((np.abs(x) > limit).sum(), rel=0.01)


def test_fixed_point_keeps_the_training_encodings_accuracy(rows):
    assert rows[2]["clipped_inputs"] == 0
    assert rows[2]["accuracy"] > 80
    assert rows[2]["fixed"] == pytest.approx(rows[2]["accuracy"], abs=2)


def test_lava_confirms_the_emulator(data):
    trial = Trial(0, {"model": LAVA, "train_delta": 2.0, "samples": 1})
    (row,) = run_trial(replace(SHORT, epochs=1), trial, data).rows
    assert (row["lava_values"], row["lava_differences"]) == (3 * 30 * 2 * (32 + 32 + 10), 0)
    assert row["lava_clipped"] > 0


@pytest.mark.parametrize("model", ["average-pool", "last-frame"])
def test_a_perceptrons_shortcut_scores_as_the_whole_sequence_does(data, model):
    trial = Trial(0, {"model": model, "train_delta": -1.5})
    trained, row = train(SHORT, trial, data), run_trial(SHORT, trial, data).rows[0]
    whole = trained.model.simulator().run(encoder_for(-1.5)(trained.test.features)).output[-1]
    assert row["accuracy"] == pytest.approx(100 * np.mean(whole.argmax(1) == trained.test.labels))
    assert row["accuracy"] > 80
    assert (row["shuffled"] == row["accuracy"]) == (model == "average-pool")


def invented(settings, outside, matched=None, lava_differences=0):
    """Results in which every cell off the diagonal is outside(model, row), plus a little noise."""
    rng, finished = np.random.default_rng(0), []
    for trial in trials(settings):
        model, own, rows = trial["model"], trial["train_delta"], []
        for delta in settings.deltas if model != LAVA else ():
            row = DELTAS.index(own)
            score = (published.INSIDE[model][row] if delta == own else outside(model, row)) + rng.normal(
                0, 0.1
            )
            same = (
                "accuracy",
                "shuffled",
                "saturated",
                "input_rounded",
                "fixed",
                "fixed_matched",
                "agreement",
            )
            ones = ("input_rms", "epochs", "cpu_seconds", "clipped_inputs", "input_values", "overflows")
            rates = {f"{kind}_{n}": rng.random() for kind in ("rate", "matched_rate") for n in (1, 2, 3)}
            control = {"matched": matched or score, "test_delta": delta}
            rows.append(dict.fromkeys(same, score) | dict.fromkeys(ones, 1) | rates | control)
        in_lava = {
            "lava_samples": 1,
            "lava_values": 9,
            "lava_clipped": 0,
            "lava_differences": lava_differences,
        }
        finished.append((trial, Outcome(rows or [in_lava])))
    return Results(finished, [], {})


def as_published(model, row):
    return published.OUTSIDE[model][row]


@pytest.mark.parametrize(
    ("options", "statement", "verdict"),
    [
        ({}, "in-distribution accuracy", Verdict.REPRODUCED),
        ({}, "OOD accuracy is Table 5's", Verdict.REPRODUCED),
        ({"outside": lambda model, row: 50}, "OOD accuracy is Table 5's", Verdict.NOT_REPRODUCED),
        ({"outside": lambda model, row: 84}, "OOD accuracy is Table 5's", Verdict.PARTLY),
        ({}, "expansive encodings", Verdict.REPRODUCED),
        ({"matched": 90}, "expansive encodings", Verdict.CONFOUNDED),
        ({"outside": lambda model, row: 90 - row}, "expansive encodings", Verdict.NOT_REPRODUCED),
        ({"matched": np.nan}, "expansive encodings", Verdict.INCONCLUSIVE),
        ({}, "LSTMs", Verdict.REPRODUCED),
        ({}, "Averaging", Verdict.PARTLY),
        ({}, "temporal structure", Verdict.NOT_REPRODUCED),
        ({}, "survives fixed point", Verdict.HOLDS),
        ({}, "Lava", Verdict.HOLDS),
        ({"lava_differences": 1}, "Lava", Verdict.FAILS),
    ],
)
def test_verdicts_follow_the_results(options, statement, verdict):
    settings = Settings(seeds=3, models=("snn", "lstm", "average-pool"))
    results = invented(settings, **{"outside": as_published} | options)
    (claim,) = (claim for claim in claims(Scores(settings, results)) if statement in claim.statement)
    assert claim.verdict is verdict


def test_table_10_counts_each_model_once():
    settings = Settings(seeds=2, models=("snn",), lava_deltas=())
    results = invented(settings, as_published)
    frame, model = results.frame(), ["seed", "train_delta"]
    cv = frame.groupby(model).rate_2.agg(lambda rates: rates.std(ddof=0) / rates.mean())
    outside = frame[frame.train_delta != frame.test_delta].groupby(model).accuracy.mean()
    (table,) = (table for table in tables(Scores(settings, results)) if "Table 10" in table.title)
    assert table.rows[1][table.header.index("Over 24 models")] == f"{pearsonr(cv, outside).statistic:.3f}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kept", [slice(0), slice(1), slice(-5, -4), slice(None, None, 7)])
def test_any_trials_may_be_missing(kept):
    settings = Settings(seeds=2, models=("snn", "rnn"))
    results = Results(invented(settings, as_published).finished[kept], [], {})
    verdicts = {
        claim.verdict for claim in STUDY.summarise(settings, results).claims if "Lava" not in claim.statement
    }
    assert verdicts <= {Verdict.NOT_TESTED, Verdict.INCONCLUSIVE}


def test_the_study_runs_and_reports(tmp_path):
    settings = {"deltas": "2,-1", "epochs": 1, "models": "snn,rnn", "hidden": "8", "learn_threshold": "true"}
    report = nd.reproduce("cross-encoding", tmp_path, quick=True, seeds=1, jobs=1, settings=settings)
    assert not report.failed
    assert len(report.results.rows()) == 2 * 2 * 2
    assert report.summary.claims[0].verdict is Verdict.NOT_TESTED
    assert len(list((tmp_path / "figures").glob("*.png"))) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deltas": "2"}, "two or more different"),
        ({"deltas": "1,2,2"}, "two or more different"),
        ({"epochs": 0}, "epochs must be"),
        ({"beta": 2}, "beta must be"),
        ({"headroom": 0.5}, "headroom must be"),
        ({"target": "loihi9"}, "loihi9"),
    ],
)
def test_bad_settings_are_refused_before_any_trial(tmp_path, settings, message):
    with pytest.raises(nd.NeurodynError, match=message):
        nd.reproduce("cross-encoding", tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists()


def test_a_target_file_is_in_the_key_and_a_trial_does_not_open_it(tmp_path):
    chip, plans = tmp_path / "chip.toml", []
    for bits in (8, 2):
        chip.write_text(f"weight_bits = {bits}\nsynapse_groups = 1")
        plans.append(make_plan(STUDY, replace(SHORT, target=str(chip))))
    chip.unlink()
    assert not plans[0].trials.keys() & plans[1].trials.keys()
    assert run_trial(plans[1].trial_settings, SNN, plans[1].data).rows[1]["agreement"] < 95
