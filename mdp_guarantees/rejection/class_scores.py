"""Reading a fitted classifier's outputs, with one column per class."""

import numpy as np
from sklearn.base import BaseEstimator

from mdp_guarantees.rejection.rows import Rows

PROBABILITY_FIX = "Wrap it in scikit-learn's CalibratedClassifierCV to give it probabilities."


def class_scores(estimator: BaseEstimator, X: Rows, classes: np.ndarray) -> np.ndarray:
    """Return probabilities, or else decision values, of shape (n, classes).

    A class that the estimator never saw gets probability 0, or a decision value of -inf.
    """
    if hasattr(estimator, "predict_proba"):
        values, unseen = np.asarray(estimator.predict_proba(X), dtype=float), 0.0
    else:
        values, unseen = np.asarray(estimator.decision_function(X), dtype=float), -np.inf
        if values.ndim == 1:
            values = np.column_stack([-values, values]) / 2
    if values.shape[1] != len(estimator.classes_):
        raise ValueError(
            f"The estimator gave {values.shape[1]} scores a row for {len(estimator.classes_)} "
            "classes. It must give one per class; for an SVC, use decision_function_shape='ovr'."
        )
    if np.isnan(values).any():
        row = np.isnan(values).any(axis=1).argmax()
        raise ValueError(f"The estimator scored row {row} as NaN. Check that row and the model.")
    scores = np.full((len(values), len(classes)), unseen)
    scores[:, np.searchsorted(classes, estimator.classes_)] = values
    return scores


def best_and_score(
    estimator: BaseEstimator, X: Rows, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best label and how far to trust it.

    The score is a rejector's own, the top probability, or the top decision value's lead.
    """
    if hasattr(estimator, "accept_scores"):
        return estimator.predict(X), estimator.accept_scores(X)
    scores = class_scores(estimator, X, classes)
    top = scores.max(axis=1)
    if not hasattr(estimator, "predict_proba"):
        top = top - np.sort(scores, axis=1)[:, -2]
    return classes[scores.argmax(axis=1)], top
