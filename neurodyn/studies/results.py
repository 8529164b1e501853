"""The finished trials of a study, for its summary to query. A query that matches nothing is empty."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodyn.studies.statistics import Estimate, mean_interval, paired_difference
from neurodyn.studies.study import Data, Outcome, Row, Trial


@dataclass(frozen=True, repr=False)
class Results:
    """Trials in the grid's order. In each query, `match` selects rows by the value of any column.

    finished: each finished trial with its outcome.
    missing: the trials that failed.
    data: what the study prepared.
    """

    finished: Sequence[tuple[Trial, Outcome]]
    missing: Sequence[Trial]
    data: Data

    @cached_property
    def _rows(self) -> list[Row]:
        return [{**_columns(trial), **row} for trial, outcome in self.finished for row in outcome.rows]

    def rows(self, **match: Any) -> list[Row]:
        """Tidy rows, each with its trial's parameters and seed."""
        return [row for row in self._rows if _matches(row, match)]

    def frame(self, **match: Any) -> pd.DataFrame:
        return pd.DataFrame(self.rows(**match))

    def values(self, column: str, /, **match: Any) -> NDArray[Any]:
        """A column, from the rows that have a value in it."""
        return np.array([row[column] for row in self.rows(**match) if row.get(column) is not None])

    def by_seed(self, column: str, /, **match: Any) -> dict[int, float]:
        """For each seed, the mean of a column over its rows."""
        groups: dict[int, list[float]] = {}
        for row in self.rows(**match):
            if row.get(column) is not None:
                groups.setdefault(row["seed"], []).append(row[column])
        return {seed: float(np.mean(values)) for seed, values in groups.items()}

    def mean(self, column: str, /, **match: Any) -> Estimate:
        """The mean and interval over seeds. Rows that share a seed count as one observation."""
        return mean_interval(self.by_seed(column, **match).values())

    def difference(self, column: str, first: Row, second: Row, /, **match: Any) -> Estimate:
        """The rows that match `first` less those that match `second`, paired by seed."""
        return paired_difference(*(self.by_seed(column, **match, **side) for side in (first, second)))

    def arrays(self, name: str, /, **match: Any) -> list[NDArray[Any]]:
        """The array of that name from each trial whose parameters and seed match."""
        chosen = (outcome for trial, outcome in self.finished if _matches(_columns(trial), match))
        return [outcome.arrays[name] for outcome in chosen if name in outcome.arrays]


def _columns(trial: Trial) -> Row:
    return {**trial.parameters, "seed": trial.seed}


def _matches(row: Row, match: Row) -> bool:
    for name, value in match.items():  # noqa: SIM110  (summaries make thousands of queries, and all() is slow)
        if row.get(name) != value:
            return False
    return True
