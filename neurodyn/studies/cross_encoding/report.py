"""The report's prose. Every figure in it is worked out from the results."""

from collections.abc import Iterator

import numpy as np

from neurodyn.studies.cross_encoding import published
from neurodyn.studies.cross_encoding.claims import claims
from neurodyn.studies.cross_encoding.design import TITLES, Settings
from neurodyn.studies.cross_encoding.figures import figures
from neurodyn.studies.cross_encoding.scores import (
    ALL,
    DAMPED,
    EXPANSIVE,
    Regime,
    Scores,
    estimate,
    mean_over_seeds,
)
from neurodyn.studies.cross_encoding.tables import tables
from neurodyn.studies.effects import RULE
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Section, Summary
from neurodyn_exporters.ops import Array

EARLY_EPOCHS = 30

INTRODUCTION = (
    'Experiment 1 of "Constraint Breeds Generalization". '
    "Each of scikit-learn's 8 x 8 digits starts 64 Duffing oscillators with damping delta, which give 30 "
    "frames of 192 channels. A network trains on one delta and is tested on all. In-distribution (ID) "
    "accuracy is on its own delta, and out-of-distribution (OOD) accuracy is the mean on the others. "
    "Accuracies are in percent, and brackets are 95% intervals over seeds."
)

DEPARTURES = (
    "The features are standardised by the training part. The paper's code fits its scaler on all the digits, "
    "test set included. The splits, 1,257 / 269 / 271, are seeded as in that code.",
    "Initial weights and shuffling come from the seed, where the paper's code leaves them unseeded. All "
    "rows of a seed start from the same weights.",
    "Thresholds are fixed at 1, as in the paper's code, though its text says that they are learned. "
    "--set learn_threshold=true learns them.",
    "Each sample is divided by its largest magnitude before it is encoded, as in the paper's code. The text "
    "leaves this out.",
    "An epoch is 40 batches of 31 or 32 samples, not 39 of 32 and one of 9.",
    "Trajectories are interpolated from a table of RK4 solutions, checked to a millionth of their peak.",
    "Figure 1's landscapes are drawn as heat maps. Fixed point and both controls are additions.",
)

SENSITIVITY = (
    "A change in the input's last digit can flip a spike, and so move one SNN's stopping epoch and its "
    "accuracy by several points. On other hardware or library versions, compare the means over seeds."
)


def summary_of(settings: Settings, results: Results) -> Summary:
    scores = Scores(settings, results)
    sections = [_controls(scores), _quantisation(scores)] if "snn" in scores.models else []
    if scores.as_published and (paragraphs := list(_baselines(scores))):
        sections.append(Section("The baselines beside the paper", paragraphs))
    return Summary(
        introduction=INTRODUCTION,
        claims=claims(scores),
        sections=sections,
        tables=list(tables(scores)),
        figures=list(figures(scores)),
        departures=DEPARTURES,
        notes=[SENSITIVITY, _effort(scores)] if scores.models else [],
    )


def _controls(scores: Scores) -> Section:
    rms = np.nanmean(scores.cells("snn", "input_rms"), axis=(0, 1))
    loud, quiet = (f"{rms[i]:.3g} at delta = {scores.deltas[i]:g}" for i in (rms.argmax(), rms.argmin()))
    return Section(
        "The controls",
        [
            f"Damping changes the input's size as well as its shape: its RMS runs from {loud} to {quiet}. "
            "Matched amplitude multiplies each test set by the one number that gives it the training set's "
            "RMS.",
            RULE,
            "Shuffled frames puts each test sample's frames in a random order. Neither control retrains a "
            "network.",
            "A layer's CV is the standard deviation of its mean firing rate over the test encodings, "
            "divided by the mean.",
        ],
    )


