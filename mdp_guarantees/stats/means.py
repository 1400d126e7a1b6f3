"""Bounds on the mean of values in [0, 1], from one look, whatever their order and distribution.

If the mean is at most m, the product of (a + x) / (a + m) over independent values x has an
expectation of at most 1, for any a > 0. So has an average of such products, which by Markov's
inequality reaches 1 / alpha with a chance of at most alpha.
"""

import math

import numpy as np
from scipy.special import logsumexp

_MEANS = np.linspace(0, 1, 2**14 + 1)


def mean_lower(values: np.ndarray, level: float) -> float:
    """Bound the mean of independent values (n,) from below, with confidence `level`."""
    rejected = _evidence(values, level) >= -math.log1p(-level)
    return float(_MEANS[rejected].max(initial=0))


def mean_difference_lower(first: np.ndarray, second: np.ndarray, level: float) -> float:
    """Bound the first mean minus the second from below, from two independent samples.

    A pair of means is rejected on the product of the two samples' evidence.
    """
    # Entry j of `wanted` covers a mean of 1 - second between _MEANS[j] and _MEANS[j + 1].
    wanted = -math.log1p(-level) - _evidence(1 - second, level)[1:]
    n_rejected = np.searchsorted(-_evidence(first, level), -wanted, side="right")
    sums = _MEANS[np.maximum(n_rejected - 1, 0)] + _MEANS[:-1]
    return float(sums[n_rejected < len(_MEANS)].min(initial=2) - 1)


def _evidence(values: np.ndarray, level: float) -> np.ndarray:
    """Return the log of the average product for each of _MEANS. It falls as the mean rises."""
    # The best a is about the deviation times sqrt(n / (2 ln(1 / alpha))), less the mean.
    largest = 0.5 * math.sqrt(len(values) / (-2 * math.log1p(-level)))
    offsets = np.geomspace(0.5, 0.5 + largest, 8)[:, None] - 0.48
    gains = np.log(offsets + np.sort(values)).sum(axis=1, keepdims=True)
    return logsumexp(gains - len(values) * np.log(offsets + _MEANS), axis=0, b=1 / len(offsets))
