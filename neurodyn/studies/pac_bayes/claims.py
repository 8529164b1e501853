"""The claims of Appendix A.4, each with the rule that decides it."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from neurodyn.studies.effects import conclude, estimate, per_seed, rank_correlation, side_by_side, survival
from neurodyn.studies.pac_bayes.design import EXPANSIVE, NARROW, TRANSITION, WIDE, Settings, bayesian, plain
from neurodyn.studies.pac_bayes.published import TABLE_18, TABLE_19
from neurodyn.studies.results import Results
from neurodyn.studies.statistics import correlation_interval, fisher
from neurodyn.studies.study import Row
from neurodyn.studies.summary import Claim, Verdict

TOLERANCE = 0.05
GUESSING = 0.9
Measure = Callable[[str, Row], pd.Series]


def claims(settings: Settings, results: Results) -> list[Claim]:
    of = partial(per_seed, results)
    return [
        _table_18(of),
        _kl_falls(of),
        _kl_correlation(of, settings),
        _tightest_bound(of, settings),
        _valid(results),
        _expansive_error(of),
        _steadiest(of, settings),
        _largest_gradient(of, settings),
    ]


def _table_18(of: Measure) -> Claim:
    ratios = side_by_side(
        of(column, bayesian(delta)) / getattr(row, column)
        for delta, row in TABLE_18.items()
        for column in ("kl", "bound")
    )
    misses = (ratios.mean() - 1).abs()
    close = int((misses <= TOLERANCE).sum())
    verdict = (
        Verdict.REPRODUCED if close == len(misses) else Verdict.PARTLY if close else Verdict.NOT_REPRODUCED
    )
    return Claim(
        statement="The KL divergences and bounds are those of Table 18",
        published=f"bound {TABLE_18[EXPANSIVE].bound} at delta = -1.5 and {TABLE_18[TRANSITION].bound} at 2",
        ours=" and ".join(
            f"{estimate(of('bound', bayesian(delta))):.3f}" for delta in (EXPANSIVE, TRANSITION)
        ),
        verdict=Verdict.NOT_TESTED if ratios.empty else verdict,
        reason="It needs all seven values of delta."
        if ratios.empty
        else f"{close} of {len(misses)} are within {TOLERANCE:.0%}; the worst is {misses.max():.1%} off.",
    )


def _kl_falls(of: Measure) -> Claim:
    expansive, transition = of("kl", bayesian(EXPANSIVE)), of("kl", bayesian(TRANSITION))
    narrow, wide = of("kl", bayesian(EXPANSIVE, NARROW)), of("kl", bayesian(TRANSITION, WIDE))
    verdict, reason = conclude(
        [expansive - transition],
        [survival(expansive - transition, narrow - transition)],
        "The KL follows the prior that the paper assigns to each delta, not the input.",
    )
    return Claim(
        statement="Dissipative input shrinks the KL divergence",
        published="46,000 at delta = -1.5 and 2,300 at 2",
        ours=f"{estimate(expansive):.0f} and {estimate(transition):.0f}",
        control=f"with their priors swapped, {estimate(narrow):.0f} and {estimate(wide):.0f}",
        verdict=verdict,
        reason=reason,
    )


def _kl_correlation(of: Measure, settings: Settings) -> Claim:
    def correlation(prior: float | None) -> pd.Series:
        kls = [of("kl", bayesian(delta, prior)) for delta in settings.deltas]
        return rank_correlation(kls, [0 * kl + delta for kl, delta in zip(kls, settings.deltas, strict=True)])

    own, shared = correlation(None), correlation(NARROW)
    verdict, reason = conclude([fisher(-own)], [survival(fisher(-own), fisher(-shared))])
    return Claim(
        statement="Delta and the KL have a negative rank correlation",
        published="-0.679",
        ours=f"{correlation_interval(own):.2f}",
        control=f"under one prior, {correlation_interval(shared):.2f}",
        verdict=verdict,
        reason=reason,
    )


def _tightest_bound(of: Measure, settings: Settings) -> Claim:
    def margins(prior: float | None) -> dict[float, pd.Series]:
        best = of("bound", bayesian(TRANSITION))
        return {d: of("bound", bayesian(d, prior)) - best for d in settings.deltas if d != TRANSITION}

    own, shared = margins(None), margins(NARROW)
    verdict, reason = conclude(list(own.values()), [survival(own[d], shared[d]) for d in own])
    return Claim(
        statement="Delta = 2 has the lowest bound",
        published="lower than the next, delta = 5, by 0.016",
        ours=_nearest(own, "lower"),
        control=f"range of the bounds under one prior: {estimate(_spread(list(shared.values()))):.3f}",
        verdict=verdict,
        reason=_unclear(own, "lower") or reason,
    )


def _spread(margins: list[pd.Series]) -> pd.Series:
    """The range of the values that lie at these margins from one more."""
    table = side_by_side(margins)
    return table.max(axis=1).clip(lower=0) - table.min(axis=1).clip(upper=0)


def _nearest(margins: dict[float, pd.Series], comparative: str) -> str:
    """Delta = 2 against its strongest rival."""
    estimates = {delta: estimate(margin) for delta, margin in margins.items() if margin.count()}
    if not estimates:
        return "no result"
    rival = min(estimates, key=lambda delta: estimates[delta].mean)
    return f"{_compared(margins[rival], comparative)} than the best other, delta = {rival:g}"


def _compared(margin: pd.Series, comparative: str) -> str:
    """Such as "0.02 [0.01, 0.03] lower". A margin that is negative gets the opposite word."""
    if not margin.count():
        return "no result"
    if margin.mean() < 0:
        margin, comparative = -margin, "higher" if comparative == "lower" else "lower"
    return f"{estimate(margin):.3f} {comparative}"


def _unclear(margins: dict[float, pd.Series], comparative: str) -> str:
    deltas = [f"{d:g}" for d, margin in margins.items() if margin.count() and not estimate(margin).above(0)]
    return f"It is not clearly {comparative} than at delta = {', '.join(deltas)}." if deltas else ""


def _valid(results: Results) -> Claim:
    statement, published = "The bound holds in every run", "100% of runs"
    runs = results.frame(network="bayesian")
    if runs.empty:
        return Claim(statement=statement, published=published, ours="no result", verdict=Verdict.NOT_TESTED)
    held, lowest = int((runs.bound >= runs.gibbs_test_error).sum()), runs.bound.min()
    return Claim(
        statement=statement,
        published=published,
        ours=f"above the Gibbs test error in {held} of {len(runs)} runs; lowest {lowest:.3f}",
        control=f"no error can exceed 1, and {(runs.bound >= 1).sum()} of the bounds do",
        verdict=Verdict.REPRODUCED if held == len(runs) else Verdict.NOT_REPRODUCED,
        reason="But it says nothing: every bound is above the error of guessing." * bool(lowest > GUESSING),
    )


def _expansive_error(of: Measure) -> Claim:
    transition = of("test_error", bayesian(TRANSITION))
    own, shared = (transition - of("test_error", bayesian(EXPANSIVE, prior)) for prior in (None, NARROW))
    verdict, reason = conclude([own], [survival(own, shared)])
    return Claim(
        statement="Expansive input has a lower test error than delta = 2",
        published="lower by 0.028 at delta = -1.5",
        ours=_compared(own, "lower"),
        control=f"under one prior, {_compared(shared, 'lower')}",
        verdict=verdict,
        reason=reason,
    )


def _gradient_margins(of: Measure, settings: Settings, column: str) -> dict[float, pd.Series]:
    """Each other encoding's value less that of delta = 2."""
    others = [delta for delta in settings.gradient_deltas if delta != TRANSITION]
    return {delta: of(column, plain(delta)) - of(column, plain(TRANSITION)) for delta in others}