def _quantisation(scores: Scores) -> Section:
    settings = scores.settings
    inside = estimate(scores.over(ALL, scores.inside("snn", "fixed") - scores.inside("snn")))
    agreement = estimate(scores.over(ALL, scores.inside("snn", "agreement")))
    matched = scores.outside("snn", "fixed_matched") - scores.outside("snn", "matched")
    paragraphs = [
        f"Each SNN is compiled for {settings.target} and calibrated on its own training data alone, so the "
        f"host saturates any input beyond {settings.headroom:g} times that data's peak. In distribution, "
        f"fixed point changes accuracy by {inside:z.2f} points and makes {agreement.mean:.1f}% of float's "
        "decisions.",
        *_changes(scores),
        f"At matched amplitude the OOD change over all rows is {estimate(scores.over(ALL, matched)):z.2f}. "
        f"There were {np.nansum(scores.cells('snn', 'overflows')):,.0f} overflows of the chip's registers. "
        "--set headroom=N trades saturation of strong inputs against the rounding of weak ones.",
    ]
    return Section("What quantisation does to generalisation", paragraphs)


def _changes(scores: Scores) -> Iterator[str]:
    columns = ("accuracy", "saturated", "input_rounded", "fixed")
    for regime in (DAMPED, EXPANSIVE):
        stages = np.array([scores.over(regime, scores.outside("snn", column)) for column in columns])
        if not (total := estimate(stages[-1] - stages[0])).count:
            continue
        saturation, rounding, network = map(estimate, np.diff(stages, axis=0))
        yield (
            f"Trained on {regime.name}, OOD accuracy changes by {total:z.2f} points: {saturation:z.2f} from "
            f"saturating the input, {rounding:z.2f} from rounding it, and {network:z.2f} from rounding "
            f"weights, biases, leaks and states. {_worst_cell(scores, regime)}"
        )


def _worst_cell(scores: Scores, regime: Regime) -> str:
    changes = scores.cells("snn", "fixed") - scores.cells("snn")
    means = np.where(scores.within(regime)[:, None], mean_over_seeds(changes), np.nan)
    row, column = np.unravel_index(np.nanargmin(means), means.shape)
    seeds = changes[:, row, column]
    return (
        f"The worst cell, trained on {scores.deltas[row]:g} and tested on {scores.deltas[column]:g}, "
        f"changes by {means[row, column]:z.1f}, and single seeds by {np.nanmin(seeds):z.1f} to "
        f"{np.nanmax(seeds):z.1f}."
    )


def _baselines(scores: Scores) -> Iterator[str]:
    for model in scores.models:
        if model != "snn":
            inside = _distance(scores, scores.inside(model), published.INSIDE, model)
            outside = _distance(scores, scores.outside(model), published.OUTSIDE, model)
            yield f"{TITLES[model]}: ID is {inside}, and OOD {outside}. {_early_stops(scores, model)}"


def _early_stops(scores: Scores, model: str) -> str:
    """A run that has not left its first plateau when patience ends widens its row's interval."""
    epochs, inside = scores.inside(model, "epochs"), scores.inside(model)
    early, late = epochs <= EARLY_EPOCHS, epochs > EARLY_EPOCHS
    if not (early.any() and late.any()):
        return ""
    deltas = ", ".join(f"{delta:g}" for delta in scores.deltas[early.any(axis=0)])
    return (
        f"Early stopping ended {early.sum()} of {early.sum() + late.sum()} trainings within {EARLY_EPOCHS} "
        f"epochs (delta = {deltas}), with a mean ID of {inside[early].mean():.1f} against "
        f"{inside[late].mean():.1f} for the rest."
    )


def _distance(scores: Scores, ours: Array, table: published.ByModel, model: str) -> str:
    errors = np.abs(mean_over_seeds(ours) - published.at(table, model, scores.deltas))
    worst = np.nanargmax(errors)
    furthest = f"at most {errors[worst]:.1f}, at delta = {scores.deltas[worst]:g}"
    return f"a median of {np.nanmedian(errors):.1f} points from the paper's ({furthest})"


def _effort(scores: Scores) -> str:
    seconds = {TITLES[model]: scores.inside(model, "cpu_seconds") for model in scores.models}
    parts = (f"{title}, {(~np.isnan(s)).sum()} in {np.nansum(s) / 60:.1f}" for title, s in seconds.items())
    return f"Networks trained and scored, and their CPU minutes: {'; '.join(parts)}."
