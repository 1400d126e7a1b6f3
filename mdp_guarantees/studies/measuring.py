"""One task of a study: fit on one size, then calibrate and measure every band in every repeat.

The forest is fitted once and read once for the whole pool. A repeat only picks rows, and hands
them to the same `calibrate`, `widen` and `is_inside` as `fit` and `evaluate` use.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mdp_guarantees.bands.calibrated import FAN_DELTAS, Calibrated
from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.training import Sample, calibrate_levels
from mdp_guarantees.conformal.envelope import Bounds, Envelope, is_inside
from mdp_guarantees.conformal.methods import calibrate
from mdp_guarantees.conformal.shapes import (
    QuantileShape,
    Shape,
    Spread,
    TunedShape,
    in_chunks,
    step_scores,
    training_spreads,
)
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.conformal.tight import fit_tight
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import TooFewError
from mdp_guarantees.evaluation.coverage import Coverage, evaluate_arrays
from mdp_guarantees.studies.splits import Splits
from mdp_guarantees.trees.arrays import distinct_rows
from mdp_guarantees.trees.forests import Kind, fit_forest

#: What is measured of one band in one repeat. The last is NaN, or else all the others are.
FIGURES = ("covered", "mean_width", "mean_lower", "mean_upper", "episodes_needed")

_HELD_VALUES = 2**23
_CHUNK_VALUES = 2**15


@dataclass(frozen=True)
class Illustration:
    """One band of a study, as its report shows it: plain JSON, and PNG images by name."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    images: Mapping[str, bytes] = field(default_factory=dict)


Illustrator = Callable[[Model, Coverage, Episodes], Illustration]


@dataclass(frozen=True)
class Example:
    """A request to illustrate one band of the first repeat, on some of its held-out episodes."""

    spec: BandSpec
    episodes: Episodes
    illustrate: Illustrator


@dataclass(frozen=True, kw_only=True)
class Task:
    """Bands of one size that share a fit: all are tight, or none is."""

    sample: Sample
    splits: Splits
    size: int
    specs: Sequence[BandSpec]
    repeats: int
    forest: Kind
    example: Example | None = None
    threads: int = 1


@dataclass(frozen=True)
class Measurement:
    """A task's result. `figures` has shape (n_specs, n_repeats, len(FIGURES))."""

    figures: np.ndarray
    illustration: Illustration


def measure_task(task: Task) -> Measurement:
    """Do one task. The result does not depend on where it runs, or on `threads`."""
    shapes, spreads = _fit(task)
    pool = task.sample.take(task.splits.pool)
    first, start_of = distinct_rows(pool.starts)
    figures = np.full((len(task.specs), task.repeats, len(FIGURES)), np.nan)
    for specs, envelope in _envelopes(task, shapes, pool.starts[first]):
        scores = _scores(envelope, start_of, pool.behaviors)
        for repeat in range(task.repeats):
            calibration, test = task.splits.draw(task.size, repeat)
            strata, groups = _strata(pool.labels, calibration, test)
            for spec in specs:
                row = figures[task.specs.index(spec), repeat]
                try:
                    level = calibrate(spec, scores[calibration], strata, spreads.get(spec.delta))
                except TooFewError as error:
                    row[-1] = error.needed
                    continue
                tested = _Tested(pool.behaviors, test, start_of[test], groups)
                row[:-1] = tested.measure(envelope, level.margins, pool.bounds)
    illustration = Illustration()
    if task.example and np.isnan(figures[task.specs.index(task.example.spec), 0, -1]):
        illustration = _illustrate(task, task.example, shapes[task.example.spec], spreads, pool)
    return Measurement(figures, illustration)


def _fit(task: Task) -> tuple[dict[BandSpec, Shape], dict[float, Spread]]:
    train = task.sample.take(task.splits.training(task.size))
    arrays, side = (train.starts, train.behaviors), task.specs[0].side
    seed, n_jobs = task.splits.seed, task.threads
    deltas = list(dict.fromkeys(spec.delta for spec in task.specs))
    if task.specs[0].method == "tight":
        tight = fit_tight(*arrays, deltas=deltas, side=side, seed=seed, n_jobs=n_jobs)
        return dict(zip(task.specs, map(TunedShape, tight), strict=True)), {}
    forest = fit_forest(*arrays, kind=task.forest, seed=seed, n_jobs=n_jobs)
    deltas = list(dict.fromkeys([*deltas, *(FAN_DELTAS if task.example else ())]))
    spreads = training_spreads(forest, *arrays, deltas, n_jobs)
    return dict.fromkeys(task.specs, QuantileShape(forest, side)), spreads


