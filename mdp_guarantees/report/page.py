"""Offline HTML pages. Every value is escaped, and a page may load nothing and run nothing."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from mdp_guarantees.report.style import figure_bytes


def render_page(template: str, **values: object) -> str:
    """Fill one of report/templates, which extend base.html and use the macros in parts.html."""
    environment = Environment(
        loader=PackageLoader("mdp_guarantees.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**values)


def embedded(image: Figure | bytes) -> str:
    """Return a figure, or a PNG's bytes, as an address that holds the image itself."""
    content = image if isinstance(image, bytes) else figure_bytes(image)
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"
