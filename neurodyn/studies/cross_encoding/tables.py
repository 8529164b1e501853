"""Tables 5 to 11, the controls and the cost of fixed point."""

from collections.abc import Iterator, Sequence

import numpy as np

from neurodyn.studies.cross_encoding import published
from neurodyn.studies.cross_encoding.design import TITLES
from neurodyn.studies.cross_encoding.scores import (
    CV_REGIMES,
    DISSIPATIVE,
    EXPANSIVE,
    TRANSITION,
    Scores,
    correlation,
    correlation_by_seed,
    estimate,
    mean_over_seeds,
    shown,
)
from neurodyn.studies.summary import Table
from neurodyn_exporters.ops import Array


def tables(scores: Scores) -> Iterator[Table]:
    if scores.models:
        yield _controls(scores)
    if "snn" in scores.models:
        yield from (_quantisation(scores), _correlations(scores), _variation(scores))
    for model in scores.models:
        number = published.TABLE_NUMBERS[model]
        yield _matrix(scores, model, "accuracy", f"{TITLES[model]} (Table {number})")
        if model == "snn":
            yield _matrix(scores, model, "fixed", "SNN in fixed point")
        yield _beside_the_paper(scores, model)


def _by_delta(scores: Scores, title: str, columns: dict[str, Sequence[str]], caption: str = "") -> Table:
    rows = list(zip((f"{delta:g}" for delta in scores.deltas), *columns.values(), strict=True))
    return Table(title, ("Trained on", *columns), rows, caption)


def _intervals(values: Array) -> list[str]:
    return [f"{estimate(column):z.1f}" for column in values.T]


def _means(values: Array, spec: str = ".1f") -> list[str]:
    return [shown(mean, spec) for mean in mean_over_seeds(values)]


def _spread(values: Array, spec: str) -> str:
    found = values[~np.isnan(values)]
    if len(found) < 2:
        return shown(found[0] if len(found) else np.nan, spec)
    return f"{found.mean():{spec}} ± {found.std(ddof=1):{spec}}"


def _matrix(scores: Scores, model: str, column: str, title: str) -> Table:
    cells = scores.cells(model, column)
    columns = {
        f"{d:g}": [_spread(row, ".1f") for row in cells[..., i].T] for i, d in enumerate(scores.deltas)
    }
    counts = (~np.isnan(cells[..., 0])).sum(axis=0)
    seeds = " to ".join(map(str, sorted({counts.min(), counts.max()})))
    caption = f"Accuracy on each test delta: mean ± standard deviation over {seeds} seeds."
    return _by_delta(scores, title, dict(columns), caption)


def _beside_the_paper(scores: Scores, model: str) -> Table:
    inside, outside = (
        published.at(table, model, scores.deltas) for table in (published.INSIDE, published.OUTSIDE)
    )
    epochs = scores.inside(model, "epochs")
    columns: dict[str, Sequence[str]] = {
        "ID": _intervals(scores.inside(model)),
        "Paper's ID": [*map(shown, inside)],
        "OOD": _intervals(scores.outside(model)),
        "Paper's OOD": [*map(shown, outside)],
        "OOD, matched": _means(scores.outside(model, "matched")),
        "OOD, shuffled": _means(scores.outside(model, "shuffled")),
        "Epochs": [_range(column[~np.isnan(column)]) for column in epochs.T],
    }
    return _by_delta(scores, f"{TITLES[model]} beside the paper", columns)


def _range(values: Array) -> str:
    return f"{values.min():.0f} to {values.max():.0f}" if len(values) else "-"


def _controls(scores: Scores) -> Table:
    rows = [
        (
            TITLES[model],
            regime.name,
            *(
                f"{estimate(scores.over(regime, scores.outside(model, column))):.1f}"
                for column in ("accuracy", "matched", "shuffled")
            ),
        )
        for model in scores.models
        for regime in (EXPANSIVE, TRANSITION, DISSIPATIVE)
        if scores.within(regime).any()
    ]
    return Table("OOD accuracy and its controls", ("Model", "Trained on", "OOD", "Matched", "Shuffled"), rows)


def _quantisation(scores: Scores) -> Table:
    plain, saturated, sent, fixed = (
        scores.outside("snn", column) for column in ("accuracy", "saturated", "input_rounded", "fixed")
    )
    clipped = 100 * scores.outside("snn", "clipped_inputs") / scores.outside("snn", "input_values")
    columns: dict[str, Sequence[str]] = {
        "ID change": _intervals(scores.inside("snn", "fixed") - scores.inside("snn")),
        "OOD change": _intervals(fixed - plain),
        "From saturation": _means(saturated - plain),
        "From input rounding": _means(sent - saturated),
        "From the network": _means(fixed - sent),
        "OOD change, matched": _means(
            scores.outside("snn", "fixed_matched") - scores.outside("snn", "matched")
        ),
        "Inputs clipped (%)": _means(clipped, ".2f"),
        "Overflows": [f"{count:,.0f}" for count in np.nansum(scores.cells("snn", "overflows"), axis=(0, 2))],
    }
    caption = (
        "Fixed point less float, in points. The OOD change is the sum of three steps: float on the saturated "
        "input, float on the integers that the host sends, and the integer network. Clipping is over the OOD "
        "test sets, and overflows are totals over all seeds and test sets."
    )
    return _by_delta(scores, "What fixed point changes", columns, caption)


def _correlations(scores: Scores) -> Table:
    outside, cells, rows = scores.outside("snn"), scores.cells("snn"), []
    for layer in scores.layers:
        cv, theirs = scores.cv(layer), dict(enumerate(published.TABLE_10_CORRELATIONS, 1)).get(layer, np.nan)
        rs = (theirs, correlation(cv[..., None], cells), correlation(cv, outside))
        matched = correlation_by_seed(scores.cv(layer, "matched_rate"), scores.outside("snn", "matched"))
        within = correlation_by_seed(cv, outside)
        rows.append((str(layer), *(shown(r, ".3f") for r in rs), f"{within:.2f}", f"{matched:.2f}"))
    over = (f"Over {(~np.isnan(x)).sum():,} {unit}" for x, unit in ((cells, "cells"), (outside, "models")))
    caption = (
        "Pearson's r. A model has one CV per layer, so the paper's n = 1,440 cells repeat 120 values "
        "twelve times and its p-values are too small. Over models, r is with OOD accuracy. The models of "
        "one seed share their data and initial weights, so the intervals are over seeds, on Fisher's scale."
    )
    header = ("Layer", "Paper", *over, "Within a seed", "Within a seed, matched")
    return Table("CV and accuracy (Table 10)", header, rows, caption)


def _variation(scores: Scores) -> Table:
    rows = []
    for regime, theirs in zip(CV_REGIMES, published.TABLE_11_CV, strict=True):
        for layer in scores.layers:
            cv, matched = (
                scores.cv(layer, rate)[:, scores.within(regime)] for rate in ("rate", "matched_rate")
            )
            paper = shown(dict(enumerate(theirs, 1)).get(layer, np.nan), ".3f")
            count = str((~np.isnan(cv)).sum())
            rows.append((regime.name, count, str(layer), paper, _spread(cv, ".3f"), _spread(matched, ".3f")))
    header = ("Trained on", "Models", "Layer", "Paper", "CV", "CV, matched")
    return Table("CV by layer (Table 11)", header, rows, "Mean ± standard deviation over models.")
