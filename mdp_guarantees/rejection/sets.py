"""From conformal p-values to sets, best labels and rejections."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array

from mdp_guarantees.errors import check_choice, warn
from mdp_guarantees.rejection.base import Rejector, require_method
from mdp_guarantees.rejection.checks import require_rows, warn_of_unseen_labels
from mdp_guarantees.rejection.class_scores import PROBABILITY_FIX
from mdp_guarantees.rejection.rows import Rows, dense, row_uniforms
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.stats.ranks import samples_needed

NONCONFORMITIES = ("probability", "nearest-neighbor")


class SetClassifier(Rejector):
    """Accepts a row when its set holds exactly one label. Subclasses write `_test`."""

    _guarantees = True
    estimator: BaseEstimator | None
    delta: float
    nonconformity: str
    smoothed: bool
    class_conditional: bool

    def _test(self, X: Rows, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the p-values and the scores. These and `uniforms` have shape (n, classes)."""
        raise NotImplementedError

    def p_values(self, X: Rows) -> np.ndarray:
        """Return each label's p-value, shape (n, classes), in the order of `classes_`."""
        return self._evaluate(self._start_predict(X))[0]

    def predict_sets(self, X: Rows) -> np.ndarray:
        """Return booleans of shape (n, classes): the labels whose p-value exceeds delta."""
        return self.p_values(X) > check_probability("delta", self.delta)

    def credibility(self, X: Rows) -> np.ndarray:
        """Return the largest p-value, shape (n,). It is low when no label fits the row."""
        return self.p_values(X).max(axis=1)

    def confidence(self, X: Rows) -> np.ndarray:
        """Return 1 minus the second largest p-value, shape (n,)."""
        return 1 - np.sort(np.pad(self.p_values(X), ((0, 0), (1, 0))), axis=1)[:, -2]

    def _evaluate(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        draws = row_uniforms(X, self._key) if self.smoothed else np.ones(n)
        return self._test(X, np.where(self._scarce(), 1.0, draws[:, None]))

    def _decide(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        p_values, scores = self._evaluate(X)
        sets = p_values > check_probability("delta", self.delta)
        # A scarce class has a high p-value for want of evidence, which must not make it the best.
        unearned = self._scarce() & (scores > scores.min(axis=1, keepdims=True))
        best = np.lexsort((scores, -np.where(unearned, 0, p_values), ~sets))[:, 0]
        return self.classes_[best], sets.sum(axis=1) == 1

    def _scarce(self) -> np.ndarray:
        """Flag the classes that have too few rows to ever be left out of a set."""
        needed = samples_needed(self.delta) if self.class_conditional else 0
        return self._class_counts < needed

    def _check_settings(self) -> None:
        check_probability("delta", self.delta)
        if check_choice("nonconformity", self.nonconformity, NONCONFORMITIES) == "probability":
            fix = "Pass a classifier, or set nonconformity='nearest-neighbor'."
            fix = PROBABILITY_FIX if hasattr(self.estimator, "decision_function") else fix
            require_method("estimator", self.estimator, "predict_proba", fix=fix)
        elif self.estimator is not None:
            fix = "The nearest-neighbor score needs no classifier: pass a scaler, or None."
            require_method("estimator", self.estimator, "transform", fix=fix)

    def _start_fit(self, X: Rows, y: ArrayLike) -> tuple[Rows, np.ndarray]:
        X, labels = super()._start_fit(X, y)
        known = getattr(self.estimator, "classes_", ())
        known = known if isinstance(self.estimator, FrozenEstimator) else ()
        warn_of_unseen_labels(labels, np.asarray(known), self.delta)
        return X, labels

    def _record_calibration(self, codes: np.ndarray, rng: np.random.Generator, fix: str) -> None:
        """Note how many rows of each class calibrate, and say so if they are too few."""
        require_rows(len(codes), self.delta, samples_needed, "delta={:g}".format, fix)
        self._key = rng.bytes(16)
        self._class_counts = np.bincount(codes, minlength=len(self.classes_))
        if (scarce := self._scarce()).any():
            warn(
                f"delta={self.delta:g} needs {samples_needed(self.delta):,} calibration rows of "
                "each class. These have fewer, so every set holds them: "
                f"{self.classes_[scarce].tolist()}. {fix}"
            )


def coordinates(transformer: BaseEstimator | None, X: Rows) -> np.ndarray:
    """Return the rows as points for the nearest-neighbour score."""
    return check_array(dense(X if transformer is None else transformer.transform(X)), dtype=float)
