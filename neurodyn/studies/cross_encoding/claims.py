"""The paper's claims, each with the rule that gives its verdict. Differences are paired by seed."""

import numpy as np
import pandas as pd

from neurodyn.studies.cross_encoding import published
from neurodyn.studies.cross_encoding.design import DELTAS, LAVA, TITLES
from neurodyn.studies.cross_encoding.scores import (
    ALL,
    CV_REGIMES,
    DAMPED,
    DISSIPATIVE,
    EXPANSIVE,
    POOLABLE,
    TRANSITION,
    Regime,
    Scores,
    correlation,
    correlation_by_seed,
    correlations,
    estimate,
    mean_over_seeds,
    shown,
)
from neurodyn.studies.effects import conclude, judge, survival
from neurodyn.studies.statistics import fisher
from neurodyn.studies.summary import Claim, Verdict
from neurodyn_exporters.ops import Array

INSIDE_TOLERANCE, OUTSIDE_TOLERANCE = 3.0, 5.0
FIXED_POINT_TOLERANCE = 2.0
CHANCE = 10.0
OUR_QUESTION = {Verdict.REPRODUCED: Verdict.HOLDS, Verdict.NOT_REPRODUCED: Verdict.FAILS}


def claims(scores: Scores) -> list[Claim]:
    return [
        _table_5(scores, "in-distribution", ALL, INSIDE_TOLERANCE),
        _table_5(scores, "OOD", DAMPED, OUTSIDE_TOLERANCE),
        _regime_gap(scores, "SNNs trained on expansive encodings generalise worse", EXPANSIVE),
        _regime_gap(scores, "Transition training generalises better than dissipative", DISSIPATIVE),
        *(_beats(scores, model, DAMPED) for model in ("lstm", "rnn", "last-frame")),
        _beats_pooling(scores),
        _temporal_order(scores),
        _cv_correlation(scores),
        _cv_depth(scores),
        _cv_last_layer(scores),
        _fixed_point(scores),
        _lava(scores),
    ]


def _controlled(effect: Array, matched: Array) -> tuple[Verdict, str]:
    """For a claim that `effect` is positive. `matched` is what is left of it at matched amplitude."""
    own, left = pd.Series(effect), pd.Series(matched)
    verdict, reason = conclude([own], [survival(own, left)])
    return verdict, f"{_left(effect, matched)} {reason}".strip()


def _difference(statement: str, theirs: str, effect: Array, matched: Array, spec: str = ".1f") -> Claim:
    verdict, reason = _controlled(effect, matched)
    return Claim(
        statement=statement,
        published=theirs,
        ours=f"{estimate(effect):{spec}}",
        control=f"Matched amplitude: {estimate(matched):{spec}}",
        verdict=verdict,
        reason=reason,
    )


def _together(verdicts: list[Verdict]) -> Verdict:
    if len(set(verdicts)) == 1:
        return verdicts[0]
    return Verdict.PARTLY if Verdict.REPRODUCED in verdicts else Verdict.INCONCLUSIVE


def _left(effect: Array, matched: Array) -> str:
    own, left = estimate(effect), estimate(matched)
    if not (own.above(0) and left.count):
        return ""
    if not left.above(0):
        return f"At matched amplitude the difference {'reverses' if left.below(0) else 'is not significant'}."
    if (share := left.mean / own.mean) < 0.5:
        return f"Matching the amplitude removes {1 - share:.0%} of the difference."
    return f"At matched amplitude the difference is {share:.0%} as large."


def _paper(model: str, regime: Regime) -> float:
    pairs = zip(DELTAS, published.OUTSIDE[model], strict=True)
    return float(np.mean([value for delta, value in pairs if regime.low <= delta <= regime.high]))


def _outside(scores: Scores, model: str, regime: Regime, column: str = "accuracy") -> Array:
    return scores.over(regime, scores.outside(model, column))


