"""A small study that tests steer through files in the working folder of the process that runs a trial.

`started.log` gets a line for each trial that starts. A file `raise-S`, `exit-S`, `crash-S` or `hold-S`
makes the trials of seed S fail, exit, die or never end.
"""

import ctypes
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodyn.pages import new_figure
from neurodyn.studies.study import Outcome, Study, grid
from neurodyn.studies.summary import Claim, Plot, Section, Summary, Table, Verdict


@dataclass(frozen=True)
class Settings:
    seeds: int = 3
    gains: tuple[float, ...] = (1.0, 2.0)
    draws: int = 4
    label: str = "plain"
    source: Path | None = None


def prepare(settings):
    return {"offsets": np.loadtxt(settings.source) if settings.source else np.zeros(2)}


def run(settings, trial, data):
    if Path(f"hold-{trial.seed}").exists():
        hold()
    with Path("started.log").open("a") as log:
        print(trial, file=log)
    if Path(f"raise-{trial.seed}").exists():
        raise ArithmeticError(f"no\n{settings.label}")
    if Path(f"exit-{trial.seed}").exists():
        raise SystemExit(7)
    if Path(f"crash-{trial.seed}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    print("chatter")
    draws = trial["gain"] * np.random.default_rng(trial.seed).normal(size=settings.draws)
    row = {"value": draws.mean() + data["offsets"].sum(), "label": settings.label}
    stray = np.random.rand()  # noqa: NPY002
    return Outcome([{**row, "stray": stray, "hash": hash("text")}], {"draws": draws})


def hold():
    """The hardest trial to stop: it has a child, and it keeps the GIL."""
    child = subprocess.Popen(["sleep", "600"])
    Path("held.tmp").write_text(f"{os.getpid()} {child.pid}")
    Path("held.tmp").rename("held")
    ctypes.PyDLL(None).sleep(600)


def summarise(settings, results):
    text, ours = settings.label, results.mean("value", gain=1.0)
    figure = new_figure(2, 1)
    figure.subplots().plot(results.values("value"))
    verdict = Verdict.INCONCLUSIVE if ours.count else Verdict.NOT_TESTED
    return Summary(
        introduction=text,
        claims=[Claim(statement=text, published="0", ours=f"{ours:.2f}", control=text, verdict=verdict)],
        sections=[Section("Method", [text, "    a_1 * b_1"])],
        tables=[Table("Means", ("Label", "Mean"), [(text, f"{ours:.2f}")], text)],
        figures=[Plot(f"values-{settings.draws}", figure, text)],
        departures=[text],
        notes=[text],
    )


STUDY = Study(
    name="toy",
    title="A toy",
    version=1,
    settings=Settings(),
    quick=Settings(seeds=1, gains=(1.0,)),
    trials=lambda settings: grid(settings.seeds, gain=settings.gains),
    run=run,
    summarise=summarise,
    prepare=prepare,
    grid_settings=("gains", "source"),
)
