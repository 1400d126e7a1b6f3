"""How often held-out episodes stay in their bands, and where the misses fall."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.bands.calibrated import Calibrated
from mdp_guarantees.bands.fitting import as_table
from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.conformal.envelope import Band
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.evaluation.breakdown import GroupCoverage, by_group, cautions
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.levels import exact, percent


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """A band's record on held-out episodes.

    Attributes:
        rate: The share of episodes that stayed inside at every step.
        interval: The exact two-sided 95% binomial interval on that share.
        mean_width: Over episodes and steps; infinite if a side is unbounded.
        mean_lower: The mean of the lower edge, by which floors are compared.
        mean_upper: The mean of the upper edge.
        below: The episodes that fell below the band at some step.
        above: The episodes that rose above it.
        first_exits: Entry j counts the episodes that first left after j + 1 steps.
        groups: Coverage in the model's groups, the scenario's, or by predicted difficulty.
        guaranteed: Whether the model's promise speaks of these episodes. It is False for raw-qr,
            and for an env or a policy that is known not to be the fit's.
        verdict: The rate against its target, in plain words.
        warnings: A group that is clearly under target, or a band too wide to say anything.
    """

    rate: float
    interval: tuple[float, float]
    mean_width: float
    mean_lower: float
    mean_upper: float
    n_episodes: int
    target: float
    below: int
    above: int
    first_exits: tuple[int, ...]
    groups: tuple[GroupCoverage, ...]
    guaranteed: bool
    verdict: str
    warnings: tuple[str, ...]

    @property
    def worst_group(self) -> GroupCoverage:
        """The group with the lowest coverage."""
        return min(self.groups, key=lambda group: group.rate)

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"<Coverage {self.rate:.3f} ({low:.3f} to {high:.3f}) on {self.n_episodes:,} episodes, "
            f"mean width {self.mean_width:.4g}: {self.verdict}. {' '.join(self.warnings)}".strip()
            + ">"
        )


def evaluate(model: Model, episodes: Episodes, *, groups: Any = None, n_jobs: int = 1) -> Coverage:
    """Measure a model on episodes that its fit did not see; any that it saw are refused.

    `groups` holds a label for each episode, if the model was fitted with labels.
    """
    parts, episodes = parts_of(model), as_episodes(episodes)
    foreign = parts.card.check_held_out(episodes)
    starts, behaviors = parts.card.starts(episodes), parts.behaviors(episodes)
    found = evaluate_arrays(model, starts, behaviors, groups=groups, n_jobs=n_jobs)
    if not foreign:
        return found
    verdict = f"{'reaches' if found.rate >= found.target else 'under'} {percent(found.target)}"
    # The warnings advise on the band, which is not what is wrong here.
    return replace(
        found,
        guaranteed=False,
        verdict=f"{verdict} (no guarantee: another env or policy)",
        warnings=(),
    )


def evaluate_arrays(
    model: Model, starts: Any, behaviors: ArrayLike, *, groups: Any = None, n_jobs: int = 1
) -> Coverage:
    """As `evaluate`, on arrays. Keeping them apart from the fit's is then up to the caller."""
    parts = parts_of(model)
    starts, behaviors = parts.card.starts(starts), as_table("behaviors", behaviors)
    if behaviors.shape != (len(starts), model.horizon):
        raise ValueError(
            f"behaviors has shape {behaviors.shape}; it must be ({len(starts)}, {model.horizon}): "
            "a row for each start, and the model's horizon."
        )
    band = model.predict(starts, groups=groups, n_jobs=n_jobs)
    return measure(parts, band, starts, behaviors, groups)


def measure(
    model: Calibrated, band: Band, starts: np.ndarray, behaviors: np.ndarray, groups: Any = None
) -> Coverage:
    """Compare the model's bands for `starts` with what happened."""
    inside = band.contains(behaviors)
    covered = np.asarray(inside.all(axis=1))
    count, n = int(covered.sum()), len(covered)
    target = float(1 - exact(model.spec.delta))
    interval = binomial.interval(count, n)
    breakdown = by_group(model, band, starts, covered, groups)
    exits = np.bincount(inside[~covered].argmin(axis=1), minlength=model.horizon)
    return Coverage(
        rate=count / n,
        interval=interval,
        mean_width=float((band.upper - band.lower).mean()),
        mean_lower=float(band.lower.mean()),
        mean_upper=float(band.upper.mean()),
        n_episodes=n,
        target=target,
        below=int((behaviors < band.lower).any(axis=1).sum()),
        above=int((behaviors > band.upper).any(axis=1).sum()),
        first_exits=tuple(exits.tolist()),
        groups=breakdown,
        guaranteed=model.spec.method != "raw-qr",
        verdict=_verdict(model, count / n, interval, n, target),
        warnings=cautions(model, band, behaviors, breakdown, target),
    )


def _verdict(
    model: Calibrated, rate: float, interval: tuple[float, float], n: int, target: float
) -> str:
    spec = model.spec
    # A guarantee on average also lets coverage vary with the calibration set.
    luck = 2 * math.sqrt(target * (1 - target) * (1 / n + 1 / len(model.level(spec.delta).scores)))
    on_average = spec.confidence is None and spec.method != "raw-qr"
    if rate >= target:
        verdict = f"reaches {percent(target)}"
        verdict += ", on few episodes" if interval[0] < target - spec.delta else ""
    elif interval[1] >= target or (on_average and rate >= target - luck):
        verdict = f"under {percent(target)}, but within chance"
    else:
        verdict = f"falls short of {percent(target)}"
        verdict += " (promised on average only)" if on_average else ""
    return verdict + (" (no guarantee)" if spec.method == "raw-qr" else "")