def _table_5(scores: Scores, kind: str, regime: Regime, tolerance: float) -> Claim:
    table, values = (
        (published.OUTSIDE, scores.outside) if kind == "OOD" else (published.INSIDE, scores.inside)
    )
    rows = scores.within(regime)
    theirs, ours = published.at(table, "snn", scores.deltas)[rows], mean_over_seeds(values("snn"))[rows]
    statement = f"The SNN's {kind} accuracy is Table 5's" + ("" if regime is ALL else f" for {regime.name}")
    if not scores.as_published or np.isnan(ours).any():
        reason = "It needs every row, with the paper's settings."
        return Claim(
            statement=statement, published="Table 5", ours="", verdict=Verdict.NOT_TESTED, reason=reason
        )
    errors = np.abs(ours - theirs)
    close = errors <= tolerance
    return Claim(
        statement=statement,
        published=f"{theirs.mean():.1f}; rows {theirs.min():.1f} to {theirs.max():.1f}",
        ours=f"{estimate(scores.over(regime, values('snn'))):.1f}; rows {ours.min():.1f} to {ours.max():.1f}",
        verdict=Verdict.REPRODUCED
        if close.all()
        else Verdict.PARTLY
        if close.any()
        else Verdict.NOT_REPRODUCED,
        reason=f"{close.sum()} of {len(close)} rows are within {tolerance:g} points. The furthest is "
        f"{errors.max():.1f} away, at delta = {scores.deltas[rows][errors.argmax()]:g}.",
    )


def _regime_gap(scores: Scores, statement: str, other: Regime) -> Claim:
    gap, matched = (
        _outside(scores, "snn", TRANSITION, column) - _outside(scores, "snn", other, column)
        for column in ("accuracy", "matched")
    )
    theirs = f"{_paper('snn', TRANSITION) - _paper('snn', other):.1f}"
    return _difference(f"{statement} (OOD of {TRANSITION.name} less {other.name})", theirs, gap, matched)


def _leads(scores: Scores, model: str, regime: Regime) -> tuple[Array, Array]:
    """The SNN's lead in OOD accuracy, as encoded and at matched amplitude."""
    own, matched = (
        _outside(scores, "snn", regime, column) - _outside(scores, model, regime, column)
        for column in ("accuracy", "matched")
    )
    return own, matched


def _paper_lead(model: str, regime: Regime) -> str:
    return f"{_paper('snn', regime) - _paper(model, regime):.1f}"


def _beats(scores: Scores, model: str, regime: Regime) -> Claim:
    statement = f"{TITLES[model]}s lack the SNN's plateau (the SNN's lead in OOD, {regime.name})"
    return _difference(statement, _paper_lead(model, regime), *_leads(scores, model, regime))


def _beats_pooling(scores: Scores) -> Claim:
    """The paper's own tables give different answers on either side of delta = 1."""
    regimes = (Regime("delta 0 to 0.3", 0, 0.3), POOLABLE)
    leads = [_leads(scores, "average-pool", regime) for regime in regimes]
    verdicts = [_controlled(*pair)[0] for pair in leads]
    return Claim(
        statement="Averaging over time does not give the plateau (the SNN's lead in OOD over the "
        f"average-pool MLP, for {regimes[0].name}; {regimes[1].name})",
        published="; ".join(_paper_lead("average-pool", regime) for regime in regimes),
        ours="; ".join(f"{estimate(lead):.1f}" for lead, _ in leads),
        control="Matched amplitude: " + "; ".join(f"{estimate(matched):.1f}" for _, matched in leads),
        verdict=_together(verdicts),
        reason=" ".join(f"For {r.name} it is {v}." for r, v in zip(regimes, verdicts, strict=True)),
    )


def _temporal_order(scores: Scores) -> Claim:
    plain, shuffled = (_outside(scores, "snn", DAMPED, column) for column in ("accuracy", "shuffled"))
    # Order accounts for the plateau if shuffling takes away more than half of what is above chance.
    excess = pd.Series((plain - shuffled) - (plain - CHANCE) / 2)
    return Claim(
        statement=f"The plateau comes from decoding the trajectory's temporal structure (OOD, {DAMPED.name})",
        published="Stated, with no test",
        ours=f"{estimate(plain):.1f}",
        control=f"Shuffled frames: {estimate(shuffled):.1f}",
        verdict=judge([excess]),
        reason=f"Shuffling costs {estimate(plain - shuffled):.1f} points. We ask that it cost half of the "
        "accuracy above chance.",
    )


