"""The xor study: its grid, network, training, measurements and verdict rules."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurodyn as nd
from neurodyn.studies.results import Results
from neurodyn.studies.study import Outcome, Trial
from neurodyn.studies.summary import Verdict
from neurodyn.studies.xor import STUDY
from neurodyn.studies.xor.bounds import bound_at
from neurodyn.studies.xor.claims import claims
from neurodyn.studies.xor.design import Settings, sweeps, trials
from neurodyn.studies.xor.network import build, fit, trace, weight_matrices
from neurodyn.studies.xor.trial import best_correlation, parts, run_trial
from neurodyn.tasks.xor import Stream

SMALL = Settings(seeds=6, durations=(1000, 2000, 3000), widths=(2, 4, 6), depths=(2, 4, 8))


def test_the_grid_is_the_papers_with_its_count_of_cues_where_there_is_room():
    count, rate, width = sweeps(Settings())
    assert {t: p["cues"] for t, p in count.points.items()} == dict.fromkeys(range(1000, 3001, 500), 200)
    assert {t: p["cues"] for t, p in rate.points.items()} == {t: t // 10 for t in range(500, 3001, 500)}
    assert list(width.points.values()) == [{"duration": 2000, "cues": 200, "width": w} for w in (2, 4, 6, 8)]
    grid = list(map(str, trials(Settings())))
    assert len(grid) == len(set(grid)) == (5 + 5 + 3) * 4 * 10


def test_the_network_is_the_spike_response_model():
    (x, _), _, _ = parts(Stream(500), 5)
    model = build(4, 3, 3, seed=1)
    *layers, head = weight_matrices(model)
    spikes = x.astype(float)
    for weights in layers:
        current, spikes = spikes @ weights.T, np.zeros((*x.shape[:2], 4))
        for t in range(len(x)):
            epsilon = sum(0.9 ** (t - s) * current[s] for s in range(t + 1))
            eta = sum(-(0.9 ** (t - s - 1)) * spikes[s] for s in range(t))
            spikes[t] = epsilon + eta > 1
    assert spikes.any()
    expected = sum(0.9 ** (9 - t) * spikes[t] for t in range(10)) @ head.T
    output = nd.accelerate(model)(torch.as_tensor(x)).detach()
    np.testing.assert_allclose(trace(output), expected, atol=1e-5)
    np.testing.assert_allclose(trace(output.numpy()), expected, atol=1e-5)


def test_training_is_torchs_adam_with_a_lower_rate_for_the_middle_layers():
    (x, y), _, _ = parts(Stream(500), 5)
    ours, theirs = build(4, 4, 3, seed=0), build(4, 4, 3, seed=0)
    fit(ours, x, y, epochs=5, learning_rate=0.02)
    first, *middle, head, bias = theirs.parameters()
    optimiser = torch.optim.Adam([{"params": [first, head, bias]}, {"params": middle, "lr": 0.02 / 3}], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 5)
    for _ in range(5):
        optimiser.zero_grad()
        scores = trace(nd.accelerate(theirs)(torch.as_tensor(x)))
        torch.nn.functional.cross_entropy(scores, torch.as_tensor(y)).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), atol=1e-5, rtol=0)


def test_the_ceiling_is_the_best_of_all_functions():
    rng = np.random.default_rng(0)
    kinds, signs = rng.integers(5, size=30), rng.choice([-1, 1], 30)
    best = max(np.mean(np.array(f)[kinds] * signs) for f in itertools.product((-1, 1), repeat=5))
    assert best_correlation(rng.normal(size=(4, 5, 3))[:, kinds], signs) == pytest.approx(best)


@pytest.mark.parametrize(("steps", "distinct"), [(5, 8), (10, 94), (15, 284)])
def test_the_counts_of_distinct_inputs_on_the_page(steps, distinct):
    x, _ = Stream(20_000 * steps, 20_000).draw()
    assert len({trial.tobytes() for trial in x}) == distinct


def test_the_bound_is_that_of_the_training_trials():
    bound = bound_at({"duration": 2000, "cues": 200, "width": 4})
    assert float(bound.rademacher.printed) == pytest.approx(818.650988)
    assert float(bound.gap) == pytest.approx(2 + 3 * math.sqrt(math.log(40) / 320))


def test_a_trial_learns_the_task_and_fits_some_of_the_signs():
    trial = Trial(0, {"duration": 2000, "cues": 200, "width": 8, "depth": 2})
    rows = run_trial(Settings(), trial, {}).rows
    assert [row["arithmetic"] for row in rows] == ["float", "fixed"]
    for row in rows:
        assert row["fresh_error"] < 0.1
        assert row["gap"] == row["fresh_error"] - row["train_error"]
        assert 0.1 < row["rademacher"] <= row["ceiling"] < 1
    assert run_trial(Settings(), trial, {}).rows == rows


def verdicts(gap, noise=0.002, fixed=0.0):
    """Of made-up results, whose gap is a function of the trial."""
    rng, finished = np.random.default_rng(0), []
    for trial in trials(SMALL):
        value = gap(trial) + noise * rng.normal()
        rows = [
            {"arithmetic": name, "gap": value + offset}
            for name, offset in (("float", 0), ("fixed", fixed + noise * rng.normal()))
        ]
        finished.append((trial, Outcome(rows)))
    return [claim.verdict for claim in claims(SMALL, Results(finished, [], {}))]


def test_the_papers_observations_would_be_reproduced():
    found = verdicts(lambda trial: 0.3 - 0.03 * math.log2(trial["depth"]) - 0.02 * trial["width"])
    assert found == [Verdict.REPRODUCED] * 3 + [Verdict.FAILS, Verdict.HOLDS]


def test_other_trends_would_not():
    found = verdicts(lambda trial: 0.01 * trial["depth"] + trial["duration"] / 1e4, fixed=0.05)
    assert found == [Verdict.NOT_REPRODUCED] * 3 + [Verdict.FAILS] * 2


def test_a_curved_fall_is_partly_reproduced():
    assert verdicts(lambda trial: 1 / trial["width"] ** 2)[1] == Verdict.PARTLY


def test_noise_is_inconclusive():
    found = verdicts(lambda trial: (-1) ** trial.seed * math.prod(trial.parameters.values()) / 1e7)
    assert found[:3] == [Verdict.INCONCLUSIVE] * 3


@pytest.mark.parametrize("settings", [SMALL, replace(SMALL, durations=(500,), depths=(2,))])
def test_a_report_without_results_tests_nothing(settings):
    summary = STUDY.summarise(settings, Results([], trials(settings), {}))
    assert [claim.verdict for claim in summary.claims[:3]] == [Verdict.NOT_TESTED] * 3
    assert not summary.figures


def test_a_small_sweep_writes_its_page(tmp_path):
    settings = {"durations": (500,), "widths": (2,), "depths": (1, 3), "epochs": 5, "sign_epochs": 5}
    report = nd.reproduce("xor", tmp_path, seeds=2, jobs=1, settings=settings)
    assert (report.total, report.failed) == (8, 0)
    page = (tmp_path / "report.md").read_text()
    for part in ("## Derivation", "## Errata", "(vacuous)", "task.png", "gaps.png", "bounds.png"):
        assert part in page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depths": (0,)}, "depths must be from 1"),
        ({"widths": (10**6,)}, "widths must be from 1"),
        ({"durations": (20,)}, "too few"),
        ({"cues": 1}, "cues must be"),
        ({"target": "loihi9"}, "loihi9"),
    ],
)
def test_bad_settings_are_refused(tmp_path, change, message):
    with pytest.raises(nd.InputError, match=message):
        nd.reproduce("xor", tmp_path / "out", settings=change)
