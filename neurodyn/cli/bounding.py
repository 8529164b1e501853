"""`bound`."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import neurodyn as nd
from neurodyn.cli import options as o

if TYPE_CHECKING:
    from neurodyn.theory import BoundReport

NORMS = ("depth", "weight_norm", "tau_m")
LOSS = ("training_loss", "loss_bound", "lipschitz")
FITTING = ("draws", "epochs", "fit_samples", "seed")


def _count(text: str) -> int:
    if not float(text).is_integer():
        raise BadParameter(f"{text} is not a whole number")
    return int(Decimal(text))


def bound(
    source: Annotated[
        Path | None, Argument(metavar="RUN", help="A run folder; or give the sizes.", show_default=False)
    ] = None,
    steps: Annotated[int | None, Option(metavar="T", min=1, help="The steps in a sample.")] = None,
    width: Annotated[int | None, Option(metavar="W", min=1, help="The neurons in the widest layer.")] = None,
    samples: Annotated[
        int | None, Option(metavar="N", parser=_count, help="The training samples, as 1000 or 1e6.")
    ] = None,
    output_bound: Annotated[
        float | None, Option(metavar="F", help="N_f, the largest output: 1 for spikes or rates.")
    ] = None,
    depth: Annotated[
        int | None, Option(metavar="L", min=1, help="The layers, to derive the paper's N_f from the norms.")
    ] = None,
    weight_norm: Annotated[
        float | None, Option(help="With --depth, the weights' norm; 1 by default.")
    ] = None,
    tau_m: Annotated[float | None, Option(help="With --depth, in steps; 1 by default.")] = None,
    training_loss: Annotated[float | None, Option(help="0 by default, or a run's training error.")] = None,
    loss_bound: Annotated[float | None, Option(help="The largest loss; 1 by default.")] = None,
    lipschitz: Annotated[float | None, Option(help="The loss's Lipschitz constant; 1 by default.")] = None,
    confidence: Annotated[float, Option(help="The probability with which a bound holds.")] = 0.95,
    rates: Annotated[bool, Option("--rates", help="Add the growth rates of other published bounds.")] = False,
    data: o.Data = None,
    label: o.Label = None,
    target: o.TargetName = None,
    weight_bits: o.WeightBits = None,
    from_norms: Annotated[bool, Option("--from-norms", help="Use the paper's N_f for a run.")] = False,
    min_return: Annotated[
        float | None, Option(help="Bound the share of episodes below this; by default the worst held out.")
    ] = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Estimate a run's complexity by training on random signs.")
    ] = False,
    draws: Annotated[int | None, Option(min=2, help="The estimate's draws of signs; 10 by default.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="The epochs for each draw; 200 by default.")] = None,
    fit_samples: Annotated[int | None, Option(min=2, help="Estimate on at most this many samples.")] = None,
    seed: Annotated[int | None, Option(min=0, help="The estimate's seed; 0 by default.")] = None,
    as_json: o.Json = False,
) -> None:
    """Bound a run's error on new data. Given sizes instead, evaluate the Rademacher bounds."""
    given = {name: value for name, value in locals().items() if value is not None and value is not False}
    if not estimate:
        _refuse(given, FITTING, "needs --estimate")
    report = _of_sizes(given) if source is None else _of_run(source, given)
    print(report.to_json() if as_json else f"{report}\n\n{report.rates_table()}" if rates else report)


def _refuse(given: dict[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in _chosen(given, names):
        raise nd.InputError(f"--{name.replace('_', '-')} {reason}")


def _chosen(given: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _of_sizes(given: dict[str, Any]) -> "BoundReport":
    from neurodyn import theory
    from neurodyn.theory.report import FROM_NORMS

    of_run = ("data", "label", "target", "weight_bits", "from_norms", "min_return", "estimate")
    _refuse(given, of_run, "needs a run folder")
    sizes = _chosen(given, ("steps", "width", "samples"))
    if len(sizes) < 3 or not given.keys() & {"output_bound", "depth"}:
        raise nd.InputError(
            "name a run folder, or give --steps, --width, --samples and --output-bound (1 for spikes)"
        )
    if "depth" not in given:
        _refuse(given, (*NORMS, "rates"), "needs --depth")
    norms = theory.OutputBound(given["steps"], **_chosen(given, NORMS)) if "depth" in given else None
    derived = norms.corrected if norms and "output_bound" not in given else None
    rademacher = theory.RademacherBound(**sizes, output_bound=derived or given["output_bound"])
    theorem = theory.GeneralisationBound(rademacher, **_chosen(given, (*LOSS, "confidence")))
    return theory.BoundReport(theorem, FROM_NORMS if derived else "given", norms)


def _of_run(source: Path, given: dict[str, Any]) -> "BoundReport":
    _refuse(
        given, ("steps", "width", "samples", "output_bound", *NORMS), "is read from the run; leave it out"
    )
    if source.is_file():
        raise nd.InputError(
            f"{source} is not a run folder; for a NIR file, `neurodyn check` bounds the error"
        )
    run = nd.load_run(source)
    if run.task.metric == "return":
        reason = f"does not apply to {run.task.name}, which is a control task; leave it out"
        _refuse(given, (*LOSS, "rates", "from_norms", "estimate"), reason)
    if "data" not in given:
        _refuse(given, ("label",), "needs --data")
    target = o.Opened(run.network, run).target(given.get("target"), given.get("weight_bits"))
    task = run.task_for(given.get("data"), label=given.get("label"))
    options = _chosen(given, ("confidence", "from_norms", "min_return"))
    report = nd.theory.bound(run, task, target=target, **options)
    if report.generalisation is not None:
        report = replace(report, generalisation=replace(report.generalisation, **_chosen(given, LOSS)))
    if "estimate" not in given:
        return report
    options = _chosen(given, ("draws", "epochs", "seed")) | {"samples": given.get("fit_samples")}
    found = nd.theory.rademacher_estimate(run.settings.architecture, run.task, target=target, **options)
    return replace(report, estimate=found)
