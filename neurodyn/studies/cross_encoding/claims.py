"""The paper's claims, each with the rule that gives its verdict. Differences are paired by seed."""

import numpy as np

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
    estimate,
    mean_over_seeds,
    shown,
)
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.summary import Claim, Verdict
from neurodyn_exporters.ops import Array

INSIDE_TOLERANCE, OUTSIDE_TOLERANCE = 3.0, 5.0
FIXED_POINT_TOLERANCE = 2.0
CHANCE = 10.0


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


def judge(effect: Estimate, control: Estimate | None = None) -> Verdict:
    """For a claim that `effect` is positive. `control` is what is left of it once a confound is taken out."""
    if not effect.count:
        return Verdict.NOT_TESTED
    if not effect.above(0):
        return Verdict.NOT_REPRODUCED if effect.below(0) else Verdict.INCONCLUSIVE
    explained = control is not None and control.mean < effect.mean / 2
    return Verdict.CONFOUNDED if explained else Verdict.REPRODUCED


def _together(verdicts: list[Verdict]) -> Verdict:
    if len(set(verdicts)) == 1:
        return verdicts[0]
    return Verdict.PARTLY if Verdict.REPRODUCED in verdicts else Verdict.INCONCLUSIVE


def _left(effect: Estimate, control: Estimate) -> str:
    if not effect.above(0):
        return ""
    if control.above(0):
        return f"At matched amplitude the difference remains, {control.mean / effect.mean:.0%} as large."
    return f"At matched amplitude the difference {'reverses' if control.below(0) else 'is not significant'}."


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
        estimate(_outside(scores, "snn", TRANSITION, column) - _outside(scores, "snn", other, column))
        for column in ("accuracy", "matched")
    )
    return Claim(
        statement=f"{statement} (OOD of {TRANSITION.name} less {other.name})",
        published=f"{_paper('snn', TRANSITION) - _paper('snn', other):.1f}",
        ours=f"{gap:.1f}",
        control=f"Matched amplitude: {matched:.1f}",
        verdict=judge(gap, matched),
        reason=_left(gap, matched),
    )


def _lead(scores: Scores, model: str, regime: Regime, column: str = "accuracy") -> Estimate:
    return estimate(_outside(scores, "snn", regime, column) - _outside(scores, model, regime, column))


def _paper_lead(model: str, regime: Regime) -> str:
    return f"{_paper('snn', regime) - _paper(model, regime):.1f}"


def _beats(scores: Scores, model: str, regime: Regime) -> Claim:
    lead, matched = _lead(scores, model, regime), _lead(scores, model, regime, "matched")
    return Claim(
        statement=f"{TITLES[model]}s lack the SNN's plateau (the SNN's lead in OOD, {regime.name})",
        published=_paper_lead(model, regime),
        ours=f"{lead:.1f}",
        control=f"Matched amplitude: {matched:.1f}",
        verdict=judge(lead, matched),
        reason=_left(lead, matched),
    )


def _beats_pooling(scores: Scores) -> Claim:
    """The paper's own tables give different answers on either side of delta = 1."""
    regimes = (Regime("delta 0 to 0.3", 0, 0.3), POOLABLE)
    leads = [_lead(scores, "average-pool", regime) for regime in regimes]
    verdicts = [judge(lead) for lead in leads]
    return Claim(
        statement="Averaging over time does not give the plateau (the SNN's lead in OOD over the "
        f"average-pool MLP, for {regimes[0].name}; {regimes[1].name})",
        published="; ".join(_paper_lead("average-pool", regime) for regime in regimes),
        ours="; ".join(f"{lead:.1f}" for lead in leads),
        control="Matched amplitude: "
        + "; ".join(f"{_lead(scores, 'average-pool', regime, 'matched'):.1f}" for regime in regimes),
        verdict=_together(verdicts),
        reason=" ".join(f"For {r.name} it is {v}." for r, v in zip(regimes, verdicts, strict=True)),
    )


def _temporal_order(scores: Scores) -> Claim:
    plain, shuffled = (_outside(scores, "snn", DAMPED, column) for column in ("accuracy", "shuffled"))
    # Order accounts for the plateau if shuffling takes away more than half of what is above chance.
    excess = estimate((plain - shuffled) - (plain - CHANCE) / 2)
    return Claim(
        statement=f"The plateau comes from decoding the trajectory's temporal structure (OOD, {DAMPED.name})",
        published="Stated, with no test",
        ours=f"{estimate(plain):.1f}",
        control=f"Shuffled frames: {estimate(shuffled):.1f}",
        verdict=judge(excess),
        reason=f"Shuffling costs {estimate(plain - shuffled):.1f} points. We ask that it cost half of the "
        "accuracy above chance.",
    )


