"""Self-contained HTML pages. Templates escape everything, and figures are embedded as images."""

import base64
import html
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#6b7280"


def render(template: str, **values: Any) -> str:
    """Fill a template of this folder. The filter `image` turns a figure into the value of an `src`."""
    environment = Environment(
        loader=PackageLoader("neurodyn", "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["image"] = lambda figure: data_url(png(figure), "png")
    return environment.get_template(template).render(**values)


def framed(page: str) -> str:
    """A page for a notebook, in a frame that keeps its styles to itself."""
    style = "width: 100%; height: 44rem; border: 0"
    return f'<iframe title="neurodyn report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def new_figure(width_inches: float, height_inches: float) -> Figure:
    """A figure that pyplot does not know of, so that it opens no window and leaks nothing."""
    return Figure(figsize=(width_inches, height_inches), layout="constrained", dpi=130)


def literal(text: str) -> str:
    """A user's text for a label. Matplotlib would read text between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
