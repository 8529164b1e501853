"""The study's text, tables and figure."""

import numpy as np

from neurodyn.pages import BLUE, GREY, ORANGE, new_figure
from neurodyn.studies.effects import RULE
from neurodyn.studies.pac_bayes.claims import claims
from neurodyn.studies.pac_bayes.design import NARROW, Settings, bayesian, bayesian_grid, own_prior, plain
from neurodyn.studies.pac_bayes.published import TABLE_18, TABLE_19
from neurodyn.studies.plots import error_bars
from neurodyn.studies.results import Results
from neurodyn.studies.study import Row
from neurodyn.studies.summary import Plot, Section, Summary, Table
from neurodyn_exporters.ops import Array

INTRODUCTION = (
    'Appendix A.4 of "Constraint Breeds Generalization" trains a Bayesian spiking network on Duffing-encoded '
    "digits, and reports that the transition regime, delta = 2, has the tightest PAC-Bayes bound and the "
    "steadiest gradients. It also gives each delta its own prior. This study repeats Tables 18 and 19 on the "
    "same data, scikit-learn's digits, and then varies the encoding and the prior separately."
)
METHOD = Section(
    "Method",
    [
        "The prior on each weight is N(0, exp(p)). With m = 1,257 training samples, the paper's p and bound "
        "are",
        "    p = clip(-8 delta, -5, 5)\n"
        "    bound = training error + sqrt((KL + ln(2 sqrt(m) / 0.05)) / (2 (m - 1)))",
        "So every delta from 0.625 up has the same prior. The theorem bounds the Gibbs error, that of a "
        "single draw of the weights, while the paper puts in the lower error of an ensemble of draws. The "
        "second table has the bound as the theorem states it, and Seeger's tighter form, which never exceeds "
        "1. Guessing has an error of 0.9.",
        RULE,
    ],
)
DEPARTURES = (
    "Where the paper and its released code differ, this follows the code. Pixels are divided by 16 and split "
    "1,257 / 540, not standardised and split as in Experiment 1.",
    "The Bayesian network reads only the first frames of the 30 (see Settings). The plain network reads all "
    "30, and has biases.",
    "The loss is cross-entropy + kl_weight * KL / m. The paper names only the cross-entropy.",
    "The paper has one run per delta. Here each seed sets the initial weights, the batches and the draws. "
    "The split is the same for all, so the intervals leave out the sampling error of the test set.",
    "The shared and swapped priors, the Gibbs errors, Seeger's bound, the matched amplitudes and the CV "
    "within an epoch are additions.",
)


def summarise(settings: Settings, results: Results) -> Summary:
    plots = {"bayesian": _bounds, "plain": _gradients}
    return Summary(
        introduction=INTRODUCTION,
        claims=claims(settings, results),
        sections=[METHOD],
        tables=[_table_18(settings, results), _priors(settings, results), _table_19(settings, results)],
        figures=[draw(settings, results) for kind, draw in plots.items() if results.rows(network=kind)],
        departures=DEPARTURES,
    )


def _cells(results: Results, match: Row, formats: dict[str, str], published: object = None) -> list[str]:
    """Our estimates, each followed by the paper's figure if it has one."""
    return [
        f"{results.mean(column, **match):{spec}}"
        + (f" ({getattr(published, column):{spec}})" if hasattr(published, column) else "")
        for column, spec in formats.items()
    ]


def _table_18(settings: Settings, results: Results) -> Table:
    formats = {"kl": ".0f", "test_error": ".3f", "gap": ".3f", "bound": ".3f"}
    rows = [
        (
            f"{delta:g}",
            f"{own_prior(delta):g}",
            *_cells(results, bayesian(delta), formats, TABLE_18.get(delta)),
        )
        for delta in settings.deltas
    ]
    caption = (
        f"The paper's figures are in parentheses. Errors are of ensembles of {settings.ensemble_draws} draws."
    )
    return Table("Bounds (Table 18)", ("Delta", "Prior p", "KL", "Test error", "Gap", "Bound"), rows, caption)