def _cv_correlation(scores: Scores) -> Claim:
    cv, outside, damped = scores.cv(1), scores.outside("snn"), scores.within(DAMPED)
    r, among_damped = correlation_by_seed(cv, outside), correlation_by_seed(cv[:, damped], outside[:, damped])
    matched = correlation_by_seed(scores.cv(1, "matched_rate"), scores.outside("snn", "matched"))
    of_means = correlation(mean_over_seeds(cv), mean_over_seeds(outside))
    reasons = {
        "At matched amplitude the sign reverses.": matched.above(0),
        f"Among the models with {DAMPED.name} it is not significant.": among_damped.high > 0,
    }
    return Claim(
        statement="Layer 1's CV anti-correlates with OOD accuracy (Pearson's r)",
        published=f"{published.FIGURE_1_CORRELATION}",
        ours=f"{shown(of_means, '.3f')} over row means; {r:.2f} within a seed",
        control=f"Matched amplitude: {matched:.2f}. Only {DAMPED.name}: {among_damped:.2f}",
        verdict=judge(*(Estimate(-e.mean, -e.high, -e.low, e.count) for e in (r, matched))),
        reason=" ".join(reason for reason, holds in reasons.items() if holds),
    )


def _cv_depth(scores: Scores) -> Claim:
    plain, matched = (
        np.array([scores.over(ALL, scores.cv(layer, rate)) for layer in scores.layers])
        for rate in ("rate", "matched_rate")
    )
    verdict = _together([judge(estimate(-step)) for step in np.diff(plain, axis=0)])
    # The claim is about order, and every CV is smaller at matched amplitude, so sizes are not compared.
    persists = estimate(matched[0] - matched[-1]).above(0)
    theirs = np.average(published.TABLE_11_CV, axis=0, weights=published.TABLE_11_ROWS)
    return Claim(
        statement="CV falls from each layer to the next",
        published=", ".join(f"{cv:.2f}" for cv in theirs),
        ours=", ".join(f"{estimate(cv):.2f}" for cv in plain),
        control="Matched amplitude: " + ", ".join(f"{estimate(cv):.2f}" for cv in matched),
        verdict=Verdict.CONFOUNDED if verdict is Verdict.REPRODUCED and not persists else verdict,
        reason="It also falls from the first layer to the last at matched amplitude." * persists,
    )


def _cv_last_layer(scores: Scores) -> Claim:
    first, last = CV_REGIMES[0], CV_REGIMES[-1]
    cvs = (scores.cv(scores.layers[-1], rate) for rate in ("rate", "matched_rate"))
    gap, matched = (estimate(scores.over(first, cv) - scores.over(last, cv)) for cv in cvs)
    return Claim(
        statement=f"Dissipative training steadies the last layer (CV of {first.name} less {last.name})",
        published=f"{published.TABLE_11_CV[0][-1] - published.TABLE_11_CV[-1][-1]:.2f}",
        ours=f"{gap:.2f}",
        control=f"Matched amplitude: {matched:.2f}",
        verdict=judge(gap, matched),
        reason=_left(gap, matched),
    )


def _fixed_point(scores: Scores) -> Claim:
    plain, fixed, saturated = (_outside(scores, "snn", DAMPED, c) for c in ("accuracy", "fixed", "saturated"))
    return Claim(
        statement=f"The plateau survives fixed point (change in OOD, {DAMPED.name})",
        published="Not in the paper",
        ours=f"{estimate(fixed - plain):z.2f}",
        control=f"Float on the saturated input: {estimate(saturated - plain):z.2f}",
        verdict=judge(estimate(fixed - plain + FIXED_POINT_TOLERANCE)),
        reason=f"We ask for a loss of under {FIXED_POINT_TOLERANCE:g} points.",
    )


def _lava(scores: Scores) -> Claim:
    samples, values, differences, clipped = (
        scores.results.values(f"lava_{name}", model=LAVA)
        for name in ("samples", "values", "differences", "clipped")
    )
    verdict = Verdict.NOT_REPRODUCED if differences.any() else Verdict.REPRODUCED
    return Claim(
        statement="The emulator that scores fixed point agrees with Lava",
        published="Not in the paper",
        ours=f"{differences.sum():,} of {values.sum():,} spikes, currents and voltages differ"
        * bool(len(values)),
        verdict=verdict if len(values) else Verdict.NOT_TESTED,
        reason=f"{len(values)} networks ran {samples.sum()} samples from all the test encodings, with "
        f"{clipped.sum():,} saturated input values." * bool(len(values)),
    )
