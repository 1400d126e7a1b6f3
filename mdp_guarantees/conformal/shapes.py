"""What training gives: envelopes for new starts. No calibration episode is seen here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mdp_guarantees.conformal.envelope import Envelope, Side
from mdp_guarantees.conformal.tight import TightShape, tight_from_arrays
from mdp_guarantees.storage.archive import Arrays
from mdp_guarantees.trees.forests import Forest, forest_from_arrays

_CHUNK_VALUES = 2**19


class Shape(Protocol):
    """A fitted predictor of envelopes."""

    @property
    def size(self) -> tuple[int, int]:
        """The number of features, and the horizon."""

    def envelopes(self, starts: np.ndarray, deltas: Sequence[float], n_jobs: int) -> list[Envelope]:
        """Return an envelope for each delta, from one pass over the trees."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form."""


@dataclass(frozen=True)
class QuantileShape:
    """A forest's quantiles, with delta shared between the sides that are bounded."""

    forest: Forest
    side: Side

    @property
    def size(self) -> tuple[int, int]:
        return self.forest.n_features, self.forest.horizon

    def envelopes(self, starts: np.ndarray, deltas: Sequence[float], n_jobs: int) -> list[Envelope]:
        tails = np.array(deltas) / (2 if self.side == "both" else 1)
        levels, index = np.unique([0.5, *tails, *(1 - tails)], return_inverse=True)
        # Sorted, so that a lower quantile is never above an upper one.
        quantiles = np.sort(self.forest.quantiles(starts, levels, n_jobs=n_jobs), axis=0)
        median, *edges = (quantiles[level] for level in index)
        unbounded, one = np.broadcast_to(np.inf, median.shape), np.ones(())
        return [
            Envelope(
                -unbounded if self.side == "upper" else lower,
                unbounded if self.side == "lower" else upper,
                one,
                one,
                median,
            )
            for lower, upper in zip(edges[: len(tails)], edges[len(tails) :], strict=True)
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.forest.to_arrays()


@dataclass(frozen=True)
class TunedShape:
    """The tight method's envelope. Its score is signed, so one envelope serves every delta."""

    tight: TightShape

    @property
    def size(self) -> tuple[int, int]:
        return self.tight.n_features, self.tight.horizon

    def envelopes(self, starts: np.ndarray, deltas: Sequence[float], n_jobs: int) -> list[Envelope]:
        return [self.tight.envelope(starts, n_jobs=n_jobs)] * len(deltas)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.tight.to_arrays()


def shape_from_arrays(method: str, side: Side, arrays: Arrays) -> Shape:
    """Undo `to_arrays`."""
    if method == "tight":
        return TunedShape(tight_from_arrays(arrays))
    return QuantileShape(forest_from_arrays(arrays), side)


def in_chunks(
    shape: Shape, starts: np.ndarray, deltas: Sequence[float], n_jobs: int
) -> Iterator[tuple[slice, list[Envelope]]]:
    """Yield envelopes for a bounded number of starts at a time."""
    step = max(64, _CHUNK_VALUES // shape.size[1])
    for first in range(0, len(starts), step):
        rows = slice(first, first + step)
        yield rows, shape.envelopes(starts[rows], deltas, n_jobs)


def step_scores(
    shape: Shape, starts: np.ndarray, behaviors: np.ndarray, deltas: Sequence[float], n_jobs: int
) -> dict[float, np.ndarray]:
    """Return each delta's scores, shape (n_episodes, horizon)."""
    distinct = list(deltas[:1] if isinstance(shape, TunedShape) else dict.fromkeys(deltas))
    scores = {delta: np.empty(behaviors.shape) for delta in distinct}
    for rows, envelopes in in_chunks(shape, starts, distinct, n_jobs):
        for delta, envelope in zip(distinct, envelopes, strict=True):
            scores[delta][rows] = envelope.step_scores(behaviors[rows])
    return {delta: scores.get(delta, scores[distinct[0]]) for delta in deltas}


@dataclass(frozen=True)
class Spread:
    """The sizes of things at each step on the training episodes, each of shape (horizon,).

    Attributes:
        width: The mean width of the forest's two-sided band.
        magnitude: The largest absolute value, against which rounding noise is judged.
        sigma: For a fan's other levels, the sigma of the model's own. Each level's own estimate
            would give it another shape, and one outlier could make an inner band the widest.
    """

    width: np.ndarray
    magnitude: np.ndarray
    sigma: np.ndarray | None = None


def training_spreads(
    forest: Forest, starts: np.ndarray, behaviors: np.ndarray, deltas: Sequence[float], n_jobs: int
) -> dict[float, Spread]:
    """Return each delta's spread on the episodes that the forest was fitted to."""
    totals = np.zeros((len(deltas), forest.horizon))
    for _, envelopes in in_chunks(QuantileShape(forest, "both"), starts, deltas, n_jobs):
        totals += [(envelope.upper - envelope.lower).sum(axis=0) for envelope in envelopes]
    magnitude = np.abs(behaviors).max(axis=0)
    return {
        d: Spread(total / len(starts), magnitude) for d, total in zip(deltas, totals, strict=True)
    }