def _gradient_controls(of: Measure, settings: Settings, column: str) -> list[pd.Series]:
    """Positive where over half of a margin is left at the RMS of delta = 2."""
    return [
        survival(margin, of(column, plain(delta, matched=True)) - of(column, plain(TRANSITION)))
        for delta, margin in _gradient_margins(of, settings, column).items()
        if delta in settings.matched_deltas
    ]


def _steadiest(of: Measure, settings: Settings) -> Claim:
    margins, transition = _gradient_margins(of, settings, "gradient_cv"), of("gradient_cv", plain(TRANSITION))
    matched = {delta: of("gradient_cv", plain(delta, matched=True)) for delta in settings.matched_deltas}
    verdict, reason = conclude(list(margins.values()), _gradient_controls(of, settings, "gradient_cv"))
    beaten = [f"{delta:g}" for delta, cv in matched.items() if estimate(cv - transition).below(0)]
    reversal = f" At the same RMS, delta = {', '.join(beaten)} is steadier." * bool(beaten)
    return Claim(
        statement="Delta = 2 has the lowest CV of the gradient norm",
        published=f"{TABLE_19[TRANSITION].gradient_cv}, lower than the next, delta = 1, by 0.094",
        ours=f"{estimate(transition):.3f}; {_nearest(margins, 'lower')}",
        control=_at_matched_amplitude(of, settings, "gradient_cv"),
        verdict=verdict,
        reason=((_unclear(margins, "lower") or reason) + reversal).strip(),
    )


def _largest_gradient(of: Measure, settings: Settings) -> Claim:
    margins = {delta: -margin for delta, margin in _gradient_margins(of, settings, "gradient_mean").items()}
    controls = [-control for control in _gradient_controls(of, settings, "gradient_mean")]
    verdict, reason = conclude(list(margins.values()), controls)
    return Claim(
        statement="Delta = 2 has the highest mean gradient norm",
        published=f"{TABLE_19[TRANSITION].gradient_mean}, higher than the next, delta = 1, by 0.011",
        ours=f"{estimate(of('gradient_mean', plain(TRANSITION))):.3f}; {_nearest(margins, 'higher')}",
        control=_at_matched_amplitude(of, settings, "gradient_mean"),
        verdict=verdict,
        reason=_unclear(margins, "higher") or reason,
    )


def _at_matched_amplitude(of: Measure, settings: Settings, column: str) -> str:
    values = [
        f"delta = {delta:g} has {estimate(of(column, plain(delta, matched=True))):.3f}"
        for delta in settings.matched_deltas
    ]
    return f"at the same input RMS, {' and '.join(values)}" if values else ""
