"""The measured risk at every accept rate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.rejection.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class RiskCurve:
    """One point per distinct score, strictest first. These are measurements, not bounds.

    Attributes:
        thresholds: The distinct scores, descending.
        accept_rate: The share of rows that score at least each threshold.
        risk: The share of those rows that are wrong.
    """

    thresholds: np.ndarray
    accept_rate: np.ndarray
    risk: np.ndarray


def risk_curve(scores: ArrayLike, correct: ArrayLike) -> RiskCurve:
    """Measure risk against accept rate. Rows with equal scores are accepted together.

    Args:
        scores: Shape (n,); higher means more trusted.
        correct: Shape (n,); whether each prediction was right.
    """
    outcomes = Outcomes(scores, correct)
    thresholds = np.unique(outcomes.scores)[::-1]
    accepted, errors = outcomes.count(thresholds)
    return RiskCurve(thresholds, accepted / outcomes.n, errors / accepted)
