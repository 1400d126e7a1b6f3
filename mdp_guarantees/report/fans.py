"""Interval fans: nested bands from one start, and what then happened."""

import math
import textwrap
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.bands.parts import Parts
from mdp_guarantees.conformal.calibrated import predict_together
from mdp_guarantees.episodes.record import Episode, Episodes, as_episodes
from mdp_guarantees.report import style
from mdp_guarantees.stats.levels import percent

_PANELS = 6
_NOUNS = {"both": "band", "lower": "floor", "upper": "ceiling"}


def plot_fan(model: Model, start: Any, ax: Axes | None = None, *, group: Any = None) -> Axes:
    """Draw the 50, 80, 90 and 99% bands and the median from one start.

    Args:
        start: An episode such as `test[0]`, whose trajectory is drawn too with any exit marked;
            or a row of features, a raw observation, or a start as text.
        group: The start's label, if the model was fitted with labels.
    """
    parts, ax = parts_of(model), style.new_axes(ax)
    _draw(parts, start, ax, group)
    ax.set(xlabel="Step", ylabel=_axis_title(parts))
    ax.legend(fontsize=8, framealpha=0.85, edgecolor="none")
    if parts.card.source and parts.card.source.note:
        note = textwrap.fill(style.plain(parts.card.source.note), 110)
        ax.annotate(
            note,
            (0.5, 0),
            (0, -4),
            xycoords=ax.xaxis.label,
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=7,
            color=style.GREY,
        )
    return ax


def fan_figure(model: Model, starts: list[Any], *, columns: int = 3) -> Figure:
    """Draw a fan for each start on common axes, with one legend and the promise beneath."""
    parts = parts_of(model)
    columns = min(columns, len(starts))
    rows = math.ceil(len(starts) / columns)
    width = 6.4 if len(starts) == 1 else max(4.4, 3.6 * columns)
    height = (2.7 if len(starts) > 1 else 3.6) * rows + 1.2
    figure, axes = style.new_figure(rows, columns, size=(width, height), sharex=True, sharey="row")
    for index, ax in enumerate(axes):
        if index >= len(starts):
            ax.remove()
            continue
        _draw(parts, starts[index], ax, None)
        if index + columns >= len(starts):
            ax.set_xlabel("Step")
            ax.tick_params(labelbottom=True)
        if index % columns == 0:
            ax.set_ylabel(_axis_title(parts))
    entries = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside upper center",
        ncols=_legend_columns(list(entries), width),
        frameon=False,
        fontsize=9,
    )
    caption = " ".join((f"{model.method}. {model.promise}", parts.card.scope, *model.notes))
    figure.supxlabel(
        textwrap.fill(style.plain(caption), int(width * 15)), fontsize=8, color="#555555"
    )
    return figure


def easy_to_hard(model: Model, episodes: Episodes) -> list[Episode]:
    """Pick episodes by their starts alone, from the best predicted outlook to the worst."""
    parts = parts_of(model)
    episodes = episodes[:500]
    _, distinct = np.unique(episodes.starts, axis=0, return_index=True)
    candidates = episodes[distinct] if len(distinct) >= _PANELS else episodes
    band = model.predict(candidates)
    edge = band.upper if parts.spec.side == "upper" else band.lower
    outlook = (band.median + edge).mean(axis=1) * (1 if parts.spec.side == "upper" else -1)
    order = np.argsort(outlook, kind="stable")
    places = np.unique((np.linspace(0.02, 0.98, _PANELS) * (len(order) - 1)).round().astype(int))
    return [candidates[index] for index in order[places]]


def _legend_columns(labels: list[str], width: float) -> int:
    """Use one row if it fits the figure's width in inches."""
    inches = [0.65 + 0.065 * len(label) for label in labels]
    return len(labels) if sum(inches) <= width else max(1, int(width / max(inches)))


def _axis_title(model: Parts) -> str:
    title = model.titles[0]
    return style.plain(title[:1].upper() + title[1:])


def _draw(model: Parts, start: Any, ax: Axes, group: Any) -> None:
    episodes = start if isinstance(start, Episodes) else None
    if isinstance(start, Episode):
        episodes = as_episodes(start)
    features = model.card.starts([start] if episodes is None else episodes)
    if len(features) != 1:
        raise ValueError(f"A fan shows one start; got {len(features)}. Pass one, such as test[0].")
    groups = model.group_index(features, None if group is None else [group])
    steps, side = np.arange(1, model.horizon + 1), model.spec.side
    marker = "o" if model.horizon == 1 else None

    fan = model.fan(features, groups)
    for depth, (delta, band) in enumerate(fan.items()):
        # A floor or a ceiling is shaded as far as the median.
        lower = np.minimum(band.median, band.upper) if side == "upper" else band.lower
        upper = np.maximum(band.median, band.lower) if side == "lower" else band.upper
        ax.fill_between(
            steps if marker is None else [0.8, 1.2],
            lower[0],
            upper[0],
            color=colormaps["Blues"](0.09 + 0.68 * delta**0.5),
            linewidth=0,
            zorder=1.5 - depth / 10,
            label=f"{percent(1 - delta)} {_NOUNS[side]}",
        )
    for delta, needed in model.levels.items():
        if isinstance(needed, int) and needed:
            ax.plot([], [], " ", label=f"{percent(1 - delta)}: needs {needed:,} to calibrate")

    (own,) = predict_together([(model, model.spec.delta)], features, groups, 1)
    edges = {"both": (own.lower, own.upper), "lower": (own.lower,), "upper": (own.upper,)}[side]
    label: str | None = f"Edge of {percent(1 - model.spec.delta)}"
    for edge in edges:
        ax.plot(steps, edge[0], color=style.BLUE, linewidth=0.7, label=label)
        label = None
    ax.plot(
        steps, own.median[0], "--", color="#08306b", linewidth=1.2, marker=marker, label="Median"
    )
    if episodes is not None:
        actual, _ = model.behaviors(episodes)
        ax.plot(steps, actual[0], color=style.INK, linewidth=1.4, marker=marker, label="Actual")
        for step in np.flatnonzero(~own.contains(actual)[0])[:1]:
            label = f"First exit from {percent(1 - model.spec.delta)}"
            ax.plot(
                step + 1,
                actual[0, step],
                "X",
                color=style.RED,
                markersize=9,
                markeredgecolor="white",
                label=label,
            )

    encoder = model.card.encoder
    for step, event in (encoder.domain.events if encoder else {}).items():
        if step <= model.horizon:
            ax.axvline(
                step,
                color=style.ORANGE,
                linestyle=":",
                linewidth=1.4,
                label=event[:1].upper() + event[1:],
            )
    ax.set_title(style.plain(f"Start {_label(model, start, episodes, features[0])}"), fontsize=10)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.margins(x=0.01)


def _label(model: Parts, start: Any, episodes: Episodes | None, features: np.ndarray) -> str:
    if episodes is not None:
        return textwrap.shorten(episodes[0].label, 42, placeholder=" ...")
    if (encoder := model.card.encoder) is not None:
        with suppress(ValueError):
            read = encoder.domain.parse_start if isinstance(start, str) else encoder.record
            return encoder.domain.label(read(start))
    return ", ".join(f"{value:.3g}" for value in features[:5]) + ", ..." * (len(features) > 5)
