import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from scipy import stats
from torch import nn

import neurodyn as nd
from neurodyn.checking.scoring import allowed_drop, interval, paired_difference
from neurodyn_exporters.ops import Neuron
from small_networks import chain, leaky, mlp, spikes

X = spikes((200, 25, 16))
QUICK = {"on": "float,fixed"}


def own_labels(network, x):
    return nd.Reference(network).run(x.swapaxes(0, 1)).output.sum(axis=0).argmax(axis=1)


def task_of(network, x=X, **options):
    """A task that float gets entirely right."""
    return nd.Classification(x, own_labels(network, x), **{"calibration": x[::2]} | options)


def only(report, kind):
    assert not report.passed
    (failure,) = (failure for failure in report.failures if failure.kind == kind)
    assert failure.message in str(report)
    return failure


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = (
        nn.Linear(16, 24),
        snn.Leaky(0.9, init_hidden=True),
        nn.Linear(24, 4),
        snn.Leaky(0.9, init_hidden=True),
    )
    for linear in layers[::2]:
        linear.weight.data = linear.weight.data * 3 + 0.05
    return nn.Sequential(*layers)


def test_a_model_passes_on_every_simulator(model):
    network = nd.export(model, X[0, :1])
    x = X[:40]
    task = task_of(network, x, shifted={"denser": (spikes(x.shape, 0.3), own_labels(network, x))})
    report = nd.check(model, task, on="snntorch,float,onnx,fixed,lava", max_drop=0.2)
    found = json.loads(report.to_json())
    assert found["passed"]
    assert found["stock_only"]
    assert (
        list(found["scores"])
        == list(found["conditions"]["denser"])
        == ["snntorch", "float", "onnx", "fixed", "lava"]
    )
    assert found["scores"]["snntorch"] == found["scores"]["float"] == found["scores"]["onnx"] == 1
    assert found["scores"]["lava"] == found["scores"]["fixed"]
    assert found["conditions"]["denser"]["float"] < 1
    assert all(condition["lava_equal"] for condition in found["details"])


def test_the_measures_are_those_of_running_both_by_hand():
    network = mlp(16, 24, 6)
    program = nd.compile(network, nd.get_target("loihi2").with_bits(weight=4), X[::2].swapaxes(0, 1))
    report = nd.check(network, task_of(network, batch_size=64), program=program, **QUICK)
    expected, found = (
        s.run(X.swapaxes(0, 1), record=True) for s in (nd.Reference(network), nd.Emulator(program))
    )
    counts = expected.output.sum(axis=0), found.output.sum(axis=0)
    comparison, layer = report.details[0].comparison, report.deployment.layers[0]
    assert comparison.equal_decisions == pytest.approx((counts[0].argmax(1) == counts[1].argmax(1)).mean())
    assert comparison.output_error == pytest.approx(np.abs(counts[0] - counts[1]).sum() / counts[0].sum())
    assert comparison.difference.estimate == pytest.approx(comparison.equal_decisions - 1)
    assert layer.fixed_rate == pytest.approx(found.traces["lif0"].spikes.mean())
    assert layer.dead == (~found.traces["lif0"].spikes.any(axis=(0, 1))).sum()
    assert (
        layer.first_difference
        == (expected.traces["lif0"].spikes != found.traces["lif0"].spikes)[:, :64].any(axis=(1, 2)).argmax()
    )


def test_a_planted_overflow_fails_only_where_it_is_required():
    network = chain((np.full((2, 16), 0.1), leaky()), ([[-40, -40], [1, 0]], leaky(0.99)))
    quiet = spikes(X.shape, 0.03)
    loud = np.ones((8, 400, 16), np.float32)
    task = task_of(network, quiet, shifted={"loud": (loud, own_labels(network, loud))})
    reported = nd.check(network, task, max_drop=1, **QUICK)
    assert reported.passed
    assert reported.details[1].comparison.overflows
    failure = only(nd.check(network, task, max_drop=1, require=["loud"], **QUICK), "overflow")
    assert (failure.layer, failure.cause) == ("lif1", "current")
    assert "wraps" in failure.message
    assert "Calibrate" in failure.message


@pytest.mark.parametrize("cause", ["leak", "weights", "threshold"])
def test_a_coarse_format_fails_and_is_named(cause):
    """Only the second layer has values that the narrowed target cannot hold."""
    weights = np.random.default_rng(0).normal(0.02, 0.2, (8, 16))
    network = chain((2 * np.eye(16), leaky(0.5, "zero")), (weights, leaky(0.87, "zero")))
    bits = {"leak": {"leak": 1}, "weights": {"weight": 2}, "threshold": {"threshold": 1}}[cause]
    failure = only(
        nd.check(network, task_of(network), target=nd.get_target("loihi2").with_bits(**bits), **QUICK), "drop"
    )
    assert (failure.layer, failure.cause) == ("lif1", cause)


