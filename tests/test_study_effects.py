import pandas as pd
import pytest

from neurodyn.studies.effects import estimate, judge, mostly_removed, rank_correlation
from neurodyn.studies.summary import Verdict

UP, DOWN, NOISE = pd.Series([1.0, 1.1, 0.9]), pd.Series([-1.0, -1.1, -0.9]), pd.Series([1.0, -1.0, 0.5])
MISSING = pd.Series(dtype=float)


@pytest.mark.parametrize(
    ("effects", "verdict"),
    [
        ([UP, UP], Verdict.REPRODUCED),
        ([UP, NOISE], Verdict.INCONCLUSIVE),
        ([UP[:1]], Verdict.INCONCLUSIVE),
        ([UP, DOWN], Verdict.PARTLY),
        ([NOISE, DOWN], Verdict.NOT_REPRODUCED),
        ([UP, UP - MISSING], Verdict.NOT_TESTED),
        ([], Verdict.NOT_TESTED),
    ],
)
def test_verdicts_and_a_control_changes_only_a_reproduced_one(effects, verdict):
    assert judge(effects) == verdict
    assert judge(effects, explained=True) == (
        Verdict.CONFOUNDED if verdict == Verdict.REPRODUCED else verdict
    )


def test_a_seed_that_one_side_lacks_drops_out():
    difference = estimate(UP - DOWN[1:2])
    assert (difference.mean, difference.count) == (2.2, 1)


def test_a_control_must_clearly_remove_over_half():
    assert mostly_removed(UP, 0.3 * UP)
    assert not any(mostly_removed(UP, remaining) for remaining in (0.6 * UP, NOISE, MISSING))


def test_rank_correlation_is_within_each_seed():
    first = [pd.Series({0: value, 1: value, 2: value, 3: 7.0}) for value in (1.0, 2.0, 3.0)]
    second = [pd.Series({0: a, 1: b, 3: a}) for a, b in ((90.0, 1.0), (5.0, 3.0), (4.0, 2.0))]
    assert rank_correlation(first, second).to_dict() == pytest.approx({0: -1, 1: 0.5})
