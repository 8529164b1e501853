"""`check`, `export` and `inspect`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import neurodyn as nd
from neurodyn.cli import options as o

if TYPE_CHECKING:
    from neurodyn_exporters.ops import Array

MAX_CALIBRATION_VALUES = 1 << 30


class Format(StrEnum):
    NIR = "nir"
    LAVA = "lava"
    ONNX = "onnx"
    PROGRAM = "program"


def check(
    source: o.Source,
    data: o.Data = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Data to calibrate on, and not score.")
    ] = None,
    on: Annotated[str | None, Option(metavar="A,B", help="Of snntorch, float, onnx, fixed and lava.")] = None,
    target: o.TargetName = None,
    weight_bits: o.WeightBits = None,
    max_drop: Annotated[
        str | None,
        Option(
            metavar="D", help="In the metric's units, or as 2%; 0.01 of accuracy or 5% of return by default."
        ),
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="A shifted condition that must pass too.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Score only this many samples or episodes.")] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Add the score against weight, leak and threshold bits.")
    ] = False,
    report: Annotated[
        Path | None, Option("--report", "-o", metavar="FILE", help="Also write an .html or .json report.")
    ] = None,
    as_json: o.Json = False,
    network: Annotated[
        Path | None, Option(metavar="FILE.nir", help="Hold this file to the run's model.")
    ] = None,
    headroom: o.Headroom = None,
    max_steps: o.MaxSteps = None,
    label: o.Label = None,
    steps: o.Steps = None,
    dt: o.Dt = None,
    reset: o.Reset = None,
    force: o.Force = False,
) -> None:
    """Score a network in float and fixed point, with a verdict."""
    from neurodyn.checking.report import report_suffix

    if report is not None:
        report_suffix(report)
        o.require_writable(report, force)
    opened = o.Opened.of(source, dt, reset, network)
    if (task := opened.task(data, calibration, label, steps)) is None:
        raise nd.InputError(f"{source} holds no data to score; give some with --data FILE")
    names = [name.strip() for option in require or () for name in option.split(",")]
    options = o.given(on=on, max_drop=max_drop, limit=limit, headroom=headroom, max_steps=max_steps)
    result = nd.check(
        opened.run or opened.network,
        task,
        target=opened.target(target, weight_bits),
        require=names,
        sweep=sweep,
        network=opened.network,
        **options,
    )
    print(result.to_json() if as_json else result)
    if report is not None:
        result.save(report, overwrite=force)
        o.say(f"Wrote {report}")
    raise Exit(0 if result.passed else 1)


def export(
    source: o.Source,
    to: Annotated[Format, Option(case_sensitive=False, help="The format to write.", show_default=False)],
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="The file, or for lava the folder.")
    ],
    data: o.Data = None,
    portable: Annotated[
        bool, Option("--portable", help="Refuse a NIR file that other tools would misread.")
    ] = False,
    target: o.TargetName = None,
    weight_bits: o.WeightBits = None,
    headroom: o.Headroom = None,
    max_steps: o.MaxSteps = None,
    label: o.Label = None,
    steps: o.Steps = None,
    dt: o.Dt = None,
    reset: o.Reset = None,
    force: o.Force = False,
) -> None:
    """Write a network as NIR, ONNX, a Lava folder or a saved program. --data is the calibration."""
    if portable and to != Format.NIR:
        raise nd.InputError("--portable applies only to --to nir")
    options = o.given(headroom=headroom, max_steps=max_steps)
    if to in (Format.NIR, Format.ONNX) and (
        unused := o.given(target=target, weight_bits=weight_bits, **options)
    ):
        raise nd.InputError(
            f"--to {to} writes the float network, so --{min(unused).replace('_', '-')} has no effect"
        )
    opened = o.Opened.of(source, dt, reset)
    notes = opened.network.assumptions
    if to in (Format.NIR, Format.ONNX) and data is not None:
        notes += (f"--to {to} writes the float network, so --data is not read",)
    if to == Format.NIR:
        opened.network.save(output, portable=portable, overwrite=force)
    elif to == Format.ONNX:
        nd.save_onnx(opened.network, output, overwrite=force)
    else:
        x = _calibration(opened, data, label, steps)
        program = nd.compile(opened.network, opened.target(target, weight_bits), x, **options)
        if to == Format.LAVA:
            nd.export_lava(program, output, overwrite=force)
        else:
            program.save(output, overwrite=force)
        notes += (*program.notes, *program.fit.problems)
    for note in notes:
        o.say(f"note: {note}")
    print(f"Wrote {output}")


def inspect(
    source: o.Source,
    data: o.Data = None,
    target: o.TargetName = None,
    weight_bits: o.WeightBits = None,
    headroom: o.Headroom = None,
    max_steps: o.MaxSteps = None,
    as_json: o.Json = False,
    label: o.Label = None,
    steps: o.Steps = None,
    dt: o.Dt = None,
    reset: o.Reset = None,
) -> None:
    """List a network's layers, scales, assumptions, fit and cost. --data is the calibration."""
    opened = o.Opened.of(source, dt, reset)
    x = _calibration(opened, data, label, steps)
    try:
        program = nd.compile(
            opened.network,
            opened.target(target, weight_bits),
            x,
            **o.given(headroom=headroom, max_steps=max_steps),
        )
    except nd.CompileError:
        o.say("\n".join([repr(opened.network), *opened.network.assumptions]))
        raise
    activity = None if x is None else nd.Activity.of(program, x, nd.Emulator(program).run(x))
    inspection = nd.inspect(
        opened.network, program, activity=activity, task=opened.run.task if opened.run else None
    )
    print(json.dumps(inspection.to_dict(), indent=2) if as_json else inspection)


def _calibration(opened: o.Opened, data: Path | None, label: str | None, steps: int | None) -> "Array | None":
    """All of `data`, or else the run's own calibration, or else none."""
    import numpy as np

    from neurodyn.subject import Subject

    if (task := opened.task(data, data, label, steps, labelled=False)) is None:
        return None
    if data is None or not isinstance(task, nd.Classification):
        return Subject(opened.network, task).calibration()
    if (values := task.sample()[:, 0].size * len(task.scored)) > MAX_CALIBRATION_VALUES:
        raise nd.InputError(
            f"{data} makes {values:,} input values, and calibration takes {MAX_CALIBRATION_VALUES:,}; "
            "give a part of it"
        )
    return np.concatenate(list(task.inputs()), axis=1)
