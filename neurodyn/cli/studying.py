"""`reproduce`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import neurodyn as nd
from neurodyn.cli import options as o
from neurodyn.studies.catalogue import STUDIES


def reproduce(
    study: Annotated[str, Argument(metavar="STUDY", help=f"One of {', '.join(STUDIES)}.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The results; a study resumes from here.")
    ],
    quick: Annotated[bool, Option("--quick", help="A small version, to see that it works.")] = False,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds to run.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="Local processes; one per core by default.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Run one of the papers' studies, and judge its claims. Exits with 1 if a trial fails."""
    if malformed := [text for text in overrides or () if "=" not in text]:
        raise nd.InputError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    settings = {name.strip(): value for name, _, value in (text.partition("=") for text in overrides or ())}
    try:
        report = nd.reproduce(
            study, output, quick=quick, seeds=seeds, jobs=jobs, scheduler=scheduler, settings=settings
        )
    except KeyboardInterrupt:
        o.say(f"Stopped. Finished trials are kept in {output}; run the same command to resume.")
        raise
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    raise Exit(1 if report.failed else 0)
