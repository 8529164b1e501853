"""The report's figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from neurodyn.checking.findings import Recording
from neurodyn.checking.learning import Curves
from neurodyn.checking.report import Report
from neurodyn.checking.sweep import Sweep
from neurodyn.pages import BLUE, GREY, ORANGE, literal, new_figure

_DRAWN_STEPS = 500
_MARKED_POINTS = 60
_STYLES: dict[str, dict[str, Any]] = {
    "snntorch": {"marker": "s", "color": "#9ca3af", "markersize": 11, "markerfacecolor": "none"},
    "float": {"marker": "o", "color": BLUE},
    "float-delayed": {"marker": "o", "color": BLUE, "markerfacecolor": "none", "markersize": 9},
    "onnx": {"marker": "+", "color": "#009e73", "markersize": 11},
    "fixed": {"marker": "D", "color": ORANGE, "markersize": 5},
    "lava": {"marker": "x", "color": "#111827", "markersize": 8},
}


def _score_axis(axis: Any, metric: str) -> None:
    axis.set_label_text(metric)
    if metric in ("accuracy", "agreement"):
        axis.set_major_formatter(PercentFormatter(1))


def score_figure(report: Report) -> Figure:
    """Each simulator's score and its interval in each condition."""
    figure = new_figure(9, 3)
    axes, places = figure.subplots(), np.arange(len(report.details))
    for number, name in enumerate(report.scores):
        style, x = _STYLES[name], places + (number - (len(report.scores) - 1) / 2) * 0.11
        axes.plot(x, [row.scores[name] for row in report.details], linestyle="", label=name, **style)
        ends = np.array([row.intervals.get(name, (np.nan, np.nan)) for row in report.details])
        axes.vlines(x, *np.ma.masked_invalid(ends).T, color=style["color"], linewidth=1.2, zorder=1)
    axes.set_xticks(places, [literal(row.name) for row in report.details])
    axes.grid(axis="y", alpha=0.3)
    axes.margins(y=0.12)
    _score_axis(axes.yaxis, report.metric)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def learning_figure(curves: Curves) -> Figure:
    figure = new_figure(9, 2.8)
    row = figure.subplots(1, len(curves.panels), squeeze=False)[0]
    for axes, (quantity, lines) in zip(row, curves.panels.items(), strict=True):
        for (label, points), colour in zip(lines.items(), (GREY, BLUE), strict=False):
            marker = "o" if points.shape[1] <= _MARKED_POINTS else ""
            axes.plot(*points, color=colour, label=label, linewidth=1.2, marker=marker, markersize=3)
        for number, x in enumerate(curves.restarts):
            axes.axvline(x, color=ORANGE, linestyle=":", label=None if number else "trained further")
        axes.set_xlabel(curves.counter)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, fontsize=9, loc="upper right" if quantity == "loss" else "lower right")
        _score_axis(axes.yaxis, quantity)
    return figure


def activity_figure(recordings: tuple[Recording, ...]) -> Figure:
    """For each layer, a raster and the membrane of one neuron."""
    figure = new_figure(9, 0.5 + 2.1 * len(recordings))
    legend: dict[str, Any] = {}
    for (raster, membrane), recording in zip(
        figure.subplots(len(recordings), 2, squeeze=False), recordings, strict=True
    ):
        _draw_raster(raster, recording)
        _draw_membrane(membrane, recording)
        for axes in (raster, membrane):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_xlabel("step" if recording is recordings[-1] else "")
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False, fontsize=9
    )
    return figure


def _draw_raster(axes: Any, recording: Recording) -> None:
    in_float, in_fixed = recording.float_spikes[:_DRAWN_STEPS], recording.fixed_spikes[:_DRAWN_STEPS]
    axes.set_title(f"spikes of layer {literal(recording.layer)}", loc="left", fontsize=10)
    if np.isinf(recording.threshold).all():
        axes.text(0.5, 0.5, "an analog readout, which does not spike", ha="center", color=GREY)
        axes.set_axis_off()
        return
    kinds = (
        (in_float & in_fixed, "#b6bcc6", "in both"),
        (in_float > in_fixed, BLUE, "only in float"),
        (in_float < in_fixed, ORANGE, "only in fixed"),
    )
    for spikes, colour, label in kinds:
        axes.scatter(*np.nonzero(spikes), s=14, marker="|", color=colour, label=label)
    axes.set(xlim=(-0.5, len(in_float) - 0.5), ylim=(-1, in_float.shape[1]), ylabel="neuron")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _draw_membrane(axes: Any, recording: Recording) -> None:
    """The neuron whose spikes differ most, and among those the busiest."""
    differing = (recording.float_spikes != recording.fixed_spikes).sum(axis=0)
    neuron = np.lexsort((recording.float_spikes.sum(axis=0), differing))[-1]
    axes.plot(recording.float_membrane[:_DRAWN_STEPS, neuron], color=BLUE, label="float")
    axes.plot(recording.fixed_membrane[:_DRAWN_STEPS, neuron], color=ORANGE, linestyle="--", label="fixed")
    if np.isfinite(recording.threshold[neuron]):
        axes.axhline(recording.threshold[neuron], color=GREY, linewidth=0.8, linestyle=":", label="threshold")
    axes.set_title(f"membrane of its row {neuron}", loc="left", fontsize=10)


def sweep_figure(sweep: Sweep) -> Figure:
    figure = new_figure(9, 2.8)
    row = figure.subplots(1, len(sweep.scores), sharey=True, squeeze=False)[0]
    for axes, (kind, scores) in zip(row, sweep.scores.items(), strict=True):
        axes.plot(
            list(scores),
            np.array(list(scores.values()), float),
            "D-",
            color=ORANGE,
            markersize=4,
            label="fixed",
        )
        axes.axhline(sweep.baseline, color=BLUE, linewidth=1, label="float")
        axes.set(xlabel=f"{kind} bits", xticks=list(scores))
        axes.grid(alpha=0.3)
    _score_axis(row[0].yaxis, sweep.metric)
    row[-1].legend(frameon=False, loc="lower right")
    return figure
