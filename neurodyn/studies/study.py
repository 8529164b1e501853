"""What a study is: settings, a grid of independent seeded trials, and a summary of their results."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from neurodyn.studies.results import Results
    from neurodyn.studies.summary import Summary

Settings = TypeVar("Settings")
Row = Mapping[str, Any]
"""Column name to a number, text, a truth value or None."""
Data = Mapping[str, Any]
"""Name to a NumPy array or text."""


@dataclass(frozen=True)
class Trial:
    """One point of the grid. `trial["delta"]` reads a parameter.

    parameters: numbers, text, truth values or None. With `seed`, they become columns of the trial's rows.
    cost: relative running time. The dearest trials start first.
    data: the entries of the prepared data that the trial reads; by default all of them.
    """

    seed: int
    parameters: Row = field(default_factory=dict)
    cost: float = 1.0
    data: Sequence[str] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name]

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in {**self.parameters, "seed": self.seed}.items())


@dataclass(frozen=True)
class Outcome:
    """What a trial returns: tidy rows, and small arrays such as learning curves or filters."""

    rows: Sequence[Row]
    arrays: Data = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Study(Generic[Settings]):
    """A study, as `reproduce` runs it.

    version: raise it when new code changes what a trial returns, so that stored trials are not reused.
    settings, quick: two values of one dataclass, whose fields are bool, int, float, str, Path, Literal,
        tuples of those, or optional. A field `seeds: int` is the number of seeds.
    trials: the grid.
    run: one trial, in a worker process with one thread. It draws all its randomness from `trial.seed`.
    summarise: claims, tables and figures from the finished trials, of which any number may be missing.
    prepare: loads data once, on the client. It is sent to the workers, and its digest is in the trial's key.
    grid_settings: settings that only `trials`, `prepare` and `summarise` read, as is always so of `seeds`.
        They are no part of a trial's key, so widening the grid keeps the finished trials. To keep that
        sound, `run` fails if it uses one.
    open_settings: settings that can change within the paper's protocol, as is always so of `seeds`. The
        report warns of a change to any other.
    """

    name: str
    title: str
    version: int
    settings: Settings
    quick: Settings
    trials: Callable[[Settings], Iterable[Trial]]
    run: Callable[[Settings, Trial, Data], Outcome]
    summarise: "Callable[[Settings, Results], Summary]"
    prepare: Callable[[Settings], Data] | None = None
    grid_settings: Sequence[str] = ()
    open_settings: Sequence[str] = ()


def grid(seeds: int, *, cost: float = 1.0, **axes: Iterable[Any]) -> list[Trial]:
    """Every combination of the axes' values, with each of the seeds 0 to `seeds` - 1."""
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [Trial(seed, point, cost) for seed in range(seeds) for point in points]
