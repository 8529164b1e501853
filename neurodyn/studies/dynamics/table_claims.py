"""The claims of Table 4: Lyapunov exponents and active information storage (AIS)."""

import numpy as np

from neurodyn.studies.dynamics.curves import Curve, curve, lowest, tally, verdict_of
from neurodyn.studies.dynamics.published import TABLE_4, TRANSITION, in_transition
from neurodyn.studies.dynamics.trials import PAPER_WINDOW, WINDOWS, Settings
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Claim, Verdict

PRINTED = 0.005  # half of the last printed digit
STORAGE_TOLERANCE = 0.03
SAME_CURVE = 0.95  # a correlation


def table_claims(settings: Settings, results: Results) -> list[Claim]:
    return [_largest_exponent(settings, results), _sum(results), _storage(results), _bottleneck(results)]


def storage_curve(results: Results, window: str, column: str = "storage") -> Curve:
    return curve(results, column, part="table", window=window)


def _agrees(ours: Curve, column: str, tolerance: float) -> dict[float, bool]:
    return {d: abs(x - getattr(TABLE_4[d], column)) <= tolerance for d, x in ours.items() if d in TABLE_4}


def _largest_exponent(settings: Settings, results: Results) -> Claim:
    ours, long_run = (curve(results, name, part="table") for name in ("lambda_max", "lambda_max_long"))
    matches = list(_agrees(ours, "lambda_max", PRINTED).values())
    control = ""
    if TRANSITION in ours:
        random = results.mean("lambda_max", part="random start", delta=TRANSITION)
        control = (
            f"At delta = 2: {ours[TRANSITION]:.2f} over t = 8, {long_run[TRANSITION]:.2f} over "
            f"t = {settings.horizon:g}, and {random:.2f} from random starts"
        )
    return Claim(
        statement="The largest Lyapunov exponent is as in Table 4",
        published="1.17 at delta = -1.5, -0.88 at 2, -0.20 at 10",
        ours=f"Columns equal to the printed digits: {tally(matches)}",
        control=control,
        verdict=verdict_of(matches),
        reason="These are finite-time values, not the system's asymptotic exponents.",
    )


def _sum(results: Results) -> Claim:
    ours = curve(results, "lambda_sum", part="table")
    matches = list(_agrees(ours, "lambda_sum", PRINTED).values())
    error = max((abs(value + 2 * delta) for delta, value in ours.items()), default=None)
    return Claim(
        statement="Delta controls the sum of the exponents monotonically",
        published="From 3 at delta = -1.5 to -20 at 10",
        ours=f"Columns equal to the printed digits: {tally(matches)}",
        control="" if error is None else f"The sum differs from -2 delta by at most {error:.0e}",
        verdict=verdict_of(matches),
        reason="It is an identity: the field's divergence is -2 delta everywhere.",
    )


def _storage(results: Results) -> Claim:
    matches = {w: _agrees(storage_curve(results, w), "storage", STORAGE_TOLERANCE) for w in WINDOWS}
    ours, outcomes = storage_curve(results, PAPER_WINDOW), list(matches[PAPER_WINDOW].values())
    misses = [
        f"{ours[delta]:.2f} against {TABLE_4[delta].storage:.2f} at delta = {delta:g}"
        for delta, agrees in matches[PAPER_WINDOW].items()
        if not agrees
    ]
    others = [f"t = {w}: {tally(list(found.values()))}" for w, found in matches.items() if w != PAPER_WINDOW]
    return Claim(
        statement="Active information storage (AIS) is as in Table 4",
        published="2.99 bits at delta = -1.5, 1.06 at 2, 3.08 at 10",
        ours=f"Columns within {STORAGE_TOLERANCE} bits: {tally(outcomes)}",
        control=f"Over other windows, {'; '.join(others)}",
        verdict=verdict_of(outcomes),
        reason=f"We get {', '.join(misses)}." if misses else "",
    )


def _bottleneck(results: Results) -> Claim:
    statement = "AIS has its minimum in the transition regime, an information bottleneck"
    published = "Lowest at delta = 2 (1.06 bits)"
    ours, entropy = (storage_curve(results, PAPER_WINDOW, name) for name in ("storage", "histogram_entropy"))
    if len(ours) < 3 or not any(map(in_transition, ours)):
        return Claim(statement=statement, published=published, ours="no result", verdict=Verdict.NOT_TESTED)
    correlation = np.corrcoef(list(ours.values()), list(entropy.values()))[0, 1]
    others = [f"{lowest(storage_curve(results, w)):g} for t = {w}" for w in WINDOWS if w != PAPER_WINDOW]
    verdict, reason = Verdict.REPRODUCED, ""
    if not in_transition(lowest(ours)):
        verdict = Verdict.NOT_REPRODUCED
    elif correlation > SAME_CURVE and in_transition(lowest(entropy)):
        verdict = Verdict.CONFOUNDED
        reason = "The dip needs no memory: a signal that decays fast spends the window in one bin."
    return Claim(
        statement=statement,
        published=published,
        ours=f"Lowest at delta = {lowest(ours):g} ({min(ours.values()):.2f} bits)",
        control=f"Histogram entropy, which ignores order, is lowest at {lowest(entropy):g} and correlates "
        f"with AIS at r = {correlation:.3f}. AIS is lowest at {' and at '.join(others)}",
        verdict=verdict,
        reason=reason,
    )