def _envelopes(
    task: Task, shapes: Mapping[BandSpec, Shape], starts: np.ndarray
) -> Iterator[tuple[list[BandSpec], Envelope]]:
    """Yield each envelope with the specs that it serves, holding only a few large ones at once."""
    horizon = task.sample.behaviors.shape[1]
    at_once = max(1, _HELD_VALUES // (len(starts) * horizon))
    for shape in {id(shape): shape for shape in shapes.values()}.values():
        served: dict[float, list[BandSpec]] = {}
        for spec in (spec for spec in task.specs if shapes[spec] is shape):
            served.setdefault(spec.shape_delta(horizon), []).append(spec)
        for begin in range(0, len(served), at_once):
            deltas = list(served)[begin : begin + at_once]
            chunks = [parts for _, parts in in_chunks(shape, starts, deltas, task.threads)]
            for delta in deltas:
                yield served[delta], _joined([parts.pop(0) for parts in chunks])


def _joined(parts: Sequence[Envelope]) -> Envelope:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Envelope(*(np.concatenate(same) if same[0].ndim == 2 else same[0] for same in columns))


def _rows(envelope: Envelope, rows: np.ndarray) -> Envelope:
    return Envelope(*(part[rows] if part.ndim == 2 else part for part in vars(envelope).values()))


def _chunks(count: int, horizon: int) -> list[slice]:
    """Cut rows into pieces small enough to stay in the processor's cache."""
    step = max(1, _CHUNK_VALUES // horizon)
    return [slice(begin, begin + step) for begin in range(0, count, step)]


def _scores(envelope: Envelope, start_of: np.ndarray, behaviors: np.ndarray) -> np.ndarray:
    scores = np.empty(behaviors.shape)
    for rows in _chunks(*behaviors.shape):
        scores[rows] = _rows(envelope, start_of[rows]).step_scores(behaviors[rows])
    return scores


def _strata(
    labels: np.ndarray | None, calibration: np.ndarray, test: np.ndarray
) -> tuple[Strata, np.ndarray]:
    """Also return each held-out episode's group. One that none calibrates has too few."""
    rows = np.concatenate([calibration, test])
    both = Strata.of(None if labels is None else labels[rows], len(rows))
    return Strata(both.names, both.index[: len(calibration)]), both.index[len(calibration) :]


@dataclass(frozen=True)
class _Tested:
    """Held-out episodes: their rows in `behaviors`, in an envelope, and in the margins."""

    behaviors: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    groups: np.ndarray

    def measure(self, envelope: Envelope, margins: np.ndarray, bounds: Bounds) -> np.ndarray:
        """Return the first four `FIGURES`. Episodes with the same start share one band."""
        keys = self.starts * len(margins) + self.groups
        order = np.argsort(keys)
        horizon, totals = self.behaviors.shape[1], np.zeros(4)
        for chunk in _chunks(len(order), horizon):
            chosen = order[chunk]
            distinct, which, counts = np.unique(
                keys[chosen], return_inverse=True, return_counts=True
            )
            starts, groups = np.divmod(distinct, len(margins))
            band = _rows(envelope, starts).widen(margins[groups], bounds)
            actual = self.behaviors[self.rows[chosen]]
            totals[0] += is_inside(band.lower[which], actual, band.upper[which]).all(axis=1).sum()
            sizes = (band.upper - band.lower, band.lower, band.upper)
            totals[1:] += [(size.sum(axis=1) * counts).sum() for size in sizes]
        totals[1:] /= len(order) * horizon
        return totals


def _illustrate(
    task: Task, example: Example, shape: Shape, spreads: Mapping[float, Spread], pool: Sample
) -> Illustration:
    """Make the first repeat's band into a model, with the levels of a fan."""
    calibration, test = map(pool.take, task.splits.draw(task.size, 0))
    strata, horizon = Strata.of(calibration.labels, task.size), pool.behaviors.shape[1]
    specs = [replace(example.spec, delta=delta) for delta in (example.spec.delta, *FAN_DELTAS)]
    wanted = [spec.shape_delta(horizon) for spec in specs]
    scores = step_scores(shape, calibration.starts, calibration.behaviors, wanted, task.threads)
    card = Card(
        source=pool.source,
        n_features=pool.starts.shape[1],
        n_train=task.size,
        n_calibration=task.size,
        seed=task.splits.seed,
    )
    model = Model(
        Calibrated(
            spec=example.spec,
            shape=shape,
            levels=calibrate_levels(example.spec, scores, strata, spreads),
            bounds=pool.bounds,
            grouping=pool.grouping,
            strata=strata,
            behavior=pool.behavior,
            card=card,
        )
    )
    coverage = evaluate_arrays(model, test.starts, test.behaviors, n_jobs=task.threads)
    return example.illustrate(model, coverage, example.episodes)
