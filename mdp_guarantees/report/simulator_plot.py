"""Where a simulator differs from the real episodes, step by step."""

import numpy as np
from matplotlib.figure import Figure

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.report import style
from mdp_guarantees.report.tables import heading

_MOST_BEHAVIORS = 4


def simulator_figure(model: Model) -> Figure | None:
    """Draw the bias and scatter of the most biased behaviours; None without a simulator."""
    parts = parts_of(model)
    effects = list(zip(parts.titles, parts.shape.simulator, strict=False))
    if not effects:
        return None
    effects = sorted(effects, key=lambda one: -one[1].biased.sum())[:_MOST_BEHAVIORS]
    figure, axes = style.new_figure(
        len(effects), 2, size=(6, 1.7 * len(effects) + 0.9), sharex=True
    )
    steps, marker = np.arange(1, model.horizon + 1), "o" if model.horizon == 1 else None
    for (title, effect), bias, spread in zip(effects, axes[::2], axes[1::2], strict=True):
        bias.axhline(0, color=style.INK, linestyle="--", linewidth=1, label="A true simulator")
        bias.plot(steps, effect.bias, color=style.BLUE, marker=marker)
        clear = steps[effect.biased], effect.bias[effect.biased]
        bias.plot(*clear, ".", color=style.RED, label="A bias beyond chance")
        bias.set_ylabel(style.axis_title(heading(title)))
        spread.axhline(1, color=style.INK, linestyle="--", linewidth=1)
        spread.plot(steps, effect.spread, color=style.BLUE, marker=marker)
        spread.set_ylim(bottom=0)
    axes[0].set_title("Mean: real less simulated", fontsize=10)
    axes[1].set_title("Scatter: real over simulated", fontsize=10)
    for ax in axes[-2:]:
        ax.set_xlabel("Step")
        style.step_ticks(ax)
    entries = axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure
