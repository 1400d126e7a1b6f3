"""What coverage averaged over starts can hide."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp_guarantees.bands.calibrated import Calibrated
from mdp_guarantees.conformal.envelope import Band
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.levels import percent

_MOST_GROUPS = 5
_LEAST_GROUP = 30
_UNINFORMATIVE = 0.95


@dataclass(frozen=True)
class GroupCoverage:
    """Coverage within one group of starts, with its exact 95% interval."""

    name: str
    n_episodes: int
    rate: float
    interval: tuple[float, float]


def difficulty(model: Calibrated, band: Band) -> np.ndarray:
    """Return how far each start's calibrated edges lie from each other, or from the median."""
    lower = band.median if model.spec.side == "upper" else band.lower
    upper = band.median if model.spec.side == "lower" else band.upper
    return (upper - lower).mean(axis=1)


def by_group(
    model: Calibrated, band: Band, starts: np.ndarray, covered: np.ndarray, given: Any
) -> tuple[GroupCoverage, ...]:
    """Split by the model's groups, or else the scenario's, or else predicted difficulty."""
    encoder = model.card.encoder
    if model.grouping:
        labels: np.ndarray | None = model.grouping.labels(starts, encoder, given)
    else:
        labels = encoder.groups(starts) if encoder else None
    if labels is None:
        names, index = _by_difficulty(difficulty(model, band))
    else:
        names, index = np.unique(labels, return_inverse=True)
    sizes, counts = np.bincount(index).tolist(), np.bincount(index, covered).astype(int).tolist()
    groups = [
        GroupCoverage(str(name), size, count / size, binomial.interval(count, size))
        for name, size, count in zip(names, sizes, counts, strict=True)
    ]
    return tuple(sorted(groups, key=lambda group: _natural(group.name)))


def _natural(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _by_difficulty(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wanted = max(1, min(_MOST_GROUPS, len(widths) // _LEAST_GROUP))
    cuts = np.quantile(widths, np.arange(1, wanted) / wanted, method="lower")
    used, index = np.unique(np.searchsorted(cuts, widths), return_inverse=True)
    if len(used) == 1:
        return np.array(["all starts"]), index
    ends = {0: " (narrowest bands)", len(used) - 1: " (widest bands)"}
    return np.array([f"difficulty {k + 1}{ends.get(k, '')}" for k in range(len(used))]), index


def cautions(
    model: Calibrated,
    band: Band,
    behaviors: np.ndarray,
    groups: tuple[GroupCoverage, ...],
    target: float,
) -> tuple[str, ...]:
    """Warn of groups under target, at 95% confidence for all together, and of an empty promise."""
    advice = (
        "Each group's guarantee is still subject to the luck of its calibration episodes; if "
        "this persists, the env or policy has changed."
        if model.grouping
        else "The guarantee is an average over all starts; calibrate within groups (groups=, "
        "--groups) to have it hold in each."
    )
    each = 1 - 0.05 / len(groups)
    short = [
        f"{group.rate:.1%} in {group.name!r}"
        for group in groups
        if binomial.upper_bound(round(group.rate * group.n_episodes), group.n_episodes, each)
        < target
    ]
    found = []
    if short and len(groups) > 1:
        found.append(
            f"Coverage is clearly under {percent(target)} for some starts: {', '.join(short)}. "
            + advice
        )
    least, most = behaviors.min(axis=0), behaviors.max(axis=0)
    spanned = (band.upper.clip(least, most) - band.lower.clip(least, most)).mean()
    if model.spec.side != "both":  # Only the part on the calibrated side of the median counts.
        median = band.median.clip(least, most)
        free = (most - median if model.spec.side == "lower" else median - least).mean()
    else:
        free = 0.0
    seen = (most - least).mean() - free
    if len(behaviors) >= _LEAST_GROUP and seen > 0 and spanned - free >= _UNINFORMATIVE * seen:
        found.append(
            "The band is too wide to say much: it takes in nearly everything that any held-out "
            "episode did, from any start. Try the tight method, more episodes, better start "
            "features or a larger delta."
        )
    return tuple(found)
