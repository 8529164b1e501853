import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurodyn as nd
from neurodyn.studies.pac_bayes import STUDY
from neurodyn.studies.pac_bayes.design import Settings, bayesian, own_prior, plain
from neurodyn.studies.pac_bayes.published import TABLE_18, TABLE_19
from neurodyn.studies.pac_bayes.trial import gradient_norms
from neurodyn.studies.plan import make_plan
from neurodyn.studies.results import Results
from neurodyn.studies.study import Outcome, Trial
from neurodyn.studies.summary import Verdict

TINY = replace(STUDY.quick, epochs=2, gradient_epochs=1, hidden=32, gibbs_draws=3)


@pytest.fixture(scope="module")
def plan():
    return make_plan(STUDY, TINY)


def row_of(plan, parameters):
    return STUDY.run(plan.trial_settings, Trial(0, parameters), plan.data).rows[0]


def verdicts(bayesian_row, gradient_row):
    """The verdicts on made-up results, by a word of each statement."""
    rng, finished = np.random.default_rng(0), []
    for trial in STUDY.trials(Settings()):
        if trial["network"] == "bayesian":
            row = bayesian_row(trial["delta"], trial["prior"])._asdict() | {"gibbs_test_error": 0.1}
        else:
            row = gradient_row(trial["delta"], trial["matched"])._asdict()
        finished.append((trial, Outcome([{k: v * rng.normal(1, 1e-4) for k, v in row.items()}])))
    claims = STUDY.summarise(Settings(), Results(finished, [], {})).claims
    return lambda word: next(claim.verdict for claim in claims if word in claim.statement)


def test_the_priors_are_the_papers():
    assert [own_prior(delta) for delta in (-1.5, -0.25, 0, 0.5, 0.625, 10)] == [5, 2, 0, -4, -5, -5]


def test_the_grid_swaps_priors_and_repeats_no_network():
    points = [trial.parameters for trial in STUDY.trials(Settings(seeds=1))]
    assert len(points) == len({str(point) for point in points}) == 7 + 5 + 6 + 2
    assert bayesian(-1.5, -5) in points
    assert bayesian(2, 5) in points


def test_a_bayesian_trial_reports_the_papers_bound(plan):
    assert (plan.data["train"].shape, len(plan.data["test"])) == ((1257, 64), 540)
    narrow, wide = row_of(plan, bayesian(2.0)), row_of(plan, bayesian(2.0, 5.0))
    slack = np.sqrt((narrow["kl"] + np.log(2 * np.sqrt(1257) / 0.05)) / 2512)
    assert narrow["bound"] == pytest.approx(narrow["train_error"] + slack)
    assert narrow["gibbs_bound"] == pytest.approx(narrow["gibbs_train_error"] + slack)
    # Barely trained, each of the 6,464 weights costs about (5 + 5 - 1) / 2 under the wide prior.
    assert wide["kl"] == pytest.approx(6464 * 4.5, rel=0.05)
    assert narrow["kl"] < wide["kl"] / 3


def test_a_matched_trial_has_the_transitions_amplitude(plan):
    points = (plain(2.0), plain(-1.5, matched=True), plain(-1.5))
    transition, matched, own = (row_of(plan, point)["input_rms"] for point in points)
    assert matched == pytest.approx(transition, rel=1e-5)
    assert own > 50 * transition


def test_gradient_norms_equal_those_of_a_plain_loop_with_sgd():
    model = nd.Architecture((6,), (8,), 3, surrogate="fast_sigmoid").build()
    twin, x, labels = copy.deepcopy(model), 3 * torch.arange(240.0).sin().view(4, 10, 6), torch.arange(10) % 3
    norms = gradient_norms(model, x, labels, Settings(gradient_epochs=3, gradient_learning_rate=0.5))
    optimiser, expected = torch.optim.SGD(twin.parameters(), 0.5), []
    for _ in range(3):
        for neurons in twin[1::2]:
            neurons.reset_mem()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(sum(twin(frame) for frame in x), labels).backward()
        expected.append([torch.nn.utils.clip_grad_norm_(twin.parameters(), np.inf).item()])
        optimiser.step()
    np.testing.assert_allclose(norms, expected, rtol=1e-3)


def test_if_the_encoding_alone_gave_the_papers_tables_they_would_be_reproduced():
    verdict = verdicts(lambda delta, prior: TABLE_18[delta], lambda delta, matched: TABLE_19[delta])
    for word in ("Table 18", "shrinks", "correlation", "lowest bound", "test error", "CV", "mean gradient"):
        assert verdict(word) == Verdict.REPRODUCED, word
    assert verdict("holds") == Verdict.REPRODUCED


def test_if_the_prior_and_the_amplitude_gave_them_the_controls_would_explain_them():
    verdict = verdicts(
        lambda delta, prior: TABLE_18[{5: -1.5, 0: 0, -5: 2}[prior]],
        lambda delta, matched: TABLE_19[2 if matched else delta],
    )
    assert {verdict("shrinks"), verdict("test error"), verdict("CV")} == {Verdict.CONFOUNDED}
    assert verdict("lowest bound") != Verdict.REPRODUCED


def test_opposite_results_are_not_reproduced():
    verdict = verdicts(
        lambda delta, prior: TABLE_18[-1.5 if delta == 2 else 2]._replace(bound=0.05),
        lambda delta, matched: TABLE_19[-1.5 if delta == 2 else 2],
    )
    for word in ("shrinks", "holds", "test error", "CV", "mean gradient"):
        assert verdict(word) == Verdict.NOT_REPRODUCED, word


def test_without_trials_nothing_is_tested():
    summary = STUDY.summarise(TINY, Results([], [], {}))
    assert {claim.verdict for claim in summary.claims} == {Verdict.NOT_TESTED}
    assert not summary.figures


@pytest.mark.parametrize("change", [{"frames": 31}, {"epochs": 0}, {"gibbs_draws": 0}, {"kl_weight": -1}])
def test_bad_settings_stop_the_study_at_once(tmp_path, change):
    with pytest.raises(nd.InputError, match=next(iter(change))):
        nd.reproduce("pac-bayes", tmp_path / "out", settings=change)
