"""`demo` and `doctor`: showing what works on this machine."""

import platform
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import neurodyn as nd
from neurodyn.cli import options as o

_REINSTALL = "reinstall neurodyn with pip, in a new virtual environment"


def demo(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Keep the runs and their reports in this folder."),
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Train digits and CartPole, and check both up to Lava."""
    o.require_writable(output, force=False)
    passed = True
    for task in ("digits", "cartpole"):
        o.say(f"Training {task} ...")
        run = nd.train(task, seed=seed)
        if output is not None:
            run.save(output / task)
        o.say(f"Checking {task} ...")
        report = nd.check(run)
        print(report, end="\n\n", flush=True)
        if output is not None:
            report.save(output / f"{task}.html")
            o.say(f"Wrote {output / task} and {output / task}.html")
        passed &= report.passed
    raise Exit(0 if passed else 1)


def doctor(
    fetch: Annotated[bool, Option("--fetch", help="Fetch Lava now if it is missing.")] = False,
) -> None:
    """Say what works here, and how to get the rest."""
    from neurodyn.tables import Table
    from neurodyn_hw_targets.lava import lava_status

    lava = lava_status(fetch=fetch)
    rows = [
        ("neurodyn", "ready", f"{nd.__version__} on Python {platform.python_version()}"),
        _probe("float and fixed point", _simulators),
        _probe("training and export", lambda: _versions("torch", "snntorch")),
        _probe("NIR files", lambda: _versions("nir", "h5py")),
        _probe("ONNX", lambda: _versions("onnx", "onnxruntime")),
        _probe("tasks and data", lambda: _versions("gymnasium", "sklearn")),
        _probe("reports", lambda: _versions("matplotlib", "jinja2")),
        ("Lava", lava.state, lava.detail),
    ]
    print(Table(("part", "state", "detail"), rows, text=2))
    raise Exit(1 if any(state == "broken" for _, state, _ in rows) else 0)


def _probe(part: str, attempt: Callable[[], str]) -> tuple[str, str, str]:
    try:
        return part, "ready", attempt()
    except Exception as error:  # a broken library may raise anything as it loads
        return part, "broken", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}; {_REINSTALL}"


def _versions(*modules: str) -> str:
    return ", ".join(f"{module} {import_module(module).__version__}" for module in modules)


def _simulators() -> str:
    """One neuron that should fire at every second step."""
    import numpy as np

    from neurodyn_exporters.network import INPUT, Edge, Node
    from neurodyn_exporters.ops import Neuron

    network = nd.Network(
        (1,), (Node("lif", Neuron(np.array(0.95), np.array(1), "subtract"), (Edge(INPUT),)),), "lif"
    )
    x = np.full((4, 1, 1), 0.6)
    for simulator in (nd.Reference(network), nd.Emulator(nd.compile(network, calibration=x))):
        if (spikes := simulator.run(x).output.ravel().tolist()) != [0, 1, 0, 1]:
            raise ArithmeticError(f"{type(simulator).__name__} fired {spikes}")
    return _versions("numba", "numpy", "scipy")