def test_a_clipped_input_fails_and_is_named():
    network, x = mlp(16, 8), np.random.default_rng(0).normal(size=(100, 25, 16))
    failure = only(nd.check(network, task_of(network, x, calibration=x / 100), **QUICK), "drop")
    assert (failure.layer, failure.cause) == ("lif0", "input")
    assert "clips" in failure.message


def test_an_oversized_fan_in_fails_and_is_named():
    network, x = mlp(5000, 3), spikes((6, 5, 5000))
    failure = only(nd.check(network, task_of(network, x), target="loihi1", max_drop=1, **QUICK), "fit")
    assert (failure.layer, failure.cause) == ("lif0", "input axons")
    assert "4,096" in failure.message


@pytest.mark.filterwarnings("ignore::neurodyn.PortabilityWarning")
def test_the_wrong_reset_rule_fails_against_the_source_model(model, tmp_path):
    nd.export(model, X[0, :1]).save(tmp_path / "net.nir")
    wrong = nd.load(tmp_path / "net.nir", reset="zero")
    failure = only(
        nd.check(model, task_of(wrong), network=wrong, on="snntorch,float,fixed", max_drop=1), "export"
    )
    assert (failure.layer, failure.cause) == ("1", "reset")
    assert "'subtract'" in failure.message


def test_one_bit_between_lava_and_the_emulator_fails(monkeypatch):
    network, load = mlp(16, 8, 4), nd.Lava.load

    def load_with_another_decay(self, program):
        first, second = program.populations
        load(self, replace(program, populations=(replace(first, dv=first.dv - 1), second)))

    monkeypatch.setattr(nd.Lava, "load", load_with_another_decay)
    report = nd.check(network, task_of(network, X[:4]), max_drop=1)
    assert only(report, "lava").layer == "lif0"
    assert report.details[0].lava_equal is False


def test_data_without_labels_is_judged_by_agreement():
    network, task = mlp(16, 24, 6), nd.Classification(X, calibration=X)
    report = nd.check(network, task, target=nd.get_target("loihi2").with_bits(weight=2), **QUICK)
    assert (report.metric, report.scores["float"], report.passed) == ("agreement", 1, False)
    assert report.scores["fixed"] == pytest.approx(report.details[0].comparison.equal_decisions)


def test_a_stateful_policy_is_judged_at_the_chips_latency():
    """The linear rule, through three memoryless layers. It balances at once, but not three steps late."""
    rule = 1000 * np.array([[0, 0, -0.1, -0.5], [0, 0, 0.1, 0.5]])
    relay = leaky(0, "zero", threshold=0.5)
    network = chain((rule / 50, leaky(0, "zero", threshold=0.1)), *[(np.eye(2), relay)] * 7)
    report = nd.check(network, nd.cartpole(), limit=10, **QUICK)
    assert report.scores["float"] > 2 * report.scores["float-delayed"]
    assert report.details[0].comparison.difference.baseline == "float-delayed"
    assert report.passed
    assert "latency of 8 steps" in report.cautions[0] in str(report)


def test_a_silent_network_passes_with_cautions():
    report = nd.check(mlp(16, 8, 4, threshold=100.0), nd.Classification(X), **QUICK)
    assert "no neuron fires in layer 'lif0', 'lif1'" in report.cautions[0]
    assert "same answer" in report.cautions[1]
    assert not nd.check(mlp(16, 24, 6), nd.Classification(X), **QUICK).cautions


def test_a_model_that_answers_with_its_last_step_is_read_there():
    network = replace(chain((np.eye(2), Neuron(0, emits="voltage"))), readout="last")
    x, y = np.zeros((10, 5, 2)), np.arange(10) % 2
    x[np.arange(10), :-1, 1 - y] = x[np.arange(10), -1, y] = 1
    assert nd.check(network, nd.Classification(x, y), **QUICK).scores == {"float": 1, "fixed": 1}


def test_a_single_output_is_a_logit_and_a_limit_spans_sorted_data():
    network, x = chain(([[1]], Neuron(0, emits="voltage"))), np.linspace(-1, 1, 100).reshape(100, 1, 1)
    task = nd.Classification(x, np.arange(100) >= 50, calibration=x)
    outcome = task.evaluate(nd.Reference(network), limit=10)
    assert outcome.scores.all()
    assert outcome.decisions.tolist() == [0] * 5 + [1] * 5


