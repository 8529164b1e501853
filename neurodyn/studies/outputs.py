"""The files that a run leaves beside its trials."""

import csv
import io
import json
import re
from itertools import count
from pathlib import Path
from typing import Any

from neurodyn.pages import png
from neurodyn.studies.folder import Folder
from neurodyn.studies.markdown import to_markdown
from neurodyn.studies.plan import Plan, digest, plain
from neurodyn.studies.report import StudyReport
from neurodyn.studies.results import Results
from neurodyn.studies.settings import values_of
from neurodyn_exporters.errors import InputError

_OUTPUTS = ("results.csv", "report.html", "report.md", "summary.json", "figures")
_STAMP = "trials/reported"
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_table(folder: Folder, plan: Plan, results: Results) -> None:
    """Write results.csv, first moving outputs that came from other trials or settings to earlier/N."""
    stamp = digest([list(plan.trials), values_of(plan.settings)]).encode()
    if not (folder.path / _STAMP).exists() or (folder.path / _STAMP).read_bytes() != stamp:
        _set_aside(folder.path)
        folder.write(_STAMP, stamp)
    folder.write("results.csv", _csv(results))


def write_outputs(folder: Folder, report: StudyReport) -> None:
    names = [plot.name for plot in report.summary.figures]
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name) or names.count(name) > 1:
            raise InputError(
                f"figure name {name!r} is repeated or unfit for a file; use letters, digits and -"
            )
    for plot in report.summary.figures:
        folder.write(f"figures/{plot.name}.png", png(plot.figure))
    folder.write("report.html", _utf8(report.to_html()))
    folder.write("report.md", _utf8(to_markdown(report)))
    folder.write("summary.json", _utf8(json.dumps(report.to_dict(), indent=1, default=plain) + "\n"))


def _set_aside(folder: Path) -> None:
    old = [folder / name for name in _OUTPUTS if (folder / name).exists()]
    place = next(path for number in count(1) if not (path := folder / "earlier" / str(number)).exists())
    for path in old:
        place.mkdir(parents=True, exist_ok=True)
        path.rename(place / path.name)


def _csv(results: Results) -> bytes:
    rows = results.rows()
    parameters = [name for trial, _ in results.finished for name in trial.parameters]
    columns = dict.fromkeys([*parameters, "seed", *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return _utf8(text.getvalue())


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value


def _utf8(text: str) -> bytes:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="replace")