def _cv_correlation(scores: Scores) -> Claim:
    cv, outside, damped = scores.cv(1), scores.outside("snn"), scores.within(DAMPED)
    r, among_damped = correlation_by_seed(cv, outside), correlation_by_seed(cv[:, damped], outside[:, damped])
    at_matched = scores.cv(1, "matched_rate"), scores.outside("snn", "matched")
    matched = correlation_by_seed(*at_matched)
    own, left = (-pd.Series(fisher(correlations(*pair))) for pair in ((cv, outside), at_matched))
    verdict, doubt = conclude([own], [survival(own, left)])
    of_means = correlation(mean_over_seeds(cv), mean_over_seeds(outside))
    reasons = {
        doubt: bool(doubt),
        "At matched amplitude the sign reverses.": matched.above(0),
        f"Among the models with {DAMPED.name} it is not significant.": among_damped.high > 0,
    }
    return Claim(
        statement="Layer 1's CV anti-correlates with OOD accuracy (Pearson's r)",
        published=f"{published.FIGURE_1_CORRELATION}",
        ours=f"{shown(of_means, '.3f')} over row means; {r:.2f} within a seed",
        control=f"Matched amplitude: {matched:.2f}. Only {DAMPED.name}: {among_damped:.2f}",
        verdict=verdict,
        reason=" ".join(reason for reason, holds in reasons.items() if holds),
    )


def _cv_depth(scores: Scores) -> Claim:
    plain, matched = (
        np.array([scores.over(ALL, scores.cv(layer, rate)) for layer in scores.layers])
        for rate in ("rate", "matched_rate")
    )
    # The claim is about order, and every CV is smaller at matched amplitude, so sizes are not compared.
    fall = matched[0] - matched[-1]
    verdict, doubt = conclude([pd.Series(-step) for step in np.diff(plain, axis=0)], [pd.Series(fall)])
    persists = estimate(fall).above(0)
    theirs = np.average(published.TABLE_11_CV, axis=0, weights=published.TABLE_11_ROWS)
    return Claim(
        statement="CV falls from each layer to the next",
        published=", ".join(f"{cv:.2f}" for cv in theirs),
        ours=", ".join(f"{estimate(cv):.2f}" for cv in plain),
        control="Matched amplitude: " + ", ".join(f"{estimate(cv):.2f}" for cv in matched),
        verdict=verdict,
        reason="It also falls from the first layer to the last at matched amplitude." if persists else doubt,
    )


def _cv_last_layer(scores: Scores) -> Claim:
    first, last = CV_REGIMES[0], CV_REGIMES[-1]
    cvs = (scores.cv(scores.layers[-1], rate) for rate in ("rate", "matched_rate"))
    gap, matched = (scores.over(first, cv) - scores.over(last, cv) for cv in cvs)
    statement = f"Dissipative training steadies the last layer (CV of {first.name} less {last.name})"
    theirs = f"{published.TABLE_11_CV[0][-1] - published.TABLE_11_CV[-1][-1]:.2f}"
    return _difference(statement, theirs, gap, matched, ".2f")


def _fixed_point(scores: Scores) -> Claim:
    plain, fixed, saturated = (_outside(scores, "snn", DAMPED, c) for c in ("accuracy", "fixed", "saturated"))
    verdict = judge([pd.Series(fixed - plain + FIXED_POINT_TOLERANCE)])
    return Claim(
        statement=f"The plateau survives fixed point (change in OOD, {DAMPED.name})",
        published="Not in the paper",
        ours=f"{estimate(fixed - plain):z.2f}",
        control=f"Float on the saturated input: {estimate(saturated - plain):z.2f}",
        verdict=OUR_QUESTION.get(verdict, verdict),
        reason=f"We ask for a loss of under {FIXED_POINT_TOLERANCE:g} points.",
    )


def _lava(scores: Scores) -> Claim:
    samples, values, differences, clipped = (
        scores.results.values(f"lava_{name}", model=LAVA)
        for name in ("samples", "values", "differences", "clipped")
    )
    verdict = Verdict.FAILS if differences.any() else Verdict.HOLDS
    return Claim(
        statement="The emulator that scores fixed point agrees with Lava",
        published="Not in the paper",
        ours=f"{differences.sum():,} of {values.sum():,} spikes, currents and voltages differ"
        * bool(len(values)),
        verdict=verdict if len(values) else Verdict.NOT_TESTED,
        reason=f"{len(values)} networks ran {samples.sum()} samples from all the test encodings, with "
        f"{clipped.sum():,} saturated input values."
        if len(values)
        else "No network ran in Lava. It needs an SNN at one of lava_deltas.",
    )