def _priors(settings: Settings, results: Results) -> Table:
    formats = {"kl": ".0f"} | dict.fromkeys(("gibbs_test_error", "gibbs_bound", "seeger_bound"), ".3f")
    rows = [
        (
            f"{prior:g}",
            f"{delta:g}" + " (control)" * (prior != own_prior(delta)),
            *_cells(results, bayesian(delta, prior), formats),
        )
        for delta, prior in sorted(bayesian_grid(settings), key=lambda pair: pair[::-1])
    ]
    header = ("Prior p", "Delta", "KL", "Gibbs test error", "Bound", "Seeger's bound")
    caption = f"Gibbs errors are means over {settings.gibbs_draws} draws, and the bounds take them as exact."
    return Table("Gibbs errors, grouped by prior", header, rows, caption)


def _table_19(settings: Settings, results: Results) -> Table:
    formats = {"gradient_mean": ".3f", "gradient_cv": ".3f", "epoch_cv": ".3f"}

    def row(label: str, match: Row, published: object = None) -> tuple[str, ...]:
        return (
            label,
            f"{results.mean('input_rms', **match).mean:.3g}",
            *_cells(results, match, formats, published),
        )

    rows = [row(f"{delta:g}", plain(delta), TABLE_19.get(delta)) for delta in settings.gradient_deltas]
    rows += [row(f"{delta:g} (control)", plain(delta, matched=True)) for delta in settings.matched_deltas]
    caption = (
        "The paper's figures are in parentheses. Its CV pools all batches of all epochs, so it also measures "
        "how far the norm falls as the network learns. The last column leaves that out."
    )
    header = ("Delta", "Input RMS", "Mean norm", "CV", "CV within an epoch")
    return Table("Gradient norms (Table 19)", header, rows, caption)


def _bounds(settings: Settings, results: Results) -> Plot:
    figure, deltas = new_figure(8, 2.9), sorted(set(settings.deltas))
    panels = zip(figure.subplots(1, 2), ("bound", "test_error"), ("Bound", "Test error"), strict=True)
    for axes, column, label in panels:
        for prior, name, colour in ((None, "each delta's own prior", BLUE), (NARROW, "one prior", ORANGE)):
            means = [results.mean(column, **bayesian(delta, prior)) for delta in deltas]
            error_bars(
                axes, range(len(means)), means, marker="o", markersize=4, capsize=2, color=colour, label=name
            )
        paper = [getattr(TABLE_18.get(delta), column, np.nan) for delta in deltas]
        axes.plot(paper, "x", color="black", label="paper", zorder=3)
        axes.set_xticks(range(len(deltas)), [f"{delta:g}" for delta in deltas])
        axes.set(xlabel="Delta", ylabel=label, ylim=(0, None))
    figure.axes[0].axhline(1, color=GREY, linestyle=":", label="highest possible error")
    figure.axes[0].legend(frameon=False, fontsize="small")
    return Plot(
        "bounds", figure, "The bound and the test error, under the paper's priors and with p = -5 for all."
    )


def _gradients(settings: Settings, results: Results) -> Plot:
    figure = new_figure(8, 2.9)
    axes = figure.subplots()
    for index, delta in enumerate(dict.fromkeys((*settings.gradient_deltas, *settings.matched_deltas))):
        curves = {f"delta = {delta:g}": (plain(delta), "-")}
        if delta in settings.matched_deltas:
            curves[f"delta = {delta:g} (control)"] = (plain(delta, matched=True), ":")
        for label, (match, style) in curves.items():
            if norms := results.arrays("epoch_norms", **match):
                axes.plot(*_in_blocks(np.mean(norms, axis=0)), style, color=f"C{index}", label=label)
    axes.set(xlabel="Epoch", ylabel="Gradient norm", ylim=(0, None))
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return Plot("gradients", figure, "The gradient norm, averaged over seeds and blocks of epochs.")


def _in_blocks(curve: Array, count: int = 20) -> tuple[list[float], list[float]]:
    """The middle epoch of each block, and its mean."""
    blocks = np.array_split(np.arange(len(curve)), min(count, len(curve)))
    return [block.mean() + 1 for block in blocks], [curve[block].mean() for block in blocks]
