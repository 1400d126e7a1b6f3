"""Inductive (split) conformal prediction sets."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mdp_guarantees.rejection.base import seeded, split_rows
from mdp_guarantees.rejection.class_scores import class_scores
from mdp_guarantees.rejection.neighbors import ClassNeighbors
from mdp_guarantees.rejection.rows import Rows, take
from mdp_guarantees.rejection.sets import SetClassifier, coordinates
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.stats.ranks import conformal_p_values
from mdp_guarantees.stats.seeds import Seed, make_rng


class ConformalClassifier(SetClassifier):
    """Sets of labels that hold the true one with probability at least 1 - delta.

    The probability is over the calibration rows and the new row together, which must be
    exchangeable (Vovk, Gammerman and Shafer 2005). It is an average over rows, not a promise
    about one row, and it does not bound the error rate among the rows that `accepts`.

    Args:
        estimator: A classifier with `predict_proba`, or a Pipeline that holds all preprocessing.
            One that is already fitted goes in a `FrozenEstimator`, and `fit` must then get rows
            that it never saw. For the nearest-neighbour score: a transformer, or None.
        delta: The chance that a set misses the true label.
        nonconformity: "probability" is 1 - P(label). "nearest-neighbor" is the distance to the
            nearest training row of that label over the distance to the nearest of another.
        smoothed: Break ties at random, which makes the chance of a miss exactly delta.
        class_conditional: Calibrate each label on its own rows, so that the promise holds for
            each class. A class with fewer than 1 / delta - 1 rows is in every set.
        calibration_size: The share of rows held out. With a frozen classifier, all are.
        random_state: Seeds the split, the smoothing, and the estimator if it has no seed.
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        delta: float = 0.05,
        nonconformity: str = "probability",
        smoothed: bool = False,
        class_conditional: bool = False,
        calibration_size: float = 0.25,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.delta = delta
        self.nonconformity = nonconformity
        self.smoothed = smoothed
        self.class_conditional = class_conditional
        self.calibration_size = calibration_size
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Train on some rows and score the others."""
        self._check_settings()
        share = check_probability("calibration_size", self.calibration_size)
        X, labels = self._start_fit(X, y)
        rng = make_rng(self.random_state)
        self._neighbors: ClassNeighbors | None = None
        if self.nonconformity == "probability":
            self.estimator_, X, labels = self._hold_out(self.estimator, X, labels, share, rng)
        else:
            train, held = split_rows(len(labels), share, rng)
            self._fit_neighbors(take(X, train), labels[train], rng)
            X, labels = take(X, held), labels[held]
        self._codes = np.searchsorted(self.classes_, labels)
        self._record_calibration(
            self._codes, rng, "Collect more rows, or raise delta or calibration_size."
        )
        scores = self._scores(X)[np.arange(len(labels)), self._codes]
        order = scores.argsort()
        self._sorted_scores, self._codes = scores[order], self._codes[order]
        self._fitted = True
        return self

    def _fit_neighbors(self, X: Rows, labels: np.ndarray, rng: np.random.Generator) -> None:
        self.estimator_ = (
            None if self.estimator is None else seeded(self.estimator, rng).fit(X, labels)
        )
        codes = np.searchsorted(self.classes_, labels)
        self._neighbors = ClassNeighbors(coordinates(self.estimator_, X), codes, len(self.classes_))

    def _scores(self, X: Rows) -> np.ndarray:
        if self._neighbors is not None:
            return self._neighbors.scores(coordinates(self.estimator_, X))
        # -P ranks rows as 1 - P does, without rounding small probabilities into ties.
        return -class_scores(self.estimator_, X, self.classes_)

    def _test(self, X: Rows, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self._scores(X)
        if not self.class_conditional:
            return conformal_p_values(self._sorted_scores, scores, uniforms), scores
        columns = [
            conformal_p_values(self._sorted_scores[self._codes == k], scores[:, k], uniforms[:, k])
            for k in range(len(self.classes_))
        ]
        return np.column_stack(columns), scores
