"""Figure 1, the controls and the cost of fixed point."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neurodyn.pages import BLUE, GREY, ORANGE, new_figure
from neurodyn.studies.cross_encoding import published
from neurodyn.studies.cross_encoding.design import TITLES
from neurodyn.studies.cross_encoding.scores import CV_REGIMES, Scores, estimate, mean_over_seeds
from neurodyn.studies.plots import error_bars
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.summary import Plot
from neurodyn_exporters.ops import Array

GREEN = "#009e73"
PANELS_PER_ROW = 3


def figures(scores: Scores) -> Iterator[Plot]:
    if scores.models:
        yield from (_landscapes(scores), _controls(scores))
    if "snn" in scores.models:
        yield from (_variation(scores), _quantisation(scores))


def _panels(count: int, height_inches: float, **options: Any) -> tuple[Any, list[Axes]]:
    rows, columns = -(-count // PANELS_PER_ROW), min(count, PANELS_PER_ROW)
    figure = new_figure(2.7 * columns + 0.6, height_inches * rows)
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def _delta_axis(axis: Any, scores: Scores, label: str, **text: Any) -> None:
    axis.set_ticks(range(len(scores.deltas)), [f"{delta:g}" for delta in scores.deltas], fontsize=7, **text)
    axis.set_label_text(label, fontsize=9)


def _heatmap(axes: Axes, scores: Scores, title: str, cells: Array, **colours: Any) -> Any:
    _delta_axis(axes.xaxis, scores, "Test delta", rotation=90)
    _delta_axis(axes.yaxis, scores, "Training delta")
    axes.set_title(title, fontsize=10)
    return axes.imshow(mean_over_seeds(cells), interpolation="nearest", **colours)


def _landscapes(scores: Scores) -> Plot:
    matrices = {TITLES[model]: scores.cells(model) for model in scores.models}
    if "snn" in scores.models:
        matrices = {"SNN": matrices["SNN"], "SNN in fixed point": scores.cells("snn", "fixed"), **matrices}
    figure, panels = _panels(len(matrices), 2.8)
    for axes, (title, cells) in zip(panels, matrices.items(), strict=True):
        image = _heatmap(axes, scores, title, cells, vmin=0, vmax=100)
    figure.colorbar(image, ax=panels, label="Accuracy (%)", shrink=0.8)
    return Plot("landscapes", figure, "Figure 1a-e, seen from above: each cell's mean accuracy over seeds.")


def _by_column(values: Array) -> list[Estimate]:
    return [estimate(column) for column in values.T]


def _controls(scores: Scores) -> Plot:
    figure, panels = _panels(len(scores.models), 2.6, sharey=True)
    lines = (
        ("accuracy", "Ours", BLUE),
        ("matched", "Matched amplitude", ORANGE),
        ("shuffled", "Shuffled", GREEN),
    )
    places = np.arange(len(scores.deltas))
    for axes, model in zip(panels, scores.models, strict=True):
        for column, label, colour in lines:
            means = _by_column(scores.outside(model, column))
            error_bars(axes, places, means, color=colour, label=label, linewidth=1.2)
        theirs = published.at(published.OUTSIDE, model, scores.deltas)
        axes.plot(places, theirs, "kx", markersize=4, label="Paper", zorder=3)
        axes.set_title(TITLES[model], fontsize=10)
        _delta_axis(axes.xaxis, scores, "Training delta", rotation=90)
    for axes in panels[::PANELS_PER_ROW]:
        axes.set(ylabel="OOD accuracy (%)", ylim=(0, 100))
    panels[0].legend(fontsize=7, frameon=False, loc="lower right")
    return Plot("controls", figure, "OOD accuracy and its controls, with 95% intervals.")


def _variation(scores: Scores) -> Plot:
    figure = new_figure(8, 3)
    scatter, depth = figure.subplots(1, 2)
    for regime, colour in zip(CV_REGIMES, (ORANGE, BLUE, GREEN), strict=True):
        rows = scores.within(regime)
        for rate, column, fill, dashes in (
            ("rate", "accuracy", colour, "-"),
            ("matched_rate", "matched", "none", "--"),
        ):
            cv, outside = scores.cv(1, rate)[:, rows], scores.outside("snn", column)[:, rows]
            scatter.plot(
                cv.ravel(),
                outside.ravel(),
                "o",
                color=colour,
                markerfacecolor=fill,
                markersize=3,
                markeredgewidth=0.6,
            )
            by_layer = np.transpose([scores.over(regime, scores.cv(layer, rate)) for layer in scores.layers])
            label = regime.name if rate == "rate" else None
            error_bars(
                depth, scores.layers, _by_column(by_layer), color=colour, linestyle=dashes, label=label
            )
    scatter.set(xlabel="Layer 1's CV", ylabel="OOD accuracy (%)", ylim=(0, 100))
    depth.set(xlabel="Layer", ylabel="CV", xticks=scores.layers, ylim=(0, None))
    depth.plot([], "--", color=GREY, label="matched amplitude")
    depth.legend(fontsize=8, frameon=False)
    caption = "Figure 1f-g. Each point is one SNN. Open points and dashed lines are at matched amplitude."
    return Plot("variation", figure, caption)


def _quantisation(scores: Scores) -> Plot:
    stages = [scores.cells("snn", column) for column in ("accuracy", "saturated", "input_rounded", "fixed")]
    changes = np.diff(stages, axis=0)
    reach = max(1.0, *(float(np.nanmax(np.abs(mean_over_seeds(change)))) for change in changes))
    figure, panels = _panels(len(changes), 2.8)
    titles = ("Input saturation", "Input rounding", "The integer network")
    for axes, title, change in zip(panels, titles, changes, strict=True):
        image = _heatmap(axes, scores, title, change, vmin=-reach, vmax=reach, cmap="RdBu")
    figure.colorbar(image, ax=panels, label="Change (points)", shrink=0.8)
    return Plot(
        "quantisation", figure, "The SNN's change in accuracy at each step from float to fixed point."
    )
