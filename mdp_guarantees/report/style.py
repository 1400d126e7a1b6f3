"""The look that all plots share. Colours are from Okabe and Ito's colour-blind safe set."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from mdp_guarantees.errors import check_choice
from mdp_guarantees.files.output import PathLike, atomic_file, encodable

BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#1a1a1a", "#767676"
METHOD_COLORS = {
    "raw-qr": GREY,
    "strict": ORANGE,
    "scaled-sd": BLUE,
    "bonferroni": PURPLE,
    "tight": GREEN,
}
DPI = 150
_METHOD_COLORS = (GREY, ORANGE, BLUE, PURPLE, GREEN, RED, SKY)
Shared = bool | Literal["row", "col"]


def method_color(method: str) -> str:
    """Return a method's colour, by its place in the table of methods."""
    from mdp_guarantees.conformal.methods import METHODS

    return _METHOD_COLORS[list(METHODS).index(method) % len(_METHOD_COLORS)]


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    size: tuple[float, float] = (6.4, 4.0),
    sharex: Shared = False,
    sharey: Shared = False,
    height_ratios: Sequence[float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """Make a figure that pyplot does not know of, and its styled axes, row by row."""
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(
        rows, columns, squeeze=False, sharex=sharex, sharey=sharey, height_ratios=height_ratios
    )
    return figure, [new_axes(ax) for ax in grid.flat]


def new_axes(ax: Axes | None) -> Axes:
    """Style the caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6.4, 4.0), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6e6e6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def plain(text: str) -> str:
    """Keep a user's text from being read as mathematics."""
    return encodable(text).replace("$", r"\$")


def figure_bytes(figure: Figure, file_type: str = "png") -> bytes:
    """Render a figure as png, pdf, svg or any other type that Matplotlib writes."""
    check_choice("The plot's file type", file_type, FigureCanvasBase.get_supported_filetypes())
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Many journals refuse the default, Type 3.
        figure.savefig(buffer, format=file_type, dpi=DPI)
    return buffer.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a figure atomically, in the type that the name ends with."""
    content = figure_bytes(figure, Path(path).suffix[1:].lower())
    with atomic_file(path) as file:
        file.write(content)
