"""The claims of Experiment 2, each with the rule that decides it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from neurodyn.studies.effects import (
    conclude,
    estimate,
    judge,
    per_seed,
    rank_correlation,
    side_by_side,
    survival,
)
from neurodyn.studies.receptive_fields.design import (
    BASELINE,
    CONTRASTS,
    DIP,
    DIP_SIDES,
    ENCODINGS,
    EXPANSIVE,
    MAIN_SPARSITY,
    POISSON,
    TABLE_1_SPARSITY,
    TRANSITION,
    Run,
    Settings,
)
from neurodyn.studies.receptive_fields.published import TABLE_12, TABLE_13, Published
from neurodyn.studies.results import Results
from neurodyn.studies.statistics import correlation_interval, fisher
from neurodyn.studies.summary import Claim, Verdict

TOLERANCE = 0.25
RIDGE = (1.0, 3.0)
STRONG_CORRELATION = 0.8
LEAST_R2 = 0.01
LORENZ_CHAOS = 24.74
WEAK_INPUT = "A static patch that is as weak gets most of the way there."


@dataclass(frozen=True)
class Measured:
    """`measured(column, run)` has one value per seed."""

    settings: Settings
    results: Results

    def __call__(self, column: str, run: Run) -> pd.Series:
        return per_seed(self.results, column, run._asdict())

    def text(self, column: str, *runs: Run, spec: str = ".3f") -> str:
        found = [estimate(self(column, run)) for run in runs]
        return (
            " and ".join(f"{each:{spec}}" for each in found)
            if any(each.count for each in found)
            else "no result"
        )

    def each(self, column: str, runs: Iterable[Run]) -> pd.DataFrame:
        return side_by_side(self(column, run) for run in runs)

    def leads(self, column: str, run: Run, sparsity: float = MAIN_SPARSITY) -> list[pd.Series]:
        """One encoding's value less that of each other."""
        own = self(column, run.at(sparsity))
        return [own - self(column, other.at(sparsity)) for other in ENCODINGS.values() if other != run]

    def silent(self, sparsity: float) -> str:
        """How many of the eight encodings' networks gave no spike, or "" if all did."""
        runs = (run.at(sparsity)._asdict() for run in ENCODINGS.values())
        spikes = [value for run in runs for value in self.results.values("float_spikes", **run)]
        return f"{spikes.count(0)} of {len(spikes)} at lambda = {sparsity:g}" if 0 in spikes else ""

    def weak_input_control(self, column: str, sparsity: float) -> pd.Series:
        """Positive if the baseline, scaled to the transition's amplitude, closes under half of their gap."""
        runs = (TRANSITION, BASELINE, BASELINE.matched)
        transition, baseline, weak = (self(column, run.at(sparsity)) for run in runs)
        return survival(transition - baseline, transition - weak)

    @property
    def images(self) -> str:
        return str(self.results.data["images"])


def claims(of: Measured) -> list[Claim]:
    table_1 = TABLE_12[TABLE_1_SPARSITY]
    return [
        _highest_std(of, TABLE_1_SPARSITY, "Delta = 2 has the highest RF std of eight encodings (Table 1)"),
        _highest_std(of, 0.0, "It does with no sparsity penalty too (Table 12)"),
        _every_sparsity(of),
        _only_transition_is_smooth(of),
        _expansive(of),
        _poisson(of),
        _ridge(of),
        _peak_rises(of),
        _dip(of),
        *(_attractor(of, name) for name in CONTRASTS),
        _on_data_set(of, "CIFAR-10", "Table 1", table_1, TABLE_1_SPARSITY),
        _on_data_set(of, "STL-10", "Table 13", TABLE_13, MAIN_SPARSITY),
    ]


def _with_silence(of: Measured, reason: str, *sparsities: float) -> str:
    counts = ", ".join(filter(None, map(of.silent, sparsities)))
    return f"{reason} Silent networks, which reconstruct nothing: {counts}.".strip() if counts else reason


