"""The interval on mean coverage, over repeats that reshuffle one pool of episodes."""

import math

import numpy as np
from scipy.special import stdtrit

from mdp_guarantees.stats import binomial


def mean_coverage_interval(
    coverages: np.ndarray, *, n_test: int, n_pool: int, confidence: float = 0.95
) -> tuple[float, float]:
    """Return an interval on the coverage that a fitted shape has on average over calibration sets.

    The mean of the repeats differs from that by two uncorrelated errors:

    - Only so many shuffles were tried. Given the pool they are independent, so this part is
      Student's t interval on their mean.
    - The pool is itself a sample, and no number of shuffles makes up for that. This part is the
      exact binomial interval for `n_pool` episodes. That is its true size for a band that
      calibration does not move. Where it does, a hard episode lowers coverage when it is held
      out and widens the band when it calibrates; the two partly cancel, and the interval is
      wider than it need be.

    On each side the two distances are added in quadrature. That is an approximation, which
    tests/evaluation/study/test_interval.py checks by simulation.

    One repeat says nothing of how calibration sets vary. The result is then the exact binomial
    interval on that one band's coverage, from its `n_test` episodes.
    """
    mean, repeats = float(np.mean(coverages)), len(coverages)
    if repeats == 1:
        return binomial.interval(round(mean * n_test), n_test, confidence)
    each = (1 + confidence) / 2
    shuffles = stdtrit(repeats - 1, each) * np.std(coverages, ddof=1) / math.sqrt(repeats)
    low = binomial.lower_bound(math.floor(mean * n_pool), n_pool, each)
    high = binomial.upper_bound(math.ceil(mean * n_pool), n_pool, each)
    return (
        max(0.0, mean - math.hypot(shuffles, mean - float(low))),
        min(1.0, mean + math.hypot(shuffles, float(high) - mean)),
    )
