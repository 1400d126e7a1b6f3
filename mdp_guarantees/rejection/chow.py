"""Chow's rule: reject when even the likeliest class is not likely enough."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold

from mdp_guarantees.errors import check_choice
from mdp_guarantees.rejection.base import ScoredRejector, require_method, seeded
from mdp_guarantees.rejection.class_scores import best_and_score
from mdp_guarantees.rejection.rows import Rows
from mdp_guarantees.stats.levels import check_probability, exact
from mdp_guarantees.stats.seeds import Seed, draw_seed, make_rng


class ChowRejector(ScoredRejector):
    """Reject when the top probability is below 1 - cost (Chow 1970).

    This has the least expected cost if the probabilities are the true ones. It guarantees
    nothing when they are not: for a bound on the error rate, use `RiskRejector`.

    Args:
        estimator: A classifier, a Pipeline that ends in one, or a `FrozenEstimator`.
        cost: The cost of a rejection, where an error costs 1.
        calibration: None, or "sigmoid" or "isotonic" to calibrate the probabilities: by
            five-fold cross-validation, or on all the rows for a frozen estimator.
        random_state: Seeds the folds, and the estimator if it has no seed.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        cost: float = 0.1,
        calibration: str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.calibration = calibration
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Fit the estimator, and calibrate its probabilities if asked."""
        self.threshold_ = float(1 - exact(check_probability("cost", self.cost)))
        X, labels = self._start_fit(X, y)
        rng = make_rng(self.random_state)
        estimator = seeded(self.estimator, rng)
        if self.calibration is None:
            require_method(
                "estimator", estimator, "predict_proba", fix="Set calibration='sigmoid'."
            )
        else:
            method = check_choice("calibration", self.calibration, ("sigmoid", "isotonic"))
            folds = StratifiedKFold(shuffle=True, random_state=draw_seed(rng))
            if isinstance(estimator, FrozenEstimator):
                self._require_its_classes(estimator)
            estimator = CalibratedClassifierCV(estimator, method=method, cv=folds, ensemble=False)
        self.estimator_ = estimator.fit(X, labels)
        self.classes_ = np.sort(self.estimator_.classes_)
        self._fitted = True
        return self

    def _require_its_classes(self, frozen: FrozenEstimator) -> None:
        if self.classes_.tolist() != frozen.classes_.tolist():
            raise ValueError(
                f"To calibrate the frozen estimator, y must hold its classes, "
                f"{frozen.classes_.tolist()}; got {self.classes_.tolist()}. Pass rows of each."
            )

    def _rate(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        return best_and_score(self.estimator_, X, self.classes_)
