"""The study's tables. Each caption names the images."""

from collections.abc import Mapping

from neurodyn.studies.effects import estimate
from neurodyn.studies.receptive_fields.claims import Measured
from neurodyn.studies.receptive_fields.design import (
    AMPLIFIED,
    DESCRIBED,
    ENCODINGS,
    MAIN_SPARSITY,
    TRANSITION,
    Run,
)
from neurodyn.studies.receptive_fields.published import TABLE_12, TABLE_13, Published
from neurodyn.studies.summary import Table

_FILTERS = {"RF std": ("rf_std", ".3f"), "Smoothness": ("smoothness", ".2f"), "R²": ("float_r2", ".2f")}


def tables(of: Measured) -> list[Table]:
    found = [_matched(of), _fixed_point(of), _sparsities(of), _attractors(of), _described(of)]
    if of.images == "STL-10":
        found.append(_table_13(of))
    return [table for table in found if table.rows]


def _table(of: Measured, title: str, header: tuple[str, ...], rows: list[list[str]], caption: str) -> Table:
    return Table(title, header, rows, f"{caption} Our images: {of.images}.")


def _ran(of: Measured, runs: Mapping[str, Run]) -> dict[str, Run]:
    return {label: run for label, run in runs.items() if not of("rf_std", run).empty}


def _filters(of: Measured, title: str, runs: Mapping[str, Run], caption: str) -> Table:
    rows = [
        [
            label,
            f"{of('input_rms', run).mean():.2g}",
            *(of.text(column, run, spec=spec) for column, spec in _FILTERS.values()),
        ]
        for label, run in _ran(of, runs).items()
    ]
    return _table(of, title, ("Input", "RMS", *_FILTERS), rows, caption)


def _matched(of: Measured) -> Table:
    runs = ENCODINGS | {
        f"{name}, scaled": run.matched for name, run in ENCODINGS.items() if run != TRANSITION
    }
    caption = (
        "Lambda is 0.1. A scaled input is multiplied by the one number that gives it the transition's RMS."
    )
    runs["Transition, at the baseline's RMS"] = AMPLIFIED
    return _filters(of, "Eight encodings, at their own and at matched amplitude", runs, caption)


def _attractors(of: Measured) -> Table:
    runs = {
        f"{name}, {'rho' if name == 'Lorenz' else 'b'} = {run.parameter:g}{suffix}": variant
        for name, system in of.settings.attractors.items()
        for run in system
        for suffix, variant in (("", run), (", scaled", run.matched))
    }
    return _filters(of, "Lorenz and Thomas (Figure 3)", runs, "Lambda is 0.1. The paper gives pictures only.")


def _described(of: Measured) -> Table:
    runs = dict(zip(("Transition", "Baseline", "Baseline, scaled"), DESCRIBED, strict=True))
    caption = "Recurrent, with learned thresholds and beta = 0.95, as in the paper's text. Lambda is 0.1."
    return _filters(of, "The autoencoder as described", runs, caption)


def _fixed_point(of: Measured) -> Table:
    rows, refusals = [], set()
    for name, run in _ran(of, ENCODINGS).items():
        refused = of.results.values("refusal", **run._asdict())
        change = estimate(100 * (of("fixed_error", run) / of("float_error", run) - 1))
        fixed = [of.text("fixed_error", run, spec=".5f"), f"{change:+.2f}"] if change.count else ["", ""]
        if len(refused):
            fixed[0] += f" refused in {len(refused)} of {of('float_error', run).count()} seeds"
            refusals |= {f" {name}: {refusal}." for refusal in refused}
        spikes = of.text("float_spikes", run, spec=".2f")
        rows.append([name, spikes, of.text("float_error", run, spec=".5f"), fixed[0].strip(), fixed[1]])
    caption = (
        f"Mean squared errors on held-out patches, at lambda = 0.1. Fixed point is {of.settings.target}, "
        f"calibrated on training patches.{''.join(sorted(refusals))}"
    )
    header = ("Encoding", "Spikes per patch", "Float", "Fixed point", "Change, %")
    return _table(of, "Reconstruction in fixed point", header, rows, caption)


def _beside(of: Measured, run: Run, published: Published | None) -> list[str]:
    specs = {"rf_std": ".3f", "reconstruction_loss": ".5f", "sparsity_loss": ".2g"}
    return [
        of.text(column, run, spec=spec) + (f" ({getattr(published, column):{spec}})" if published else "")
        for column, spec in specs.items()
    ]


_LOSSES = ("RF std", "Reconstruction loss", "Sparsity loss")


def _sparsities(of: Measured) -> Table:
    rows = [
        [f"{sparsity:g}", name, *_beside(of, run.at(sparsity), TABLE_12.get(sparsity, {}).get(name))]
        for sparsity in of.settings.sparsities
        for name, run in ENCODINGS.items()
    ]
    caption = (
        "The paper's figures, on CIFAR-10, are in parentheses; its Table 1 is the block for lambda = 1. "
        "Losses are means over the last epoch, and a silent network's is "
        f"{1 / of.settings.patch_size**2:.5f}."
    )
    return _table(of, "The lambda sweep (Tables 1 and 12)", ("Lambda", "Encoding", *_LOSSES), rows, caption)


def _table_13(of: Measured) -> Table:
    rows = [[name, *_beside(of, ENCODINGS[name].at(MAIN_SPARSITY), row)] for name, row in TABLE_13.items()]
    return _table(of, "STL-10 (Table 13)", ("Encoding", *_LOSSES), rows, "The paper's are in parentheses.")
