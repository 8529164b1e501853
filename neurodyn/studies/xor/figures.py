"""The paper's Figures 2 and 3, and the gap beside the bounds."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from neurodyn.pages import BLUE, GREY, ORANGE, new_figure
from neurodyn.studies.plots import error_bars
from neurodyn.studies.results import Results
from neurodyn.studies.summary import Plot
from neurodyn.studies.xor.bounds import bound_at
from neurodyn.studies.xor.design import Settings, Sweep, sweeps
from neurodyn.tasks.xor import CLASSES, EQUAL, OPPOSITE
from neurodyn_exporters.ops import Array

_line = partial(error_bars, marker="o", markersize=3, elinewidth=0.7)

STYLES = {"float": "-", "fixed": "--"}
DEPTH_COLOURS = (BLUE, "#009e73", "#e69f00", ORANGE, "#cc79a7", GREY)


def figures(settings: Settings, results: Results) -> list[Plot]:
    return (
        [_task(settings, results), _gaps(settings, results), _bounds(settings, results)]
        if results.rows()
        else []
    )


def _task(settings: Settings, results: Results) -> Plot:
    trial, outcome = min(
        results.finished,
        key=lambda pair: (pair[0]["duration"] != settings.duration, -pair[0]["width"], pair[0]["depth"]),
    )
    x, labels = outcome.arrays["input"].astype(int), outcome.arrays["labels"]
    figure, steps = new_figure(8, 3.8), len(x)
    pulses, cues, answers = figure.subplots(3, sharex=True, height_ratios=(2, 1, 4))
    _draw_pulses(pulses, _joined(x[..., 0] - x[..., 1]), "Input", (-1, 1))
    _draw_pulses(cues, _joined(x[..., 2]), "Cue", (0, 1))
    for name, colour in (("float", BLUE), ("fixed", ORANGE)):
        answers.plot(_joined(_signal(outcome.arrays[name])), STYLES[name], color=colour, label=name)
    ends, wanted = steps * np.arange(1, len(labels) + 1) - 1, np.eye(len(CLASSES))[labels]
    answers.plot(
        ends, wanted[:, EQUAL] - wanted[:, OPPOSITE], "o", color="black", fillstyle="none", label="target"
    )
    answers.set_yticks((-1, 0, 1), ("opposite", "null", "equal"))
    answers.set(xlabel="Step", ylabel="Output", xlim=(-1, ends[-1] + 1))
    for axes in figure.axes:
        axes.vlines(ends + 0.5, 0, 1, transform=axes.get_xaxis_transform(), color=GREY, linewidth=0.4)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    caption = (
        f"The task (Figure 2): the first test trials of {trial}. The output is the softmax probability of "
        "equal less that of opposite. Only its value at the end of a trial is trained and scored."
    )
    return Plot("task", figure, caption)


def _joined(values: Array) -> Array:
    """(time, trials) as one stream."""
    return values.T.ravel()


def _signal(scores: Array) -> Array:
    chances = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray((chances[..., EQUAL] - chances[..., OPPOSITE]) / chances.sum(axis=-1))


def _draw_pulses(axes: Axes, values: Array, label: str, ticks: tuple[int, int]) -> None:
    axes.bar(range(len(values)), values, 0.7, color="black")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(ylabel=label, yticks=ticks)


def _gaps(settings: Settings, results: Results) -> Plot:
    figure = new_figure(9, 5)
    panels = figure.subplots(2, 3, sharex="col", sharey=True)
    for row, arithmetic in zip(panels, STYLES, strict=True):
        for axes, sweep in zip(row, sweeps(settings), strict=True):
            _draw_gaps(axes, sweep, sorted(set(settings.depths)), results, arithmetic)
        row[0].set_ylabel(f"Gap, {arithmetic}")
    for top, bottom, sweep in zip(*panels, sweeps(settings), strict=True):
        top.set_title(sweep.title, fontsize="medium")
        _label(bottom, sweep)
    _legend(panels[0, 1], columns=6)
    caption = "The gap (Figure 3): the error on fresh trials less the training error, with 95% intervals."
    return Plot("gaps", figure, caption)


def _draw_gaps(axes: Axes, sweep: Sweep, depths: list[int], results: Results, arithmetic: str) -> None:
    x = np.array(list(sweep.points), float)
    spacing = 0.015 * np.ptp(x) if len(x) else 0  # so that the bars do not hide each other
    for i, depth in enumerate(depths):
        gaps = [results.mean("gap", **p, depth=depth, arithmetic=arithmetic) for p in sweep.points.values()]
        colour = DEPTH_COLOURS[i % len(DEPTH_COLOURS)]
        _line(axes, x + (i - (len(depths) - 1) / 2) * spacing, gaps, color=colour, label=f"depth {depth}")
    axes.axhline(0, color=GREY, linewidth=0.5)


def _bounds(settings: Settings, results: Results) -> Plot:
    figure = new_figure(9, 4.2)
    panels = figure.subplots(1, 3, sharey=True)
    for axes, sweep in zip(panels, sweeps(settings), strict=True):
        _draw_bounds(axes, sweep, results)
        axes.set_title(sweep.title, fontsize="medium")
        axes.set_yscale("symlog", linthresh=0.01, linscale=0.5)
        _label(axes, sweep)
    _legend(panels[1], columns=4)
    caption = (
        "The gap beside Theorem 1's bounds on it and the estimated Rademacher complexity, averaged over the "
        "depths. The scale is linear below 0.01. No gap can pass the grey line."
    )
    return Plot("bounds", figure, caption)


def _draw_bounds(axes: Axes, sweep: Sweep, results: Results) -> None:
    x, points = list(sweep.points), sweep.points.values()
    bounds = [bound_at(point) for point in points]
    axes.plot(x, [float(each.printed) for each in bounds], ":x", color="black", label="printed bound")
    axes.plot(x, [float(each.gap) for each in bounds], "-x", color="black", label="corrected bound")
    axes.axhline(1, color=GREY, linewidth=0.5)
    ceilings = [results.mean("ceiling", **point) for point in points]
    _line(axes, x, ceilings, color="#009e73", label="complexity of all functions")
    for column, label, colour in (("rademacher", "estimated complexity", ORANGE), ("gap", "gap", BLUE)):
        for name, style in STYLES.items():
            values = [results.mean(column, **point, arithmetic=name) for point in points]
            _line(axes, x, values, color=colour, linestyle=style, label=f"{label}, {name}")


def _label(axes: Axes, sweep: Sweep) -> None:
    axes.set(xlabel=sweep.axis, xticks=list(sweep.points))
    axes.tick_params("x", labelsize="small")


def _legend(axes: Axes, columns: int) -> None:
    entries = axes.get_legend_handles_labels()
    axes.figure.legend(*entries, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
