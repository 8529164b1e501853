"""What a study concludes. All text is plain: the reports show it as it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from matplotlib.figure import Figure


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    PARTLY = "partly reproduced"
    CONFOUNDED = "explained by the control"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested"
    # For a question that the paper does not ask.
    HOLDS = "holds"
    FAILS = "does not hold"


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A published statement beside our measurement. `ours` and `control` give their intervals."""

    statement: str
    published: str
    ours: str
    verdict: Verdict
    control: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Table:
    """Cells are text, already rounded."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Plot:
    """A figure from `neurodyn.pages.new_figure`, saved as figures/`name`.png."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    """Prose under a heading. A paragraph that starts with four spaces is set verbatim, as for a formula."""

    title: str
    paragraphs: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The parts of a report. `introduction` names the paper, the question and the data."""

    introduction: str = ""
    claims: Sequence[Claim] = ()
    sections: Sequence[Section] = ()
    tables: Sequence[Table] = ()
    figures: Sequence[Plot] = ()
    departures: Sequence[str] = ()
    notes: Sequence[str] = ()
