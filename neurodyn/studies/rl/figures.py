"""The paper's Figures 6 and 7, and returns by difficulty and by simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurodyn.pages import BLUE, GREY, ORANGE, new_figure
from neurodyn.studies.effects import estimate
from neurodyn.studies.rl import agents, published
from neurodyn.studies.rl.measures import DIFFICULTIES, LINEAR_RULE, Agent, Scores
from neurodyn.studies.rl.scoring import DELAYED, EASY, FIXED, FLOAT, VERY_HARD
from neurodyn.studies.rl.tables import percentage
from neurodyn.studies.statistics import Estimate
from neurodyn.studies.summary import Plot

GREEN, PINK = "#009e73", "#cc79a7"
SWEEPS = {agents.LEAKY: ("Leaky", BLUE), agents.RLEAKY: ("RLeaky", ORANGE)}
BASELINES = {Agent(agents.MLP): GREY, Agent(agents.LSTM): GREEN}
SIMULATORS = {FLOAT: GREY, DELAYED: BLUE, FIXED: ORANGE}
# The edges of the spans of episodes over which a training curve is averaged.
SPANS = 10 * np.unique(np.geomspace(0.9, 1e5, 70).astype(int))

Styles = Mapping[Agent, Mapping[str, Any]]


def encoding_figures(protocols: Sequence[Scores]) -> list[Plot]:
    styles = _encoding_styles(protocols[0])
    figure = new_figure(9, 4.2)
    for axes, scores in zip(figure.subplots(1, len(protocols), sharey=True), protocols, strict=True):
        for i, (agent, style) in enumerate(styles.items()):
            returns = [estimate(scores.returns(agent, difficulty)) for difficulty in DIFFICULTIES]
            x = np.arange(len(DIFFICULTIES)) + 0.035 * (i - len(styles) / 2)
            _bars(axes, x, returns, label=str(agent), **style)
        axes.set_xticks(range(len(DIFFICULTIES)), DIFFICULTIES.values(), fontsize="small")
        axes.set_title(scores.protocol.capitalize(), fontsize="medium")
    figure.axes[0].set_ylabel("Return")
    _legend(figure, 5)
    curves = new_figure(7, 4)
    _curves(curves.subplots(), protocols[0], styles)
    _legend(curves, 4)
    return [
        Plot(
            "difficulty",
            figure,
            "Return against difficulty in float, with sampled actions and 95% intervals.",
        ),
        Plot("training", curves, "The return of the training episodes, up to each agent's shortest run."),
    ]


def _encoding_styles(scores: Scores) -> Styles:
    deltas = sorted({agent.value for agent in scores.runs if agent.value is not None})
    palette = (PINK, ORANGE, BLUE, "#e69f00", "#56b4e9")
    colours: dict[Any, str] = {delta: palette[i % len(palette)] for i, delta in enumerate(deltas)}
    colours |= {agents.RAW_MLP: GREY, agents.DIRECTION: GREEN, agents.LINEAR_RULE: "black"}
    return {
        agent: {
            "color": colours[agent.kind if agent.value is None else agent.value],
            "linestyle": "-" if agent in scores.spiking else ":" if agent == LINEAR_RULE else "--",
        }
        for agent in scores.runs
    }


def leak_figures(environments: Sequence[Scores], best: Agent) -> list[Plot]:
    return [_sweep(environments), _training(environments, best), _chip(environments)]


def _panels(environments: Sequence[Scores], **options: Any) -> tuple[Figure, list[tuple[Any, Scores]]]:
    """A row of three for each environment."""
    figure = new_figure(9.5, 0.7 + 2.7 * len(environments))
    rows = figure.subplots(len(environments), 3, squeeze=False, **options)
    return figure, list(zip(rows, environments, strict=True))


def _sweep(environments: Sequence[Scores]) -> Plot:
    figure, rows = _panels(environments, sharex=True)
    for (gaps, episodes, success), scores in rows:
        for shift, (kind, (name, colour)) in zip((-0.008, 0.008), SWEEPS.items(), strict=True):
            sweep = scores.of_kind(kind)
            x, paper = _betas(sweep) + shift, [published.entry(scores, agent) for agent in sweep]
            measured = [estimate(scores.gap(agent)) for agent in sweep]
            _bars(gaps, x, measured, color=colour, label=name)
            _bars(episodes, x, [_median(scores.column(a, "episodes")) for a in sweep], color=colour)
            _bars(success, x, [percentage(scores, agent, EASY) for agent in sweep], color=colour)
            failed = np.array([not scores.learns(agent) for agent in sweep], bool)
            means = np.array([each.mean for each in measured])
            gaps.plot(x[failed], means[failed], "x", color="black", zorder=3, label="did not learn Easy")
            for axes, values in ((gaps, [p.gap for p in paper]), (episodes, [p.episodes for p in paper])):
                style: dict[str, Any] = {"color": colour, "fillstyle": "none", "label": f"{name}, published"}
                axes.plot(x, np.array(values, float), ":s", markersize=5, linewidth=0.8, **style)
        for agent, colour in BASELINES.items():
            levels = scores.gap(agent).mean(), scores.column(agent, "episodes").median()
            for axes, level in zip(
                (gaps, episodes, success), (*levels, percentage(scores, agent, EASY).mean), strict=True
            ):
                axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=str(agent))
        gaps.set_ylabel(f"{scores.title}\nGap")
        episodes.set_ylabel("Episodes")
        success.set_ylabel("Success on Easy (%)")
    _label_betas(*rows[-1])
    _legend(figure, 7)
    caption = (
        "Figure 6: the gap, the episodes at which training stopped, and success on Easy. Bars are 95% "
        "intervals, or for episodes the range about the median."
    )
    return Plot("leak-sweep", figure, caption)


def _training(environments: Sequence[Scores], best: Agent) -> Plot:
    figure, rows = _panels(environments, sharey="row", sharex="row")
    compared = BASELINES | {Agent(kind, best.value): colour for kind, (_, colour) in SWEEPS.items()}
    for row, scores in rows:
        for axes, (kind, (name, _)) in zip(row, SWEEPS.items(), strict=False):
            sweep = scores.of_kind(kind)
            shades = {
                agent: {"color": colormaps["magma_r"](shade), "label": f"beta {agent.value:g}"}
                for agent, shade in zip(sweep, np.linspace(0.12, 1, len(sweep)), strict=True)
            }
            _curves(axes, scores, shades)
            axes.set_title(f"{scores.title}, {name}", fontsize="medium")
        _curves(row[2], scores, {agent: {"color": colour} for agent, colour in compared.items()}, bands=True)
        row[2].set_title(f"{scores.title}, compared", fontsize="medium")
    _legend(figure, 5)
    caption = (
        "Figure 7: the return of the training episodes, as a mean over seeds up to the shortest run, with "
        "95% intervals on the right. Runs go on past their first success until the equal budget is spent."
    )
    return Plot("training", figure, caption)


def _chip(environments: Sequence[Scores]) -> Plot:
    figure = new_figure(9, 0.9 + 2.9 * len(environments))
    for axes, scores in zip(
        figure.subplots(len(environments), squeeze=False)[:, 0], environments, strict=True
    ):
        x = np.arange(len(scores.spiking))
        for shift, (name, colour) in zip((-0.2, 0, 0.2), SIMULATORS.items(), strict=True):
            returns = [estimate(scores.on(name).returns(agent, VERY_HARD)) for agent in scores.spiking]
            _bars(axes, x + shift, returns, color=colour, linestyle="none", label=name)
        best = published.best_very_hard(scores.environment)
        axes.axhline(best, color="black", linestyle=":", linewidth=1, label="the paper's best")
        labels = [f"{_short(agent)}\n{agent.value:g}" for agent in scores.spiking]
        axes.set_xticks(x, labels, fontsize="x-small")
        axes.set_ylabel(f"{scores.title}\nVery Hard return")
    _legend(figure, 4)
    caption = "Each spiking agent and its beta on the three simulators, at first success, with 95% intervals."
    return Plot("chip", figure, caption)


def _short(agent: Agent) -> str:
    return str(Agent(agent.kind)).replace(" ", "\n").replace("-", "-\n")


def _betas(sweep: Sequence[Agent]) -> Any:
    return np.array([agent.value for agent in sweep], float)


def _label_betas(row: Sequence[Axes], scores: Scores) -> None:
    for axes in row:
        axes.set(xlabel="Beta", xticks=_betas(scores.of_kind(agents.LEAKY)))
        axes.tick_params("x", labelsize="small")


def _median(values: pd.Series) -> Estimate:
    return Estimate(values.median(), values.min(), values.max(), len(values))


def _bars(axes: Axes, x: Any, estimates: Sequence[Estimate], **style: Any) -> None:
    low, mean, high = np.reshape([(each.low, each.mean, each.high) for each in estimates], (-1, 3)).T
    axes.errorbar(
        x, mean, np.abs([mean - low, high - mean]), marker="o", markersize=3, elinewidth=0.7, **style
    )


def _curves(axes: Axes, scores: Scores, styles: Styles, bands: bool = False) -> None:
    for agent, style in styles.items():
        runs = scores.results(agent).arrays("returns")
        edges = SPANS[: np.searchsorted(SPANS, min(map(len, runs), default=0), "right")]
        if len(edges) < 2:
            continue
        totals = np.array([np.r_[0, run.cumsum(dtype=float)][edges] for run in runs])
        means = [estimate(pd.Series(span)) for span in (np.diff(totals) / np.diff(edges)).T]
        axes.plot(edges[1:], [each.mean for each in means], **{"label": str(agent), **style})
        if bands:
            lows, highs = [each.low for each in means], [each.high for each in means]
            axes.fill_between(edges[1:], lows, highs, color=style["color"], alpha=0.15, linewidth=0)
        axes.set_xscale("log")
    axes.set(xlabel="Episode", ylabel="Return")


def _legend(figure: Figure, columns: int) -> None:
    """One entry for each label in any panel."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False, fontsize="small"
    )
