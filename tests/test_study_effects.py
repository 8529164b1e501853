import pandas as pd
import pytest

from neurodyn.studies.effects import conclude, estimate, judge, rank_correlation, survival
from neurodyn.studies.statistics import correlation_interval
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
    assert judge(effects, [DOWN]) == (Verdict.CONFOUNDED if verdict == Verdict.REPRODUCED else verdict)


def test_a_seed_that_one_side_lacks_drops_out():
    difference = estimate(UP - DOWN[1:2])
    assert (difference.mean, difference.count) == (2.2, 1)


@pytest.mark.parametrize(
    ("remaining", "verdict", "reason"),
    [
        ([0.6 * UP], Verdict.REPRODUCED, ""),
        ([0.3 * UP], Verdict.CONFOUNDED, "why"),
        ([0.6 * UP, 0.3 * UP], Verdict.PARTLY, "only some"),
        ([NOISE + 1], Verdict.INCONCLUSIVE, "not shown"),
        ([UP[:1]], Verdict.INCONCLUSIVE, "not shown"),
        ([MISSING], Verdict.INCONCLUSIVE, "no usable control"),
        ([], Verdict.INCONCLUSIVE, "no usable control"),
    ],
)
def test_over_half_of_an_effect_must_be_shown_to_survive_its_control(remaining, verdict, reason):
    found, why = conclude([UP], [survival(UP, each) for each in remaining], "why")
    assert found == verdict
    assert reason in why


def test_a_correlations_interval_stays_below_one():
    # Fisher's z of these is 0.5, 1 and 1.5, so its margin is 4.303 * 0.5 / sqrt(3) = 1.242.
    r = correlation_interval([0.4621, 0.7616, 0.9051])
    assert (r.mean, r.low, r.high) == pytest.approx((0.762, -0.237, 0.978), abs=1e-3)


def test_rank_correlation_is_within_each_seed():
    first = [pd.Series({0: value, 1: value, 2: value, 3: 7.0}) for value in (1.0, 2.0, 3.0)]
    second = [pd.Series({0: a, 1: b, 3: a}) for a, b in ((90.0, 1.0), (5.0, 3.0), (4.0, 2.0))]
    assert rank_correlation(first, second).to_dict() == pytest.approx({0: -1, 1: 0.5})