def _highest_std(of: Measured, sparsity: float, statement: str) -> Claim:
    transition, baseline = (TABLE_12[sparsity][name].rf_std for name in ("Transition", "Baseline"))
    control = of.weak_input_control("rf_std", sparsity)
    verdict, reason = conclude(of.leads("rf_std", TRANSITION, sparsity), [control], WEAK_INPUT)
    return Claim(
        statement=statement,
        published=f"{transition:.3f}, against the baseline's {baseline:.3f}",
        ours=of.text("rf_std", TRANSITION.at(sparsity), BASELINE.at(sparsity)),
        control=f"baseline at delta = 2's RMS: {of.text('rf_std', BASELINE.matched.at(sparsity))}",
        verdict=verdict,
        reason=_with_silence(of, reason, sparsity),
    )


def _every_sparsity(of: Measured) -> Claim:
    leads = {sparsity: of.leads("rf_std", TRANSITION, sparsity) for sparsity in of.settings.sparsities}
    won = sum(judge(each) == Verdict.REPRODUCED for each in leads.values())
    least = side_by_side(lead for each in leads.values() for lead in each).min(axis=1)
    control = of.weak_input_control("rf_std", MAIN_SPARSITY)
    verdict, reason = conclude([lead for each in leads.values() for lead in each], [control], WEAK_INPUT)
    return Claim(
        statement="It does at every lambda (Table 12)",
        published="at 5 of 5, by at least 0.123",
        ours=f"at {won} of {len(leads)}; smallest lead: {estimate(least):.3f}",
        control="at lambda = 0.1, delta = 2 and the baseline at its RMS: "
        f"{of.text('rf_std', TRANSITION, BASELINE.matched)}",
        verdict=verdict,
        reason=_with_silence(of, reason, *leads),
    )


def _only_transition_is_smooth(of: Measured) -> Claim:
    leads = of.leads("smoothness", TRANSITION)
    verdict, reason = conclude(leads, [of.weak_input_control("smoothness", MAIN_SPARSITY)], WEAK_INPUT)
    next_best = of("smoothness", TRANSITION) - side_by_side(leads).min(axis=1)
    return Claim(
        statement="Only delta = 2 gives spatially organised filters (Figure 2)",
        published="pictures",
        ours=f"smoothness: {of.text('smoothness', TRANSITION, spec='.2f')}; "
        f"next best: {estimate(next_best):.2f}",
        control=f"baseline at delta = 2's RMS: {of.text('smoothness', BASELINE.matched, spec='.2f')}",
        verdict=verdict,
        reason=reason,
    )


def _expansive(of: Measured) -> Claim:
    effects = [-lead for lead in of.leads("reconstruction_loss", EXPANSIVE, TABLE_1_SPARSITY)]
    effects += of.leads("sparsity_loss", EXPANSIVE, TABLE_1_SPARSITY)
    own, matched = (
        of("float_r2", run) - of("float_r2", TRANSITION) for run in (EXPANSIVE, EXPANSIVE.matched)
    )
    run = EXPANSIVE.at(TABLE_1_SPARSITY)
    verdict, reason = conclude(effects, [survival(own, matched)])
    return Claim(
        statement="Expansive input has the best reconstruction and the most spikes (Table 1)",
        published="losses 0.0013 and 1.72",
        ours=f"{of.text('reconstruction_loss', run, spec='.4f')} and "
        f"{of.text('sparsity_loss', run, spec='.2f')}",
        control="its R² at lambda = 0.1, as it is and at delta = 2's RMS: "
        f"{of.text('float_r2', EXPANSIVE, EXPANSIVE.matched, spec='.2f')}",
        verdict=verdict,
        reason=_with_silence(of, reason, TABLE_1_SPARSITY),
    )


