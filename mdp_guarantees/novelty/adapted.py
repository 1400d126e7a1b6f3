"""The detector's default scorer: neighbour distance, adapted to the shape of the clean rows."""

import numpy as np
from scipy.spatial import KDTree

from mdp_guarantees.novelty.neighbors import column_units

_NEIGHBORS = 3
_MOST_FEATURES = 4096


class AdaptedNeighbors:
    """The mean distance to the nearest training rows, with two mild corrections.

    Directions in which the training rows barely vary are mostly noise, and count for down to
    0.45 of the main ones. And the distance is divided by the square root of the spacing around
    those neighbours, so that sparse known regions raise fewer alarms.
    """

    def __init__(self, rows: np.ndarray) -> None:
        if rows.shape[1] > _MOST_FEATURES:
            raise ValueError(
                f"The rows have {rows.shape[1]:,} features, past the limit of {_MOST_FEATURES:,} "
                "for the neighbour scorer. Keep fewer, or use the isolation forest."
            )
        self._centre, self._units = rows.mean(axis=0), column_units(rows)
        scaled = (rows - self._centre) / self._units
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        variances = variances.clip(0)
        shares = variances / (variances + (variances.mean() or 1.0))
        self._axes = np.ascontiguousarray(axes * np.sqrt(0.25 + shares))

        self._k = min(_NEIGHBORS, len(rows) - 1)
        # A tree cannot split equal rows, and further copies of one change no distance.
        distinct, copies = np.unique(rows, axis=0, return_counts=True)
        points = np.repeat(self._project(distinct), np.minimum(copies, self._k + 1), axis=0)
        self._tree = KDTree(points)
        spacing = self._tree.query(points, k=range(2, self._k + 2))[0].mean(axis=1)
        self._spacing = spacing + (spacing.mean() or 1.0)

    def score(self, rows: np.ndarray) -> np.ndarray:
        distances, nearest = self._tree.query(self._project(rows), k=range(1, self._k + 1))
        return distances.mean(axis=1) / np.sqrt(self._spacing[nearest].mean(axis=1))

    def _project(self, rows: np.ndarray) -> np.ndarray:
        # Not BLAS, whose rounding depends on the batch: equal rows must tie to the last bit.
        scaled = np.ascontiguousarray((rows - self._centre) / self._units)
        return np.einsum("ij,jk->ik", scaled, self._axes)
