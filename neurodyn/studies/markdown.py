"""A study's report as Markdown, with its figures by relative link."""

import re
from collections.abc import Iterable, Iterator, Sequence

from neurodyn.studies.report import StudyReport
from neurodyn.studies.summary import Claim, Table

# Only what Markdown would act on is escaped, so that "a_b", "x < 1" and "[0.1, 0.2]" stay readable as source.
_MARKUP = re.compile(r"[\\`*|~$]|<(?=[A-Za-z/!?])|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])")
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[#>]|[-+](?:[ -]|$)))")


def to_markdown(report: StudyReport) -> str:
    return "\n\n".join(block for block in _blocks(report) if block) + "\n"


def _blocks(report: StudyReport) -> Iterator[str]:
    summary = report.summary
    yield from (f"# {_text(report.title)}", _paragraph(summary.introduction), _verbatim(report.command))
    yield from (f"**{_text(warning)}**" for warning in report.warnings)
    if summary.claims:
        yield from _table(_claims(summary.claims), "##")
    for section in summary.sections:
        yield f"## {_text(section.title)}"
        yield from (
            _verbatim(text) if text.startswith("    ") else _paragraph(text) for text in section.paragraphs
        )
    if summary.tables:
        yield "## Tables"
    for table in summary.tables:
        yield from _table(table, "###")
    if summary.figures:
        yield "## Figures"
    for plot in summary.figures:
        yield from (f"![{plot.name}](figures/{plot.name}.png)", _paragraph(plot.caption))
    yield from _list("Departures from the paper", summary.departures)
    yield from _list("Notes", summary.notes)
    if report.failed:
        yield from _table(report.failure_table, "##")
    yield from (*_table(report.settings_table, "##"), _paragraph(report.provenance))


def _claims(claims: Sequence[Claim]) -> Table:
    rows = [
        (c.statement, c.published, c.ours, c.control, f"{c.verdict.capitalize()}. {c.reason}") for c in claims
    ]
    return Table("Claims", ("Claim", "Published", "Ours", "Control", "Verdict"), rows)


def _table(table: Table, heading: str) -> list[str]:
    lines = [_row(table.header), "|---" * len(table.header) + "|", *map(_row, table.rows)]
    return [f"{heading} {_text(table.title)}", "\n".join(lines), _paragraph(table.caption)]


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _list(title: str, items: Sequence[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {_paragraph(item)}" for item in items)] if items else []


def _verbatim(text: str) -> str:
    return "\n".join(line if line.startswith("    ") else f"    {line}" for line in text.splitlines())


def _paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\", _text(text))


def _text(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))
