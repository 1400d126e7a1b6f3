"""The plot of risk against accept rate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from mdp_guarantees.rejection.curve import risk_curve
from mdp_guarantees.rejection.thresholds import RiskThreshold
from mdp_guarantees.report.style import INK, RED, new_axes, plain
from mdp_guarantees.stats.levels import percent


def plot_risk_curve(
    scores: ArrayLike,
    correct: ArrayLike,
    *,
    threshold: float | None = None,
    label: str = "Measured risk",
    ax: Axes | None = None,
) -> Axes:
    """Plot the error rate among accepted rows against the share accepted.

    Args:
        scores: Shape (n,); higher means more trusted.
        correct: Shape (n,); whether each prediction was right.
        threshold: Marks where this threshold falls. A result of `risk_threshold` also draws its
            target.
        label: The curve's name in the legend.
        ax: Pass the same axes again to compare scores.
    """
    curve = risk_curve(scores, correct)
    ax = new_axes(ax)
    # Dots show that nothing lies between the points of a score with few distinct values.
    marker = "." if len(curve.risk) <= 50 else None
    ax.plot(curve.accept_rate, curve.risk, marker=marker, label=plain(label))
    if isinstance(threshold, RiskThreshold):
        target = f"Target: {percent(threshold.risk)} at {percent(threshold.confidence)} confidence"
        unmet = "" if threshold.reason is None else " (not met)"
        ax.axhline(threshold.risk, color=RED, linestyle="--", linewidth=1, label=target + unmet)
    if threshold is not None and (count := np.count_nonzero(curve.thresholds >= threshold)):
        rate, risk = curve.accept_rate[count - 1], curve.risk[count - 1]
        name = f"Threshold {threshold:.4g}: accepts {rate:.1%}"
        ax.plot(rate, risk, "o", color=INK, clip_on=False, label=name)
    ax.set(xlabel="Accept rate", ylabel="Errors among accepted rows", xlim=(0, 1.01))
    # The top quarter is left for the legend.
    ax.set_ylim(0, 1.35 * max(ax.dataLim.ymax, 0.001))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="upper left")
    return ax
