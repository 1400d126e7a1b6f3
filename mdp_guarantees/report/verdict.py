"""The plot of a sign-off: the interval as episodes accrue."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mdp_guarantees.report.style import BLUE, GREEN, GREY, INK, RED, new_axes, plain
from mdp_guarantees.signoff.verdict import Verdict
from mdp_guarantees.signoff.wording import title
from mdp_guarantees.stats.levels import percent

_COLORS = {"pass": GREEN, "fail": RED, "inconclusive": GREY}
_EARLIER_LOOKS = 12


def plot_verdict(verdict: Verdict, *, ax: Axes | None = None) -> Axes:
    """Plot the estimate and the interval of `check` or `compare` against the episodes read.

    A sequential test's interval holds at every episode. For one look, the intervals before the
    last only show how it narrows: stopping at one of them would void the stated error.
    """
    question, outcomes, n = verdict._question, verdict._outcomes, verdict.n_episodes
    if not n:
        raise ValueError("The verdict has no episodes to plot. Give it at least one.")
    ax = new_axes(ax)
    sure = percent(question.confidence)
    if verdict._path:
        counts, ends = np.arange(1, n + 1), np.array(verdict._path)
        label = f"Bounds, each at {sure} confidence"
        ax.fill_between(counts, *ends.T, color=BLUE, alpha=0.2, linewidth=0, label=label)
    else:
        counts = np.unique(np.linspace(0, n, _EARLIER_LOOKS + 1).astype(int))[1:-1]
        earlier = [question.one_look(tuple(side[:k] for side in outcomes)) for k in counts]
        counts, ends = np.append(counts, n), np.array([*earlier, verdict.interval])
        label = "Bounds from fewer episodes (not a test)"
        ax.fill_between(counts, *ends.T, color=BLUE, alpha=0.12, linewidth=0, label=label)
    steps = np.unique(np.linspace(1, n, 500).astype(int))
    estimates = [question.estimate(tuple(side[:k] for side in outcomes)) for k in steps[:-1]]
    ax.plot(steps, [*estimates, verdict.estimate], color=BLUE, label="Estimate")
    ax.axhline(question.threshold, color=INK, linestyle="--", linewidth=1, label="To be shown")
    ax.plot([n, n], verdict.interval, "-_", color=_COLORS[verdict.result], linewidth=2.5, ms=10)

    unit = "Pairs of episodes" if question.paired else "Episodes"
    each = " of each policy" * (len(outcomes) == 2 and not question.paired)
    budget = f", on a budget of {question.budget:,}" if question.budget else ", in one look"
    ax.set(xlabel=unit + each, ylabel=plain(title(question, verdict._subject)), xlim=(0, 1.03 * n))
    ax.set_title(f"{verdict.result.capitalize()} after {n:,} {unit.lower()}{budget}", loc="left")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if question.measure != "mean":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    # The first intervals span everything; the view keeps to where the verdict was decided.
    lower, upper = verdict.interval
    low, high = min(lower, question.threshold), max(upper, question.threshold)
    room, pad = 1.5 * (high - low), 0.05 * (high - low)
    ax.set_ylim(max(low - room, min(ends.min(), low)) - pad, min(high + room, ends.max()) + pad)
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, fontsize=8)
    return ax
