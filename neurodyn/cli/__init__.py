"""The command line. Results go to stdout and progress to stderr. Libraries load when a command runs."""

import atexit
import gc
import sys
import traceback
import warnings
from io import TextIOWrapper
from typing import Annotated, Any, cast

import typer

import neurodyn as nd
from neurodyn.cli import bounding, deploying, environment, studying, training
from neurodyn_exporters.errors import NeurodynError

BAD_INPUT, INTERNAL_ERROR = 2, 70

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for command in (
    environment.demo,
    training.train,
    deploying.check,
    deploying.export,
    deploying.inspect,
    training.finetune,
    bounding.bound,
    studying.reproduce,
    environment.doctor,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"neurodyn {nd.__version__}")
        raise typer.Exit


@app.callback()
def _neurodyn(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Will this spiking network still work in the chip's integer arithmetic?

    Exits with 0 for a pass, 1 for a failed check and 2 for bad input.
    """


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process ends with the command, and a last collection would only delay that
        atexit.register(gc.freeze)
        cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # as stderr, for users' names
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="neurodyn")
    except NeurodynError as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Exception:
        # Python's own status for this is 1, which a CI job would read as a failed check.
        traceback.print_exc()
        sys.exit(INTERNAL_ERROR)