def _poisson(of: Measured) -> Claim:
    run, transition = POISSON.at(TABLE_1_SPARSITY), TRANSITION.at(TABLE_1_SPARSITY)
    one_spike_in_a_hundred_patches = 0.01 / of.settings.hidden
    test = "The test is under 0.01 spikes per patch, and under half of delta = 2's RF std."
    effects = [
        one_spike_in_a_hundred_patches - of("sparsity_loss", run),
        of("rf_std", transition) / 2 - of("rf_std", run),
    ]
    return Claim(
        statement="Poisson input gives an almost silent network with little structure (Table 1)",
        published="sparsity loss 8e-06, RF std 0.049",
        ours=f"{of.text('sparsity_loss', run, spec='.1g')} and {of.text('rf_std', run)}",
        verdict=judge(effects),
        reason=_with_silence(of, test, TABLE_1_SPARSITY),
    )


def _ridge(of: Measured) -> Claim:
    heights, correlations = [], []
    for sparsity in of.settings.sweep_sparsities:
        runs = of.settings.sweep(sparsity)
        inside = [run for run in runs if RIDGE[0] <= (run.parameter or 0) <= RIDGE[1]]
        on, off = (of.each("rf_std", part) for part in (inside, [run for run in runs if run not in inside]))
        heights.append(on.mean(axis=1) - off.mean(axis=1))
        correlations.append(
            rank_correlation(*([of(c, run) for run in runs] for c in ("rf_std", "input_rms")))
        )
    weakest = side_by_side(correlations).max(axis=1)
    control = fisher(weakest) - fisher(-STRONG_CORRELATION)
    verdict, reason = conclude(heights, [control], "The ridge is where the input is weakest.")
    return Claim(
        statement="RF std has a ridge over delta from 1 to 3, at each lambda (Figure 4)",
        published="curves",
        ours=f"mean there less the rest, at worst: {estimate(side_by_side(heights).min(axis=1)):.3f}",
        control=f"rank correlation of RF std with input RMS, at its weakest: "
        f"{correlation_interval(weakest):.2f}",
        verdict=verdict,
        reason=reason,
    )


def _peak_rises(of: Measured) -> Claim:
    high, none = (of.each("rf_std", of.settings.sweep(sparsity)).max(axis=1) for sparsity in (1.0, 0.0))
    return Claim(
        statement="The ridge's peak rises as lambda falls from 1 to 0 (Figure 4)",
        published="0.47 at 1; 0.61 at 0",
        ours=f"at 1: {estimate(high):.3f}; at 0: {estimate(none):.3f}",
        verdict=judge([none - high]),
    )


def _dip(of: Measured) -> Claim:
    sides = of.each("reconstruction_loss", DIP_SIDES).mean(axis=1)
    spike, remaining = (of("reconstruction_loss", run) - sides for run in (DIP, DIP.matched))
    depths = {sparsity: _dip_depth(of, sparsity) for sparsity in of.settings.sweep_sparsities}
    listed = ", ".join(
        f"{estimate(depth):.3f} at lambda = {key:g}" for key, depth in depths.items() if depth.count()
    )
    control, removes = survival(spike, remaining), "Scaling the input up removes most of the spike."
    verdict, reason = conclude([spike, *depths.values()], [control])
    return Claim(
        statement="At delta = 2.6 the loss spikes and RF std dips (Figure 4)",
        published="curves",
        ours=f"loss less the mean at delta = 2 and 3, at lambda = 0.1: {estimate(spike):.4f}; "
        f"depth of the dip: {listed or 'no result'}",
        control=f"its R², as it is and at delta = 2's RMS: "
        f"{of.text('float_r2', DIP, DIP.matched, spec='.2f')}",
        verdict=verdict,
        reason=removes if judge([spike], [control]) == Verdict.CONFOUNDED else reason,
    )


