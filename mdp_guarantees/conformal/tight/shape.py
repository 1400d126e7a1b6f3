"""The fitted shape of a tight band, and its stored form."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from mdp_guarantees.conformal.envelope import Envelope, Side
from mdp_guarantees.conformal.tight.effect import SimulatorEffect
from mdp_guarantees.conformal.tight.trend import N_COMPONENTS, N_INDICES, Trend
from mdp_guarantees.storage.archive import Arrays, nest, require, unnest
from mdp_guarantees.trees.arrays import as_starts, distinct_rows, stored
from mdp_guarantees.trees.flat import trees_from_arrays
from mdp_guarantees.trees.tables import LeafIndex, average
from mdp_guarantees.trees.threads import batches, in_threads

_BATCH = 512
_TINY = np.finfo(np.float64).tiny
_HUGE = np.finfo(np.float64).max


@dataclass(frozen=True)
class TightShape:
    """A centre curve for each start, and how far the band reaches below and above it.

    Attributes:
        side: Which edges the band has.
        origin: The value that is 0 at each step, shape (horizon,).
        unit: The distance that is 1 at each step, shape (horizon,).
        trend: The part of the centre that is predicted first.
        index: Trees whose leaves hold starts that behave alike.
        table: For each leaf, the rest of the centre, the reach below and the reach above,
            shape (n_leaves, 3, horizon).
    """

    side: Side
    origin: np.ndarray
    unit: np.ndarray
    trend: Trend
    index: LeafIndex
    table: np.ndarray
    simulator: SimulatorEffect | None = None

    @property
    def n_features(self) -> int:
        return self.trend.limits.shape[1]

    @property
    def horizon(self) -> int:
        return len(self.origin)

    def envelope(self, starts: np.ndarray, *, n_jobs: int = 1) -> Envelope:
        """Return the bands centre - beta * reach below to centre + beta * reach above."""
        starts = as_starts(starts, self.n_features)
        first, which = distinct_rows(starts)
        starts = starts[first]
        result = np.empty((3, len(starts), self.horizon))
        table = self.table.reshape(len(self.table), -1)

        def read(rows: slice) -> None:
            features, curves = self.trend.predict(starts[rows])
            parts = average(table, self.index.leaves(features)).reshape(-1, 3, self.horizon)
            parts[:, 0] += curves
            with np.errstate(over="ignore"):
                parts *= self.unit
                parts[:, 0] += self.origin
            np.clip(parts[:, 0], -_HUGE, _HUGE, out=result[0, rows])
            np.clip(parts[:, 1:].swapaxes(0, 1), _TINY, _HUGE, out=result[1:, rows])

        in_threads(read, batches(len(starts), _BATCH), n_jobs)
        centre, below, above = result.take(which, axis=1)
        lower = np.full_like(centre, -np.inf) if self.side == "upper" else centre
        upper = np.full_like(centre, np.inf) if self.side == "lower" else centre
        return Envelope(lower, upper, below, above, centre)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what `tight_from_arrays` needs."""
        trend = self.trend
        return {
            "side": np.array(self.side),
            "origin": self.origin,
            "unit": self.unit,
            "limits": trend.limits,
            "linear": trend.linear,
            "basis": trend.basis,
            **nest("trend", {"table": trend.table, **trend.index.trees._asdict()}),
            **nest("reach", {"table": self.table, **self.index.trees._asdict()}),
        }


def tight_from_arrays(arrays: Arrays) -> TightShape:
    """Rebuild a shape from `TightShape.to_arrays`, refusing anything that a fit cannot give."""
    sides = [side for side in get_args(Side) if side == str(arrays.get("side"))]
    require(sides, "the side is unknown")
    origin = stored(arrays, "origin", np.float64, None)
    unit = stored(arrays, "unit", np.float64, len(origin))
    require(len(unit) and (unit > 0).all(), "a step has no unit")
    limits = stored(arrays, "limits", np.float64, 2, None)
    require((limits[0] <= limits[1]).all(), "a feature's limits are out of order")
    basis = stored(arrays, "basis", np.float64, None, len(origin))
    require(0 < len(basis) <= N_COMPONENTS, "the number of components is wrong")
    linear = stored(arrays, "linear", np.float64, 1 + limits.shape[1], len(basis))
    require(np.abs(basis).max() < 2 and np.abs(linear).max() < 1e100, "the trend is too steep")

    def leaves(name: str, *shape: int) -> tuple[LeafIndex, np.ndarray]:
        part = unnest(name, arrays)
        index = LeafIndex(trees_from_arrays(part, limits.shape[1] + min(N_INDICES, len(basis))))
        require(index.n_leaves, "there are no trees")
        return index, stored(part, "table", np.float32, index.n_leaves, *shape)

    trend = Trend(limits, linear, *leaves("trend", len(basis)), basis)
    index, table = leaves("reach", 3, len(origin))
    require((table[:, 1:] > 0).all(), "a reach is not above zero")
    return TightShape(sides[0], origin, unit, trend, index, table)
