"""Two thresholds on a binary score, from a cost matrix (Pietraszek 2005)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from scipy.spatial import ConvexHull

from mdp_guarantees.errors import check_choice
from mdp_guarantees.rejection.outcomes import check_flags, check_scores

METHODS = ("isotonic", "roc-hull")


@dataclass(frozen=True)
class CostThresholds:
    """Answer negative below `lower`, positive from `upper` on, and reject in between.

    Attributes:
        lower, upper: Equal when rejecting never pays; infinite when an answer is never given.
        forced: The one threshold to use when a rejected row must be answered after all.
        cost: The mean cost on the rows that chose the thresholds. It is no bound on new rows.
    """

    lower: float
    upper: float
    forced: float
    cost: float


def cost_thresholds(
    scores: ArrayLike, positive: ArrayLike, *, costs: ArrayLike, method: str = "isotonic"
) -> CostThresholds:
    """Return the pair of thresholds with the least cost on these rows, in O(n log n).

    Args:
        scores: Shape (n,), on any scale; higher means more likely positive.
        positive: Shape (n,); whether each row is of the positive class.
        costs: Shape (2, 3). The rows are the truth: negative, positive. The columns are the
            action: answer negative, answer positive, reject.
        method: "isotonic" turns the scores into probabilities and thresholds those. "roc-hull"
            takes the tangent points of the ROC convex hull. Both reach the same cost.
    """
    check_choice("method", method, METHODS)
    matrix = check_costs(costs)
    scores = check_scores("scores", scores)
    values, groups, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    positives = np.bincount(groups, check_flags("positive", positive, len(scores)))
    # Cut i lies below values[i]. `below[i]` counts the negatives and the positives under it.
    below = np.vstack([[0, 0], np.column_stack([sizes - positives, positives]).cumsum(axis=0)])

    # Each cut trades a loss on negatives above it against a loss on positives below it.
    (_, false_alarm, reject_negative), (miss, _, reject_positive) = (
        matrix - matrix.diagonal()[:, None]
    )
    trades = np.array(
        [
            (reject_negative, miss - reject_positive),
            (false_alarm - reject_negative, reject_positive),
            (false_alarm, miss),
        ]
    )
    if reject_negative / false_alarm + reject_positive / miss >= 1:
        trades[:2] = trades[2]
    if method == "isotonic":
        chance = isotonic_regression(positives / sizes, weights=sizes).x
        cuts = np.searchsorted(chance, trades[:, 0] / trades.sum(axis=1))
    else:
        # The extra corner gives the hull an area when the ROC curve is a straight line.
        vertices = ConvexHull(np.vstack([below, [-1, below[-1, 1] + 1]])).vertices
        vertices = np.sort(vertices[vertices < len(below)])
        cuts = vertices[(below[vertices] @ (trades * [-1, 1]).T).argmin(axis=0)]
    low, high = np.sort(cuts[:2])

    counts = np.column_stack([below[low], below[-1] - below[high], below[high] - below[low]])
    lower, upper, forced = (_threshold(values, c) for c in (low, high, np.clip(cuts[2], low, high)))
    return CostThresholds(lower, upper, forced, float((counts * matrix).sum() / len(scores)))


def _threshold(values: np.ndarray, cut: int) -> float:
    if cut in (0, len(values)):
        return np.inf if cut else -np.inf
    middle = values[cut - 1] / 2 + values[cut] / 2
    return float(middle if middle > values[cut - 1] else values[cut])


def check_costs(costs: ArrayLike) -> np.ndarray:
    """Return the cost matrix, once it is known that a right answer is the cheapest action."""
    example = "For example, [[0, 1, 0.2], [5, 0, 0.2]]."
    try:
        matrix = np.asarray(costs, dtype=float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (2, 3) or not np.isfinite(matrix).all():
        raise ValueError(
            f"costs={costs!r} must be 2 rows (the true class) of 3 finite numbers (answer the "
            f"first class, answer the second, reject). {example}"
        )
    extra = matrix - matrix.diagonal()[:, None]
    if min(extra[0, 1], extra[1, 0]) <= 0 or extra.min() < 0:
        raise ValueError(
            f"In each row of costs={matrix.tolist()}, the right answer must cost less than the "
            f"wrong one and no more than a rejection. {example}"
        )
    return matrix
