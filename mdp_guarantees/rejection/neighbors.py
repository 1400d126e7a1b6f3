"""The nearest-neighbour score: distance to the same class over distance to any other."""

import numpy as np
from scipy.spatial import KDTree


class ClassNeighbors:
    """Finds the nearest stored row of each class."""

    def __init__(self, X: np.ndarray, codes: np.ndarray, n_classes: int) -> None:
        # A tree subtracts coordinates, so equal distances tie exactly in either direction.
        self.trees = [KDTree(X[codes == code]) for code in range(n_classes)]

    def scores(self, X: np.ndarray) -> np.ndarray:
        """Divide each class's distance by the least of the others: shape (n, classes).

        The distance to a class with no stored row is infinite.
        """
        distances = np.column_stack([tree.query(X)[0] for tree in self.trees])
        ordered = np.sort(np.column_stack([distances, np.full(len(distances), np.inf)]), axis=1)
        nearest, second = ordered[:, :1], ordered[:, 1:2]
        return ratio(distances, np.where(distances == nearest, second, nearest))


def ratio(same: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return same / other. 0/0 and inf/inf are 1, like any other pair of equal distances."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(same == other, 1.0, same / other)
