"""The study's text and tables."""

from neurodyn.studies.results import Results
from neurodyn.studies.study import Row
from neurodyn.studies.summary import Section, Summary, Table
from neurodyn.studies.xor.bounds import bound_at
from neurodyn.studies.xor.claims import RULE, claims
from neurodyn.studies.xor.derivation import DERIVATION, ERRATA
from neurodyn.studies.xor.design import Settings, sweeps
from neurodyn.studies.xor.figures import figures
from neurodyn.studies.xor.network import FORM
from neurodyn.theory import OutputBound

INTRODUCTION = (
    '"Generalization Bounds of Spiking Neural Networks via Rademacher Complexity" bounds the gap between a '
    "spiking network's test and training errors. It supports the bound with three observations on "
    "delayed-memory XOR, over the duration T, the width and the depth. This study repeats that sweep in "
    "float and fixed point, and sets the gap beside the bounds and an estimate of the Rademacher "
    "complexity."
)
METHOD = Section(
    "Method",
    [
        "A stream of T steps is cut into trials, each with one or two signed pulses and then a cue. The "
        "answer is null for one pulse, and otherwise whether the signs are equal, so always answering null "
        "has an error of 0.5. The first 80% of the trials train and the rest test. That leaves 40 test "
        "trials of 200, so the gap is also measured on fresh trials from outside the stream, which is less "
        "noisy.",
        "The task has few distinct inputs: 94 for trials of 10 steps, 8 for 5 steps and 284 for 15. Many "
        "test trials repeat a training one, so the gap has to vanish as the samples grow, whatever the "
        "network. At a fixed count of cues, a longer T has longer delays and more distinct inputs.",
        "The neurons are SRM with exponential kernels, a decay of 0.9 and no biases. The complexity is "
        "estimated by training the same network to fit a random sign for each training trial, and taking the "
        "correlation reached. Each seed draws its own signs. Training can miss the best fit, so this is a "
        "lower estimate. The complexity of all functions is the upper limit, at which equal inputs get their "
        "majority's sign.",
        RULE,
    ],
)
DEPARTURES = (
    "The paper gives no neuron constants, timing of pulses, loss, optimiser or initial weights. Ours are "
    "cross-entropy and full-batch Adam with cosine decay. Layers after the first start near the identity, "
    "and their learning rate is divided by their number.",
    "200 cues need 5 steps each, so the paper's count starts at T = 1000 here, not 500. A second sweep has a "
    "cue every 10 steps and covers every T. The two are the same at T = 2000.",
    "The state is reset at each trial, and the error is per trial, not per step. The bounds still take T as "
    "the whole stream's duration, as the paper does. With a trial's length they are vacuous too.",
    "The two signs have an input channel each. The answer is read two steps after the cue, by an affine map "
    "from the last layer's spike trace. The trace decays by 0.9 a step and runs on the host, so it holds "
    "some of the memory. The network of the built-in xor task has no such help.",
    "The paper uses SpikingJelly, and this uses snnTorch. Fixed point, the fresh trials and the estimate are "
    "additions.",
)


def summarise(settings: Settings, results: Results) -> Summary:
    points = sorted(
        sweeps(settings).points, key=lambda point: (point["width"], point["duration"], point["cues"])
    )
    return Summary(
        introduction=INTRODUCTION,
        claims=claims(settings, results),
        sections=[METHOD, DERIVATION, ERRATA],
        tables=[_errors(points, settings, results), _bounds(points, results), _depths(settings, results)],
        figures=figures(settings, results),
        departures=DEPARTURES,
    )


def _errors(points: list[Row], settings: Settings, results: Results) -> Table:
    def cell(point: Row, depth: int) -> str:
        match = {**point, "depth": depth, "arithmetic": "float"}
        means = [results.mean(f"{part}_error", **match) for part in ("train", "test", "fresh")]
        return " / ".join(f"{each.mean:.3f}" for each in means) if means[0].count else "no result"

    rows = [
        (*map(str, point.values()), *(cell(point, depth) for depth in settings.depths)) for point in points
    ]
    header = ("T", "Cues", "Width", *(f"Depth {depth}" for depth in settings.depths))
    return Table("Errors", header, rows, "Mean errors in float, on training / test / fresh trials.")


def _measured(results: Results, match: Row, *columns: str) -> list[str]:
    """Each column in float with its interval, and then its mean in fixed point."""
    return [
        f"{results.mean(column, **match, arithmetic='float'):.3f} "
        f"({results.mean(column, **match, arithmetic='fixed').mean:.3f})"
        for column in columns
    ]


def _bounds(points: list[Row], results: Results) -> Table:
    def row(point: Row) -> tuple[str, ...]:
        bound = bound_at(point)
        return (
            *map(str, point.values()),
            *_measured(results, point, "gap", "rademacher"),
            f"{bound.rademacher.printed:.0f}",
            f"{bound.rademacher.corrected:.3g}",
            f"{bound.gap:.2f}" + " (vacuous)" * bound.vacuous,
            f"{bound.samples_needed:.1e}",
        )

    bounds = ("Printed R", "Corrected R", "Bound on the gap", "Samples needed")
    caption = (
        "Means over the depths, with fixed point in parentheses. The bounds take N_f = 1, as for a spike or "
        "a decision, and so do not depend on the depth. The last column is where the bound would fall below "
        "1."
    )
    header = ("T", "Cues", "Width", "Gap", "Estimated R", *bounds)
    return Table("The gap and its bounds", header, [row(point) for point in points], caption)


def _depths(settings: Settings, results: Results) -> Table:
    def row(depth: int) -> tuple[str, ...]:
        norm, sizes = results.mean("weight_norm", depth=depth), ["no result"] * 2
        if norm.count:
            output = OutputBound(settings.duration, depth, norm.mean, FORM.tau_m, FORM.resistance)
            sizes = [f"{each.log10:,.0f}" for each in (output.claimed("SRM"), output.corrected)]
        return (str(depth), *_measured(results, {"depth": depth}, "fresh_error", "gap", "rademacher"), *sizes)

    header = (
        "Depth",
        "Error on fresh trials",
        "Gap",
        "Estimated R",
        "log10 N_f, claimed",
        "log10 N_f, derived",
    )
    caption = (
        "Means over all the sweeps, with fixed point in parentheses. N_f is the paper's bound on an analog "
        f"output, at T = {settings.duration} and the mean of the trained networks' largest weight norms."
    )
    return Table("Depth", header, [row(depth) for depth in settings.depths], caption)
