"""Drawing means over seeds."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from neurodyn.studies.statistics import Estimate


def error_bars(axes: Axes, x: Any, estimates: Sequence[Estimate], **style: Any) -> None:
    """A line through the means, with each one's interval."""
    means, margins = [each.mean for each in estimates], [each.high - each.mean for each in estimates]
    axes.errorbar(x, means, margins, **style)
