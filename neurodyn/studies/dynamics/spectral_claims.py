"""The claims of Figure 5. Each is tested on every sweep of delta that covers the three regimes."""

from collections.abc import Callable

from neurodyn.studies.dynamics.curves import Sweep, highest, lowest, sweeps, tally, verdict_of
from neurodyn.studies.dynamics.published import TRANSITION
from neurodyn.studies.dynamics.trials import Settings
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Claim

DISSIPATIVE = 2 * TRANSITION

Test = Callable[[Sweep], bool]


def spectral_claims(settings: Settings, results: Results) -> list[Claim]:
    profile, scales, linear, random = (
        [sweep for sweep in sweeps(results, part) if sweep.spans_regimes]
        for part in ("profile", "scales", "linear", "random values")
    )
    controls = {
        "Random inputs": [sweep for sweep in random if sweep.duration == settings.profile_duration],
        "A linear oscillator": [sweep for sweep in linear if sweep.duration == settings.profile_duration],
    }
    everywhere = {"Random inputs": random, "A linear oscillator": linear}
    return [*_profile_claims(settings, profile, controls), *_scale_claims(scales, everywhere)]


def _profile_claims(settings: Settings, found: list[Sweep], controls: dict[str, list[Sweep]]) -> list[Claim]:
    def claim(statement: str, published: str, test: Test, detail: Callable[[Sweep], str]) -> Claim:
        shown = [f"At N = {s.steps}, {detail(s)}." for s in found if s.steps == settings.control_steps]
        return _claim(statement, published, test, found, controls, " ".join(shown + _failures(test, found)))

    return [
        claim(
            "The transition regime minimises the spectral centroid",
            "Figure 5b: lowest near delta = 2",
            lambda sweep: sweep.low_frequency,
            lambda s: (
                f"it is lowest at delta = {lowest(s.centroid):g} ({min(s.centroid.values()):.3f}), "
                f"and is {s.centroid[max(s.centroid)]:.3f} at {max(s.centroid):g}"
            ),
        ),
        claim(
            "Spectral entropy is still high at delta = 2",
            "Figure 5b: high where the centroid is lowest",
            lambda sweep: sweep.high_entropy,
            lambda s: (
                f"it is {s.entropy[TRANSITION]:.2f}, in a range of {min(s.entropy.values()):.2f} to "
                f"{max(s.entropy.values()):.2f}"
            ),
        ),
        claim(
            "Among delta ≥ 0, spectral entropy peaks in the wider transition regime, above 0 and up to 2",
            "Figure 5b: intermediate to high from delta = 0 to 2",
            lambda sweep: 0 < sweep.entropy_peak <= TRANSITION,
            lambda s: (
                f"it peaks at delta = {s.entropy_peak:g} ({s.entropy[s.entropy_peak]:.2f}), where the "
                f"centroid is {s.centroid[s.entropy_peak] / min(s.centroid.values()):.1f} times its minimum"
            ),
        ),
        claim(
            "The expansive regime has the highest entropy and frequency",
            "Figure 5b: both highest at delta < 0",
            lambda sweep: highest(sweep.entropy) < 0 and highest(sweep.centroid) < 0,
            lambda s: f"they peak at delta = {highest(s.entropy):g} and {highest(s.centroid):g}",
        ),
        claim(
            "The dissipative regime has the lowest entropy",
            "Figure 5b: lowest at delta well above 2",
            lambda sweep: lowest(sweep.entropy) >= DISSIPATIVE,
            lambda s: f"it is lowest at delta = {lowest(s.entropy):g} ({min(s.entropy.values()):.2f})",
        ),
    ]


def _scale_claims(found: list[Sweep], controls: dict[str, list[Sweep]]) -> list[Claim]:
    def claim(statement: str, test: Test) -> Claim:
        counts = [
            f"{tally([test(sweep) for sweep in found if sweep.duration == duration])} at T = {duration:g}"
            for duration in sorted({sweep.duration for sweep in found})
        ]
        reason = f"It holds in {', '.join(counts)}." if counts else ""
        return _claim(statement, "Figure 5a: at every T and N", test, found, controls, reason)

    return [
        claim("The low-frequency valley is scale-invariant", lambda sweep: sweep.low_frequency),
        claim(
            "Low frequency together with high entropy is scale-invariant",
            lambda sweep: sweep.low_frequency and sweep.high_entropy,
        ),
    ]


def _claim(
    statement: str,
    published: str,
    test: Test,
    found: list[Sweep],
    controls: dict[str, list[Sweep]],
    reason: str,
) -> Claim:
    outcomes = [test(sweep) for sweep in found]
    return Claim(
        statement=statement,
        published=published,
        ours=f"Sweeps in which it holds: {tally(outcomes)}",
        control=". ".join(f"{name}: {tally([test(s) for s in group])}" for name, group in controls.items()),
        verdict=verdict_of(outcomes),
        reason=reason,
    )


def _failures(test: Test, found: list[Sweep]) -> list[str]:
    failed = [str(sweep.steps) for sweep in found if not test(sweep)]
    return [f"It fails at N = {', '.join(failed)}."] if failed else []
