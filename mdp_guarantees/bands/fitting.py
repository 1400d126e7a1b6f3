"""`fit` and `fit_arrays`: checking what users give, and choosing the split."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.bands.groups import Grouping
from mdp_guarantees.bands.limits import check_within, resolve_bounds
from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.training import Sample, fit_models
from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.conformal.methods import check_enough, episodes_needed
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.tight import TRAINING_SHARE
from mdp_guarantees.envs.spaces import MAX_COLUMNS
from mdp_guarantees.episodes.behavior import Behavior, BehaviorLike
from mdp_guarantees.episodes.features import check_finite
from mdp_guarantees.episodes.record import Episodes, as_episodes, check_size
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import TooFewError, check_choice, check_count
from mdp_guarantees.parallel import worker_count
from mdp_guarantees.stats.ranks import describe_level
from mdp_guarantees.trees.forests import KINDS, Kind

LEAST_TRAINING = 5
_LARGEST_VALUE = 1e100


def fit(
    episodes: Episodes,
    *,
    behavior: BehaviorLike = "cumulative_reward",
    delta: float = 0.1,
    method: str = "scaled-sd",
    confidence: float | None = 0.95,
    side: Side = "both",
    bounds: Any = None,
    groups: Any = None,
    forest: Kind = "per-step",
    sigma_floor: float = 0.2,
    n_calibration: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> Model:
    """Fit a band that holds a new episode's whole trajectory with probability 1 - delta.

    The probability is over a start drawn like those of `episodes` and over the randomness of
    env and policy; it is not a promise about one start. Episodes must be exchangeable with the
    new one, and for `confidence`, independent too.

    Args:
        behavior: "cumulative_reward", "reward", "future_reward", "obs:INDEX", "info:KEY", or a
            function from an `Episode` to a number for each step.
        method: "scaled-sd", "tight", "strict", "bonferroni", or "raw-qr" (no guarantee).
        confidence: For scaled-sd and tight, the share of calibration sets for which coverage is
            at least 1 - delta. None asks for that only on average over them.
        side: "lower" gives a floor and "upper" a ceiling, with all of delta on that side.
        bounds: (lower, upper) limits that no episode can pass, each a number, None or one number
            per step. By default a built-in scenario's own.
        groups: Calibrate within groups of starts: True for the scenario's own, "obs:NAME" for one
            value of the start, a function of a row of `episodes.starts`, or a label for each
            episode.
        forest: "per-step" or "shared". The tight method has forests of its own.
        sigma_floor: The least sigma of strict and scaled-sd, as a share of the raw band's width.
        n_calibration: How many episodes calibrate; the rest train. By default half (for tight,
            fewer), or as many as the guarantee needs.

    Raises:
        TooFewError: If the episodes are too few for the guarantee.
    """
    spec = BandSpec(
        method=method, delta=delta, confidence=confidence, side=side, sigma_floor=sigma_floor
    )
    sample = sample_of_episodes(episodes, behavior, bounds, groups)
    return _fit(sample, spec, n_calibration, forest, seed, n_jobs)


def fit_arrays(
    starts: ArrayLike,
    behaviors: ArrayLike,
    *,
    delta: float = 0.1,
    method: str = "scaled-sd",
    confidence: float | None = 0.95,
    side: Side = "both",
    bounds: Any = None,
    groups: Any = None,
    forest: Kind = "per-step",
    sigma_floor: float = 0.2,
    n_calibration: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> Model:
    """As `fit`, for starts (n_episodes, n_features) and behaviors (n_episodes, horizon)."""
    spec = BandSpec(
        method=method, delta=delta, confidence=confidence, side=side, sigma_floor=sigma_floor
    )
    sample = _sample(as_table("starts", starts), as_table("behaviors", behaviors), bounds, groups)
    return _fit(sample, spec, n_calibration, forest, seed, n_jobs)


def sample_of_episodes(
    episodes: Episodes, behavior: BehaviorLike | Behavior, bounds: Any, groups: Any
) -> Sample:
    """Compute the behaviour, and resolve the bounds and groups."""
    episodes, chosen = as_episodes(episodes), Behavior.parse(behavior)
    return _sample(
        episodes.starts, chosen(episodes), bounds, groups, chosen, episodes.source, episodes.ids
    )


def as_table(name: str, values: ArrayLike) -> np.ndarray:
    """Return finite numbers with a row for each episode; a vector becomes one column."""
    try:
        table = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, as many for every episode: {error}") from error
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"{name} has shape {table.shape}; it must have a row for each episode.")
    check_finite(name, table, *(("feature", 0) if name == "starts" else ("step", 1)))
    return table


def calibration_size(spec: BandSpec, n_episodes: int, horizon: int) -> int:
    """Return the default number of calibration episodes, which depends on counts alone."""
    needed = episodes_needed(spec, horizon)
    if n_episodes < needed + LEAST_TRAINING:
        total = needed + LEAST_TRAINING
        raise TooFewError(
            f"{spec.method} with {describe_level(spec.delta, spec.confidence)} needs at least "
            f"{needed} calibration episodes and {LEAST_TRAINING} to train on, {total} in all; got "
            f"{n_episodes}. Collect {total - n_episodes} more or raise delta.",
            total,
        )
    share = TRAINING_SHARE if spec.method == "tight" else 0.5
    return max(needed, n_episodes - max(LEAST_TRAINING, int(share * n_episodes)))


def _sample(
    starts: np.ndarray,
    behaviors: np.ndarray,
    bounds: Any,
    groups: Any,
    behavior: Behavior | None = None,
    source: Source | None = None,
    ids: np.ndarray | None = None,
) -> Sample:
    if len(starts) != len(behaviors):
        raise ValueError(
            f"starts has {len(starts)} rows and behaviors has {len(behaviors)}. Give one row of "
            "each for every episode."
        )
    check_size(*behaviors.shape)
    check_count("The number of start features", starts.shape[1], most=MAX_COLUMNS)
    if max(behaviors.max(), -behaviors.min()) > _LARGEST_VALUE:
        raise ValueError(
            f"The behavior is past the limit of {_LARGEST_VALUE:g} in size. Rescale it."
        )
    limits = resolve_bounds(bounds, behaviors.shape[1], source, behavior)
    check_within(behaviors, limits)
    grouping = Grouping.parse(groups)
    return Sample(
        starts=starts,
        behaviors=behaviors,
        bounds=limits,
        grouping=grouping,
        labels=grouping.labels(starts, source.encoder if source else None, groups)
        if grouping
        else None,
        behavior=behavior,
        source=source,
        ids=np.empty(0, np.uint64) if ids is None else ids,
    )


def _fit(
    sample: Sample, spec: BandSpec, n_calibration: int | None, forest: Kind, seed: int, n_jobs: int
) -> Model:
    check_choice("forest", forest, KINDS)
    n_episodes, horizon = sample.behaviors.shape
    if n_calibration is None:
        n_calibration = calibration_size(spec, n_episodes, horizon)
    elif check_count("n_calibration", n_calibration) > n_episodes - LEAST_TRAINING:
        raise ValueError(
            f"n_calibration={n_calibration} leaves fewer than {LEAST_TRAINING} of the {n_episodes} "
            "episodes to train on. Lower it or collect more."
        )
    check_enough(spec, horizon, n_calibration)
    (result,) = fit_models(
        sample,
        [spec],
        n_calibration=n_calibration,
        forest=forest,
        seed=check_count("seed", seed, least=0),
        n_jobs=worker_count(n_jobs),
    )
    if isinstance(result, TooFewError):
        raise result
    return Model(result)
