from dataclasses import replace

import pytest

import neurodyn as nd
from neurodyn.studies.dynamics import STUDY
from neurodyn.studies.results import Results
from neurodyn.studies.study import Outcome
from neurodyn.studies.summary import Verdict


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return nd.reproduce("dynamics", tmp_path_factory.mktemp("dynamics"), quick=True, jobs=1)


def verdict(summary, words):
    (claim,) = (claim for claim in summary.claims if words in claim.statement)
    return claim.verdict


def summary_of(finished):
    return STUDY.summarise(STUDY.quick, Results(finished, [], {}))


def test_the_quick_study_reaches_the_verdicts_of_the_full_one(report):
    assert not report.failed
    assert [plot.name for plot in report.summary.figures] == ["table-4", "scales", "profile"]
    expected = {
        "largest Lyapunov": Verdict.REPRODUCED,
        "(AIS) is as in Table 4": Verdict.PARTLY,
        "bottleneck": Verdict.CONFOUNDED,
        "still high": Verdict.NOT_REPRODUCED,
        "valley": Verdict.PARTLY,
    }
    assert {words: verdict(report.summary, words) for words in expected} == expected


@pytest.mark.parametrize(
    ("column", "change", "words", "expected"),
    [
        (
            "lambda_max",
            lambda row, delta: row["lambda_max"] + 0.011,
            "largest Lyapunov",
            Verdict.NOT_REPRODUCED,
        ),
        ("histogram_entropy", lambda row, delta: delta, "bottleneck", Verdict.REPRODUCED),
        ("storage", lambda row, delta: delta, "bottleneck", Verdict.NOT_REPRODUCED),
        ("entropy", lambda row, delta: float(delta == 2), "still high", Verdict.REPRODUCED),
        ("centroid", lambda row, delta: 10 - delta, "valley", Verdict.NOT_REPRODUCED),
    ],
)
def test_verdicts_follow_the_measurements(report, column, change, words, expected):
    def changed(trial, row):
        return {**row, column: change(row, {**trial.parameters, **row}["delta"])} if column in row else row

    finished = [(t, Outcome([changed(t, row) for row in o.rows])) for t, o in report.results.finished]
    assert verdict(summary_of(finished), words) == expected


def test_missing_trials_are_not_tested(report):
    assert {claim.verdict for claim in summary_of([]).claims} == {Verdict.NOT_TESTED}
    assert len(summary_of(report.results.finished[::2]).figures) == 3


def test_only_the_controls_depend_on_the_seed(report):
    first = {trial["part"]: (trial, outcome) for trial, outcome in report.results.finished if trial.seed == 0}
    for part, (trial, outcome) in first.items():
        same = STUDY.run(STUDY.quick, replace(trial, seed=1), {}).rows == outcome.rows
        assert same != part.startswith("random")
