"""The plots of benchmarks/novelty.py."""

from pathlib import Path

import numpy as np
import pandas as pd

from mdp_guarantees.novelty import sample_size
from mdp_guarantees.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, new_figure, save_figure

COLORS = (BLUE, ORANGE, GREEN, PURPLE)
WIDE = (8.0, 3.1)
TARGET = {"color": GREY, "linestyle": "--", "linewidth": 1}


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _accuracy(runs: pd.DataFrame):
    figure, (recall, false_alarms) = new_figure(1, 2, size=WIDE)
    for color, (fraction, part) in zip(COLORS, runs.groupby("fraction"), strict=False):
        by_size = part.groupby("n")
        recall.plot(by_size.recall.mean(), "o-", color=color, ms=3, label=f"fraction {fraction}")
        low, high = by_size.recall.quantile(0.25), by_size.recall.quantile(0.75)
        recall.fill_between(low.index, low, high, color=color, alpha=0.15, linewidth=0)
        false_alarms.plot(by_size.false_alarms.mean(), "o-", color=color, ms=3)
    recall.axhline(0.95, label="target", **TARGET)
    false_alarms.axhline(runs.ideal_false_alarms.mean(), label="at the ideal threshold", **TARGET)
    for ax, label in ((recall, "Recall: mean and quartiles"), (false_alarms, "False alarms: mean")):
        ax.set(xscale="log", xlabel="Scores in each sample", ylabel=label)
        ax.legend(frameon=False)
    return figure


def _bound(runs: pd.DataFrame):
    figure, (ax,) = new_figure(size=(6.4, 3.4))
    slacks = np.geomspace(0.01, 0.6, 50)
    for color, (fraction, part) in zip(COLORS, runs.groupby("fraction"), strict=False):
        seen = 0.95 - part.groupby("n").recall.quantile(0.05)
        ax.plot(seen, "o-", color=color, ms=3, label=f"fraction {fraction}")
        sizes = [sample_size(alien_fraction=fraction, slack=slack) for slack in slacks]
        ax.plot(sizes, slacks, "--", color=color)
    ax.set(xscale="log", yscale="log", xlim=(80, 5e5), xlabel="Scores in each sample")
    ax.set(ylabel="Shortfall of recall, at 95%", title="The theorem (dashed) and as measured")
    ax.legend(frameon=False)
    return figure


def _real(runs: pd.DataFrame):
    figure, axes = new_figure(2, 4, size=(8.0, 4.2), sharex=True, sharey="row")
    for column, (name, part) in enumerate(runs.groupby("data", sort=False)):
        for color, (scorer, own) in zip(COLORS, part.groupby("scorer", sort=False), strict=False):
            for ax, rate in zip(axes[column::4], ("recall", "false_alarms"), strict=True):
                values = own.groupby("fraction")[rate].agg(["mean", "sem"])
                ax.errorbar(*values.reset_index().T.values, fmt="o-", c=color, ms=3, label=scorer)
        axes[column].set_title(_title(name))
        axes[column].axhline(0.95, **TARGET)
        axes[column + 4].set(xticks=[0.1, 0.2, 0.4], xlabel="Alien fraction")
    axes[0].set_ylabel("Recall")
    axes[4].set_ylabel("False alarms")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _overestimates(runs: pd.DataFrame):
    figure, axes = new_figure(1, 2, size=WIDE)
    for ax, rate in zip(axes, ("recall", "false_alarms"), strict=True):
        for color, (name, part) in zip(COLORS, runs.groupby("data", sort=False), strict=True):
            ax.plot(part.groupby("assumed")[rate].mean(), "o-", c=color, ms=3, label=_title(name))
        ax.set(xlabel="Assumed fraction, when the true one is 0.2", ylabel=_title(rate))
    axes[0].legend(frameon=False)
    return figure


def _estimators(runs: pd.DataFrame):
    figure, axes = new_figure(1, 4, size=(8.0, 2.8), sharex=True, sharey=True)
    for ax, (name, part) in zip(axes, runs.groupby("data", sort=False), strict=True):
        for row, (_, own) in enumerate(part.groupby("method", sort=False)):
            ax.plot(own.estimate, np.full(len(own), row), "o", color=BLUE, alpha=0.25, ms=4)
            ax.plot(own.estimate.mean(), row, "|", color=ORANGE, ms=16, mew=2.5)
        ax.axvline(0.2, **TARGET)
        ax.set_title(_title(name))
    axes[0].set_yticks(range(5), runs.method.unique())
    axes[0].set_ylim(4.5, -0.5)
    figure.supxlabel("Estimate of a fraction of 0.2: each run, and the mean", fontsize="medium")
    return figure


def draw_all(folder: Path, accuracy: pd.DataFrame, real: pd.DataFrame, estimators: pd.DataFrame):
    for name, figure in {
        "accuracy": _accuracy(accuracy),
        "bound": _bound(accuracy),
        "recall": _real(real[real.variant == "true"]),
        "overestimate": _overestimates(real[real.variant == "over"]),
        "estimators": _estimators(estimators),
    }.items():
        save_figure(figure, folder / f"novelty-{name}.png")