def test_intervals():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 30))
    found, expected = (
        paired_difference("float", a, b, binary=False),
        stats.ttest_rel(b, a).confidence_interval(),
    )
    assert (found.low, found.high) == pytest.approx(expected)
    # One pair in a hundred is lost, so the true difference is -0.01.
    intervals = [
        paired_difference("float", np.ones(200), 1.0 * (rng.random(200) > 0.01), binary=True)
        for _ in range(500)
    ]
    assert np.mean([found.low <= -0.01 <= found.high for found in intervals]) >= 0.94


def test_each_score_has_its_own_interval():
    returns = np.random.default_rng(0).normal(size=30)
    assert interval(returns, binary=False) == pytest.approx(
        stats.ttest_1samp(returns, 0).confidence_interval()
    )
    for right in (0, 7, 30):
        exact = stats.binomtest(right, 30).proportion_ci()
        assert interval(1.0 * (np.arange(30) < right), binary=True) == pytest.approx(exact)


def test_the_bound_is_on_fixed_points_error_in_text_page_and_json():
    network, narrow = mlp(16, 24, 6), nd.get_target("loihi2").with_bits(weight=3)
    task = task_of(network, shifted={"few": (X[:50], own_labels(network, X[:50]))})
    report = nd.check(network, task, target=narrow, **QUICK)
    found = json.loads(report.to_json())
    assert found["error_bound"] == found["details"][0]["error_bound"]
    for row, samples in zip(found["details"], (200, 50), strict=True):
        bound, wrong = row["error_bound"], round(samples * (1 - row["scores"]["fixed"]))
        assert (bound["errors"], bound["samples"], bound["confidence"]) == (wrong, samples, 0.95)
        assert wrong > 0
        assert stats.binom.cdf(wrong, samples, bound["upper"]) == pytest.approx(0.05)
    for text in (str(report), report.to_html()):
        assert f"at most {found['error_bound']['upper']:.2%} with 95% confidence" in text
        assert found["error_bound"]["assumes"] in text


def test_there_is_no_bound_without_labels_or_fixed_point_or_for_partial_credit():
    class Graded(nd.Classification):
        def evaluate(self, *arguments):
            outcome = super().evaluate(*arguments)
            return replace(outcome, scores=0.5 * outcome.scores)

    network = mlp(16, 4)
    for report in (
        nd.check(network, nd.Classification(X), **QUICK),
        nd.check(network, task_of(network), on="float"),
        nd.check(network, Graded(X, own_labels(network, X)), **QUICK),
    ):
        assert report.to_dict()["error_bound"] is None
        assert "confidence" not in str(report)


def test_a_failed_drop_attributes_once(monkeypatch):
    from neurodyn.checking import diagnosis

    calls, run_rounded = [], diagnosis.run_rounded

    def counted(causes, circuit, program, layers, x):
        calls.append((*causes, *layers))
        return run_rounded(causes, circuit, program, layers, x)

    monkeypatch.setattr(diagnosis, "run_rounded", counted)
    network = mlp(16, 24, 6)
    only(
        nd.check(network, task_of(network), target=nd.get_target("loihi2").with_bits(weight=2), **QUICK),
        "drop",
    )
    assert len(calls) == len(set(calls)) > 0


def test_the_allowed_drop():
    assert allowed_drop(None, "accuracy", 0.9) == 0.01
    assert allowed_drop(None, "return", -200) == allowed_drop("10", "return", 50) == 10
    assert allowed_drop("2%", "accuracy", 0.5) == 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "float,loihi"}, "no simulator 'loihi'"),
        ({"on": "snntorch"}, "needs the model"),
        ({"require": ["windy"]}, "no condition 'windy'"),
        ({"max_drop": -1}, "at least 0"),
        ({"max_drop": 5}, "write 5% or 0.05"),
        ({"on": "float", "sweep": True}, "add fixed"),
        ({"target": "truenorth"}, "unknown target"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(nd.InputError, match=message):
        nd.check(mlp(16, 4), nd.Classification(X), **options)


def test_the_sweep_falls_with_the_bits(tmp_path):
    network = mlp(16, 24, 6, beta=0.7)
    sweep = nd.precision_sweep(
        network, task_of(network), bits={"weight": (2, 8), "leak": (1, 12), "threshold": (1, 17)}
    )
    assert sweep.baseline == 1
    for narrow, wide in (scores.values() for scores in sweep.scores.values()):
        assert narrow < wide - 0.1
    sweep.save(tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_checking_a_file_never_imports_torch(tmp_path):
    mlp(16, 4, reset="zero").save(tmp_path / "net.nir")
    script = (
        "import sys, numpy as np, neurodyn as nd\n"
        "report = nd.check(nd.load('net.nir'), nd.Classification(np.ones((5, 9, 16))), on='fixed')\n"
        "assert report.to_html() and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
