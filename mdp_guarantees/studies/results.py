"""A study's numbers: a row for each cell, a summary over repeats, and the slides' tally."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdp_guarantees.conformal.methods import METHODS
from mdp_guarantees.conformal.spec import AVERAGE_OVER_STARTS, BandSpec
from mdp_guarantees.stats.levels import exact
from mdp_guarantees.studies.interval import mean_coverage_interval
from mdp_guarantees.studies.measuring import FIGURES
from mdp_guarantees.studies.plan import Case, Plan

NAMES = ["env", "policy", "behavior"]
_SIZES = ("mean_width", "mean_lower", "mean_upper")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Study:
    """The result of `study`. Its tables are pandas data frames; docs/studies.md lists the columns.

    Attributes:
        cells: A row for each env, policy, behavior, method, delta, size and repeat.
        summary: A row for each of those but the repeat: mean coverage with its 95% interval,
            the share of repeats that reach the target, and mean width.
        tally: A row for each env, policy, behavior and method: in how many settings of delta and
            size it reached the target.
        settings: All that the numbers depend on.
        notes: What a reader of the results should know.
        folder: Where the study was written, if it was.
    """

    cells: pd.DataFrame
    summary: pd.DataFrame
    tally: pd.DataFrame
    settings: Mapping[str, Any]
    notes: tuple[str, ...]
    folder: Path | None

    def __repr__(self) -> str:
        return "\n".join((self.tally.to_string(index=False), *self.notes))


def tabulate(
    plan: Plan, figures: Mapping[tuple[Case, int, BandSpec], np.ndarray], folder: Path | None
) -> Study:
    """Make the tables. A band that is not among `figures` had too few episodes in every repeat."""
    cells, summary, tally = [], [], []
    for case in plan.cases:
        for method in plan.grid.methods:
            specs = [spec for spec in plan.grid.specs() if spec.method == method]
            settings = [(spec, size) for spec in specs for size in case.supply.sizes]
            own = [
                _cells(case, spec, size, plan.grid.repeats, figures.get((case, size, spec)))
                for spec, size in settings
            ]
            rows = [_summary(case, one, len(settings)) for one in own]
            cells += own
            summary += rows
            tally.append(_tally(case.names | {"method": method}, own, rows))
    notes = dict.fromkeys(filter(None, (supply.source.note for supply in plan.supplies)))
    counts = {"episodes_needed": "Int64"}
    return Study(
        cells=pd.concat(map(pd.DataFrame, cells), ignore_index=True).astype(counts),
        summary=pd.DataFrame(summary).astype(counts),
        tally=pd.DataFrame(tally),
        settings=plan.settings,
        notes=(what_repeats_redraw(plan.grid.repeats), AVERAGE_OVER_STARTS, *notes),
        folder=folder,
    )


def what_repeats_redraw(repeats: int) -> str:
    """Say what the repeats vary, and so what the intervals are on."""
    if repeats == 1:
        return (
            "There is one repeat, so each interval is on that one band's coverage and leaves out "
            "the luck of its calibration episodes. Use more repeats to judge a method."
        )
    return (
        f"Each of the {repeats} repeats redraws the calibration and held-out episodes by "
        "reshuffling one pool; the training episodes and the forests stay the same. Intervals are "
        "95% and include both the spread of the repeats and the pool's own sampling error."
    )


def _cells(
    case: Case, spec: BandSpec, size: int, repeats: int, figures: np.ndarray | None
) -> dict[str, Any]:
    """Return the columns of one setting's rows."""
    if figures is None:
        figures = np.full((repeats, len(FIGURES)), np.nan)
        figures[:, -1] = spec.episodes_needed(case.supply.horizon)
    found, n_test = dict(zip(FIGURES, figures.T, strict=True)), case.supply.n_test
    target = 1 - exact(spec.delta)
    return {
        **case.names,
        "method": spec.method,
        "delta": spec.delta,
        "size": size,
        "repeat": np.arange(repeats),
        "coverage": found["covered"] / n_test,
        "mean_width": found["mean_width"],
        "target": float(target),
        "reached": found["covered"] >= math.ceil(target * n_test),  # False where it is NaN.
        "episodes_needed": found["episodes_needed"],
        "mean_lower": found["mean_lower"],
        "mean_upper": found["mean_upper"],
        "n_test": n_test,
        "note": case.supply.source.note,
    }


def _summary(case: Case, cells: Mapping[str, Any], n_settings: int) -> dict[str, Any]:
    banded = np.isnan(cells["episodes_needed"])
    row = {key: cells[key] for key in (*NAMES, "method", "delta", "size", "target")}
    row |= dict.fromkeys(("coverage", "coverage_low", "coverage_high", *_SIZES), math.nan)
    row |= {
        "share_reached": cells["reached"].mean(),
        "falls_short": False,
        "repeats_too_few": int((~banded).sum()),
        "episodes_needed": math.nan if banded.all() else np.nanmax(cells["episodes_needed"]),
    }
    if banded.any():
        coverages = cells["coverage"][banded]
        design = {key: cells[key] for key in ("target", "size", "n_test")}
        interval = partial(mean_coverage_interval, coverages, **design, n_pool=case.supply.n_pool)
        row["coverage"] = coverages.mean()
        row["coverage_low"], row["coverage_high"] = interval()
        row |= {name: cells[name][banded].mean() for name in _SIZES}
        # One band alone may be under target by the luck that its guarantee allows.
        judged = len(coverages) > 1 or not METHODS[cells["method"]].guaranteed
        _, most = interval(confidence=1 - 0.05 / n_settings)
        row["falls_short"] = judged and most < row["target"]
    return row


def _tally(
    names: Mapping[str, str], cells: list[dict[str, Any]], summary: list[dict[str, Any]]
) -> dict[str, Any]:
    reached = np.sum([setting["reached"] for setting in cells], axis=0)
    return {
        **names,
        "reached": int(reached[0]),
        "settings": len(cells),
        "too_few": sum(not np.isnan(setting["episodes_needed"][0]) for setting in cells),
        "mean_reached": reached.mean(),
        "least_reached": int(reached.min()),
        "most_reached": int(reached.max()),
        "falls_short": sum(row["falls_short"] for row in summary),
    }