def _dip_depth(of: Measured, sparsity: float) -> pd.Series:
    """How far RF std lies below the lower of the peaks on its two sides. It is negative at a peak."""
    dip, (first, last) = DIP.at(sparsity), (run.at(sparsity) for run in DIP_SIDES)
    near = [run for run in of.settings.sweep(sparsity) if first <= run <= last]
    sides = ([run for run in near if run < dip], [run for run in near if run > dip])
    peaks = side_by_side(of.each("rf_std", side).max(axis=1) for side in sides)
    return peaks.min(axis=1) - of("rf_std", dip)


def _attractor(of: Measured, name: str) -> Claim:
    (stable, chaotic), symbol = CONTRASTS[name], {"Lorenz": "rho", "Thomas": "b"}[name]
    own = of("smoothness", stable) - of("smoothness", chaotic)
    matched = of("smoothness", stable.matched) - of("smoothness", chaotic.matched)
    # A network that learned nothing has unstructured filters whatever the cause, so it is no control.
    r2s = {run.parameter: estimate(of("float_r2", run.matched)) for run in (stable, chaotic)}
    idle = {parameter: r2 for parameter, r2 in r2s.items() if not r2.above(LEAST_R2)}
    verdict, reason = conclude([own], [] if idle else [survival(own, matched)])
    reasons = [
        reason,
        *(f"Scaled, {symbol} = {p:g} has an R² of {r2:z.2f}." for p, r2 in idle.items() if r2.count),
    ]
    return Claim(
        statement=f"The {name} system gives structure at {symbol} = {stable.parameter:g} and noise at "
        f"{chaotic.parameter:g} (Figure 3)",
        published="pictures",
        ours=f"smoothness: {of.text('smoothness', stable, chaotic, spec='.2f')}",
        control=f"both at delta = 2's RMS: "
        f"{of.text('smoothness', stable.matched, chaotic.matched, spec='.2f')}",
        verdict=verdict,
        reason=" ".join([*reasons, _noise_without_chaos(of) if name == "Lorenz" else ""]).strip(),
    )


def _noise_without_chaos(of: Measured) -> str:
    chaotic = of("smoothness", CONTRASTS["Lorenz"][1]).mean()
    for run in of.settings.attractors["Lorenz"]:
        if (run.parameter or 0) < LORENZ_CHAOS and (found := estimate(of("smoothness", run))).mean <= chaotic:
            return f"Rho = {run.parameter:g}, which is not chaotic, already gives noise: {found:.2f}."
    return ""


def _on_data_set(
    of: Measured, name: str, table: str, rows: Mapping[str, Published], sparsity: float
) -> Claim:
    """A claim about the figures themselves, which other images cannot test."""
    statement = f"On {name}, the RF stds are those of {table}"
    published = (
        f"{rows['Transition'].rf_std:.3f} at delta = 2, {rows['Baseline'].rf_std:.3f} for the baseline"
    )
    if of.images != name:
        option = f"--set images={name.lower().replace('-', '')}"
        reason = f"The images were {of.images}. Run with {option}."
        return Claim(
            statement=statement,
            published=published,
            ours="no result",
            verdict=Verdict.NOT_TESTED,
            reason=reason,
        )
    ratios = side_by_side(of("rf_std", ENCODINGS[key].at(sparsity)) / row.rf_std for key, row in rows.items())
    close, side = int(((ratios.mean() - 1).abs() <= TOLERANCE).sum()), of.settings.patch_size
    verdict = (
        Verdict.REPRODUCED if close == len(rows) else Verdict.PARTLY if close else Verdict.NOT_REPRODUCED
    )
    return Claim(
        statement=statement,
        published=published,
        ours=of.text("rf_std", TRANSITION.at(sparsity), BASELINE.at(sparsity)),
        control=f"baseline at delta = 2's RMS: {of.text('rf_std', BASELINE.matched.at(sparsity))}",
        verdict=Verdict.NOT_TESTED if ratios.empty else verdict,
        reason=f"It needs lambda = {sparsity:g}."
        if ratios.empty
        else f"{close} of {len(rows)} are within {TOLERANCE:.0%}, on patches of {side} x {side}.",
    )
