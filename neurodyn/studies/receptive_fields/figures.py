"""The study's figures. Each names the images."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurodyn.pages import BLUE, GREY, ORANGE, literal, new_figure
from neurodyn.studies.effects import estimate
from neurodyn.studies.receptive_fields.claims import Measured
from neurodyn.studies.receptive_fields.design import AMPLIFIED, ENCODINGS, MAIN_SPARSITY, TRANSITION, Run
from neurodyn.studies.summary import Plot
from neurodyn_exporters.ops import Array

MOSAIC_SIDE = 3
_COLOURS = colormaps["RdBu_r"].resampled(15).with_extremes(bad="white")
_MOSAIC = "The first nine filters of seed 0, each on its own colour scale. Red is positive."


def figures(of: Measured) -> list[Plot]:
    matched = {name: AMPLIFIED if run == TRANSITION else run.matched for name, run in ENCODINGS.items()}
    attractors = {
        f"{name}, {'rho' if name == 'Lorenz' else 'b'}": {f"{run.parameter:g}": run for run in runs}
        for name, runs in of.settings.attractors.items()
    }
    plots = [
        Plot(
            "filters",
            _mosaics(of, {"Own RMS": ENCODINGS, "Control": matched}),
            f"Figure 2, at lambda = 0.1. {_MOSAIC} In the second row each input has the transition's RMS, "
            "and the transition has the baseline's. A tile of one colour, as for scaled Poisson input, has "
            "weights that are nearly equal, with no pattern.",
        ),
        Plot("attractors", _mosaics(of, attractors), f"Figure 3. {_MOSAIC}"),
        Plot("sweep", _sweep(of), "Figure 4, with the input's RMS. Bands are 95% intervals."),
        Plot("amplitude", _amplitude(of), "Filters against input RMS, at lambda = 0.1. Points are means."),
    ]
    plots = [plot for plot in plots if _shows_data(plot.figure)]
    for plot in plots:
        plot.figure.supxlabel(
            literal(f"Images: {of.images}"), fontsize="x-small", color=GREY, x=0.995, ha="right"
        )
    return plots


def _shows_data(figure: Figure) -> bool:
    points = (line.get_xydata() for axes in figure.axes for line in axes.lines)
    return any(axes.images for axes in figure.axes) or any(np.isfinite(xy).any() for xy in points)


def _mosaics(of: Measured, rows: Mapping[str, Mapping[str, Run]]) -> Figure:
    columns = max(1, *map(len, rows.values()))
    figure = new_figure(min(max(columns, 3) + 0.3, 24), 1.25 * len(rows) + 0.2)
    for line, (label, runs) in zip(
        figure.subplots(len(rows), columns, squeeze=False), rows.items(), strict=True
    ):
        for axes in line:
            axes.set(xticks=[], yticks=[], frame_on=False)
        line[0].set_ylabel(label, fontsize="small")
        for axes, (title, run) in zip(line, runs.items(), strict=False):
            axes.set_title(title, fontsize="small", pad=3)
            for filters in of.results.arrays("filters", seed=0, **run._asdict()):
                axes.imshow(mosaic(filters), cmap=_COLOURS, vmin=-1, vmax=1, interpolation="nearest")
    return figure


def mosaic(filters: Array) -> Array:
    """The first filters of (filters, pixels) as a square of tiles in -1..1, with NaN between them."""
    side = math.isqrt(filters.shape[1])
    tiles = np.full((MOSAIC_SIDE**2, side + 1, side + 1), np.nan)
    for tile, weights in zip(tiles, filters.astype(np.float64), strict=False):
        tile[:side, :side] = weights.reshape(side, side) / (np.abs(weights).max() or 1)
    return np.block([list(row) for row in np.split(tiles, MOSAIC_SIDE)])[:-1, :-1]


def _sweep(of: Measured) -> Figure:
    figure = new_figure(8.3, 2.7)
    labels = {"rf_std": "RF std", "float_r2": "R²", "input_rms": "Input RMS"}
    for axes, (column, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for index, sparsity in enumerate(
            of.settings.sweep_sparsities[: 1 if column == "input_rms" else None]
        ):
            colour = "black" if column == "input_rms" else f"C{index}"
            _band(axes, of, column, of.settings.sweep(sparsity), colour, f"lambda = {sparsity:g}")
        axes.set(xlabel="Delta", ylabel=label)
    if figure.axes[0].lines:
        figure.axes[0].legend(frameon=False, fontsize="x-small", loc="upper left")
        figure.axes[2].set_yscale("log")
    return figure


def _band(axes: Axes, of: Measured, column: str, runs: Sequence[Run], colour: str, label: str) -> None:
    found = [(run.parameter, estimate(of(column, run))) for run in runs if of(column, run).count()]
    if found:
        deltas, means, lows, highs = np.array([(x, y.mean, y.low, y.high) for x, y in found]).T
        axes.plot(deltas, means, ".-", color=colour, label=label, linewidth=1, markersize=3)
        axes.fill_between(deltas, lows, highs, color=colour, alpha=0.2, linewidth=0)


def _amplitude(of: Measured) -> Figure:
    figure = new_figure(8.3, 2.9)
    duffing = [
        *of.settings.sweep(MAIN_SPARSITY),
        *(run for run in ENCODINGS.values() if run.encoding == "duffing"),
    ]
    groups = {
        "Duffing": (duffing, BLUE, "o"),
        "Lorenz": (of.settings.attractors["Lorenz"], ORANGE, "^"),
        "Thomas": (of.settings.attractors["Thomas"], "#009e73", "v"),
        "No dynamics": ([run for run in ENCODINGS.values() if run.parameter is None], "black", "s"),
        "Baseline, scaled": ([ENCODINGS["Baseline"].matched], "red", "*"),
    }
    panels = zip(figure.subplots(1, 2), ("rf_std", "smoothness"), ("RF std", "Smoothness"), strict=True)
    for axes, column, label in panels:
        for name, (runs, colour, marker) in groups.items():
            x, y = ([of(each, run).mean() for run in runs] for each in ("input_rms", column))
            axes.plot(x, y, marker, color=colour, label=name, markersize=8 if marker == "*" else 4)
        axes.set(xlabel="Input RMS", ylabel=label, xscale="log" if of.results.finished else "linear")
    figure.axes[0].legend(frameon=False, fontsize="small")
    return figure
