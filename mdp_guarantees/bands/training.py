"""From a split of episodes to calibrated models, fitting each forest once for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mdp_guarantees.bands.calibrated import FAN_DELTAS, Calibrated
from mdp_guarantees.bands.groups import Grouping
from mdp_guarantees.conformal.envelope import Bounds
from mdp_guarantees.conformal.methods import calibrate
from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.shapes import (
    QuantileShape,
    Shape,
    Spread,
    TunedShape,
    step_scores,
    training_spreads,
)
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.conformal.tight import fit_tight
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import TooFewError
from mdp_guarantees.stats.levels import warn_if_inverted
from mdp_guarantees.trees.forests import Kind, fit_forest


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Checked arrays to fit on, with what is known about them."""

    starts: np.ndarray
    behaviors: np.ndarray
    bounds: Bounds
    grouping: Grouping | None
    labels: np.ndarray | None
    behavior: Behavior | None
    source: Source | None
    ids: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        """Keep some of a sample of episodes."""
        labels = None if self.labels is None else self.labels[rows]
        arrays = {name: getattr(self, name)[rows] for name in ("starts", "behaviors", "ids")}
        return replace(self, labels=labels, **arrays)


def fit_models(
    sample: Sample,
    specs: Sequence[BandSpec],
    *,
    n_calibration: int,
    forest: Kind,
    seed: int,
    n_jobs: int,
) -> list[Calibrated | TooFewError]:
    """Split at random, and fit specs that differ only in method. Too few episodes is a result."""
    confidence = next((spec.confidence for spec in specs if spec.confidence), None)
    warn_if_inverted("delta", specs[0].delta, confidence)
    order = np.random.default_rng(seed).permutation(len(sample.starts))
    held_out, train = order[:n_calibration], order[n_calibration:]
    starts, behaviors = sample.starts[train], sample.behaviors[train]
    horizon = behaviors.shape[1]
    strata = Strata.of(None if sample.labels is None else sample.labels[held_out], n_calibration)
    card = Card(
        source=sample.source,
        n_features=starts.shape[1],
        n_train=len(train),
        n_calibration=n_calibration,
        seed=seed,
        episode_ids=sample.ids,
        notes=_notes(sample, len(train)),
    )
    deltas = list(dict.fromkeys([specs[0].delta, *FAN_DELTAS]))

    def finish(
        family: list[BandSpec], shape: Shape, spreads: dict[float, Spread]
    ) -> dict[BandSpec, Calibrated | TooFewError]:
        wanted = [
            replace(spec, delta=delta).shape_delta(horizon) for spec in family for delta in deltas
        ]
        scores = step_scores(
            shape, sample.starts[held_out], sample.behaviors[held_out], wanted, n_jobs
        )
        models: dict[BandSpec, Calibrated | TooFewError] = {}
        for spec in family:
            try:
                levels = calibrate_levels(spec, scores, strata, spreads)
            except TooFewError as error:
                models[spec] = error
                continue
            models[spec] = Calibrated(
                spec=spec,
                shape=shape,
                levels=levels,
                bounds=sample.bounds,
                grouping=sample.grouping,
                strata=strata,
                behavior=sample.behavior,
                card=card,
                start_range=np.array([sample.starts.min(axis=0), sample.starts.max(axis=0)]),
            )
        return models

    models: dict[BandSpec, Calibrated | TooFewError] = {}
    side = specs[0].side
    if family := [spec for spec in specs if spec.method != "tight"]:
        fitted = fit_forest(starts, behaviors, kind=forest, seed=seed, n_jobs=n_jobs)
        spreads = training_spreads(fitted, starts, behaviors, deltas, n_jobs)
        models |= finish(family, QuantileShape(fitted, side), spreads)
    if family := [spec for spec in specs if spec.method == "tight"]:
        (tight,) = fit_tight(
            starts, behaviors, deltas=deltas[:1], side=side, seed=seed, n_jobs=n_jobs
        )
        models |= finish(family, TunedShape(tight), {})
    return [models[spec] for spec in specs]


def calibrate_levels(
    spec: BandSpec,
    scores: dict[float, np.ndarray],
    strata: Strata,
    spreads: Mapping[float, Spread],
) -> dict[float, Calibration | int]:
    """Calibrate at the spec's delta, then at a fan's. One of those records what it lacks."""
    horizon = next(iter(scores.values())).shape[1]
    levels: dict[float, Calibration | int] = {}
    for delta in dict.fromkeys([spec.delta, *FAN_DELTAS]):
        level = replace(spec, delta=delta)
        spread, own = spreads.get(delta), levels.get(spec.delta)
        if spread and isinstance(own, Calibration):
            spread = replace(spread, sigma=own.scale)
        try:
            levels[delta] = calibrate(level, scores[level.shape_delta(horizon)], strata, spread)
        except TooFewError as error:
            if delta == spec.delta:
                raise
            levels[delta] = error.needed
    return levels


def _notes(sample: Sample, n_train: int) -> tuple[str, ...]:
    if (sample.behaviors == sample.behaviors[0]).all():
        return (
            "Every episode behaved identically, so the band has width 0. A failure too rare to "
            "appear in these episodes is not ruled out.",
        )
    if n_train < 40:
        return (
            f"With only {n_train} training episodes the band hardly depends on the start. The "
            "guarantee still holds.",
        )
    return ()
