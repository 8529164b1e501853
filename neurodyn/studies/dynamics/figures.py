"""Table 4 as curves, and the two parts of Figure 5."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from neurodyn.pages import new_figure
from neurodyn.studies.dynamics.curves import Curve, Sweep, curve, lowest, sweeps
from neurodyn.studies.dynamics.published import TABLE_4, TRANSITION_BAND
from neurodyn.studies.dynamics.table_claims import storage_curve
from neurodyn.studies.dynamics.trials import PAPER_WINDOW, WINDOWS, Settings
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Plot

LABELS = {"centroid": "Spectral centroid", "entropy": "Spectral entropy"}


def figures(settings: Settings, results: Results) -> list[Plot]:
    plots = [_table(settings, results)] if results.rows(part="table") else []
    if scales := sweeps(results, "scales"):
        plots.append(_scales(scales))
    if profile := sweeps(results, "profile"):
        plots.append(_profile(profile))
    return plots


def _table(settings: Settings, results: Results) -> Plot:
    figure = new_figure(10, 3.8)
    left, right = figure.subplots(1, 2)
    _line(left, curve(results, "lambda_max", part="table"), "Ours, t = 8")
    _line(left, curve(results, "lambda_max_long", part="table"), f"t = {settings.horizon:g}", "--")
    for window in WINDOWS:
        ours = window == PAPER_WINDOW
        _line(right, storage_curve(results, window), f"{'Ours, ' * ours}t = {window}", "-" if ours else "--")
    _line(right, storage_curve(results, PAPER_WINDOW, "histogram_entropy"), "Histogram entropy", ":")
    for axes, name, label in (left, "lambda_max", "Largest exponent"), (right, "storage", "AIS (bits)"):
        values = [getattr(column, name) for column in TABLE_4.values()]
        axes.plot(list(TABLE_4), values, "ko", markerfacecolor="none", label="Paper")
        _finish(axes, label)
        axes.legend(fontsize="small")
    right.set_ylim(bottom=0.5)
    return Plot(
        "table-4", figure, "Table 4 and its controls. The grey band is the paper's transition regime."
    )


def _scales(found: list[Sweep]) -> Plot:
    durations, steps = sorted({sweep.duration for sweep in found}), sorted({sweep.steps for sweep in found})
    figure = new_figure(1.5 + 2.3 * len(durations), 5.2)
    panels = figure.subplots(2, len(durations), sharex=True, sharey=True, squeeze=False)
    for row, name in zip(panels, LABELS, strict=True):
        norm = LogNorm(0.02, 2) if name == "centroid" else Normalize(0, 1)
        for axes, duration in zip(row, durations, strict=True):
            _heatmap(axes, [sweep for sweep in found if sweep.duration == duration], steps, name, norm)
        figure.colorbar(row[0].collections[0], ax=row, label=LABELS[name])
        row[0].set_ylabel("Samples N")
    for top, bottom, duration in zip(*panels, durations, strict=True):
        top.set_title(f"T = {duration:g}")
        bottom.set_xlabel("delta")
    caption = "Figure 5a. Red dots mark each row's lowest centroid, and white lines the transition regime."
    return Plot("scales", figure, caption)


def _heatmap(axes: Axes, found: list[Sweep], steps: list[int], name: str, norm: Normalize) -> None:
    deltas, rows = list(found[0].centroid), [steps.index(sweep.steps) for sweep in found]
    values = np.full((len(steps), len(deltas)), np.nan)
    values[rows] = [list(getattr(sweep, name).values()) for sweep in found]
    axes.pcolormesh(deltas, range(len(steps)), values, norm=norm, shading="nearest")
    ticks = np.unique(np.linspace(0, len(steps) - 1, 5).round().astype(int))
    axes.set_yticks(ticks, [str(steps[i]) for i in ticks])
    for edge in TRANSITION_BAND:
        axes.axvline(edge, color="white", linewidth=0.7)
    if name == "centroid":
        axes.plot([lowest(sweep.centroid) for sweep in found], rows, ".", color="red", markersize=4)


def _profile(found: list[Sweep]) -> Plot:
    figure = new_figure(10, 3.8)
    panels = figure.subplots(1, 2)
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(found)))
    for axes, name in zip(panels, LABELS, strict=True):
        axes.set_prop_cycle(color=colours)
        for sweep in found:
            _line(axes, getattr(sweep, name), f"N = {sweep.steps}")
        _finish(axes, LABELS[name])
    panels[0].set_yscale("log")
    panels[0].legend(fontsize="small")
    caption = f"Figure 5b, at T = {found[0].duration:g}. The centroid is in cycles per unit of time."
    return Plot("profile", figure, caption)


def _line(axes: Axes, values: Curve, label: str, style: str = "-") -> None:
    axes.plot(list(values), list(values.values()), style, label=label)


def _finish(axes: Axes, label: str) -> None:
    axes.axvspan(*TRANSITION_BAND, color="0.92", zorder=0)
    axes.set(xlabel="delta", ylabel=label)
