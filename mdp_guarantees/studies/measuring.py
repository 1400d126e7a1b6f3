"""One task of a study: fit on one size, then calibrate and measure every band in every repeat.

The forest is fitted once and read once for the whole pool. A repeat only picks rows, and hands
them to the same `calibrate`, `widen` and `is_inside` as `fit` and `evaluate` use.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mdp_guarantees.bands.inputs import Inputs
from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.parts import Parts
from mdp_guarantees.conformal.calibration import calibrate, calibrate_level
from mdp_guarantees.conformal.envelope import Bounds, Envelope, is_inside
from mdp_guarantees.conformal.sample import Sample
from mdp_guarantees.conformal.shapes.shape import Shape, in_chunks
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.conformal.training import Training, train_together
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import TooFewError
from mdp_guarantees.evaluation.coverage import Coverage, evaluate_arrays
from mdp_guarantees.studies.splits import Splits
from mdp_guarantees.trees.arrays import distinct_rows
from mdp_guarantees.trees.forests import Kind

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
    """Bands of one size that share a fit: their methods have one learner."""

    inputs: Inputs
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
    how = Training(forest=task.forest, seed=task.splits.seed, n_jobs=task.threads)
    training = task.inputs.sample.take(task.splits.training(task.size))
    shapes = train_together(training, task.specs, how)
    pool = task.inputs.sample.take(task.splits.pool)
    first, start_of = distinct_rows(pool.starts)
    figures = np.full((len(task.specs), task.repeats, len(FIGURES)), np.nan)
    for specs, envelope in _envelopes(task, shapes, pool.starts[first]):
        scores = _scores(envelope, start_of, pool.behaviors)
        for repeat in range(task.repeats):
            calibration, test = task.splits.draw(task.size, repeat)
            strata, groups = _strata(pool.labels, calibration, test)
            for spec in specs:
                row = figures[task.specs.index(spec), repeat]
                spread = shapes[spec].spreads.get(spec.delta)
                try:
                    level = calibrate_level(spec, scores[calibration], strata, spread)
                except TooFewError as error:
                    row[-1] = error.needed
                    continue
                tested = _Tested(pool.behaviors, test, start_of[test], groups)
                row[:-1] = tested.measure(envelope, level.margins, pool.bounds)
    illustration = Illustration()
    if task.example and np.isnan(figures[task.specs.index(task.example.spec), 0, -1]):
        illustration = _illustrate(task, task.example, shapes[task.example.spec], pool)
    return Measurement(figures, illustration)


def _envelopes(
    task: Task, shapes: Mapping[BandSpec, Shape], starts: np.ndarray
) -> Iterator[tuple[list[BandSpec], Envelope]]:
    """Yield each envelope with the specs that it serves, holding only a few large ones at once."""
    horizon = task.inputs.sample.behaviors.shape[1]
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


def _illustrate(task: Task, example: Example, shape: Shape, pool: Sample) -> Illustration:
    """Make the first repeat's band into a model, with the levels of a fan."""
    calibration, test = map(pool.take, task.splits.draw(task.size, 0))
    calibrated = calibrate(shape, calibration, example.spec, n_jobs=task.threads)
    model = Model(Parts.of(calibrated, task.inputs, task.size, task.splits.seed))
    coverage = evaluate_arrays(model, test.starts, test.behaviors, n_jobs=task.threads)
    return example.illustrate(model, coverage, example.episodes)
