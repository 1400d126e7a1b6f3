from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from mdp_guarantees import TooFewError
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.levels import percent
from mdp_guarantees.stats.ranks import (
    conformal_p_values,
    conformal_rank,
    conformal_threshold,
    least_delta,
    nearest_offer,
    samples_needed,
)

levels = st.integers(1, 99).map(lambda hundredths: hundredths / 100)


@pytest.mark.parametrize(
    ("n", "delta", "confidence", "rank"),
    [
        (9, 0.1, None, 9),
        (10, 0.1, None, 10),
        (19, 0.1, None, 18),
        (99, 0.1, None, 90),
        (149, 0.18, None, 123),
        (99, 0.45, None, 55),
        (29, 0.1, 0.95, 29),
        (300, 0.1, 0.95, 279),
        (1900, 0.1, 0.95, 1732),
        (299, 0.01, 0.95, 299),
        (99, 0.1, 0.01, 90),
    ],
)
def test_threshold_of_one_to_n_is_the_rank(n, delta, confidence, rank):
    scores = np.random.default_rng(0).permutation(n) + 1
    assert conformal_threshold(scores, delta, confidence) == rank


@pytest.mark.parametrize(
    ("delta", "confidence", "needed"), [(0.1, None, 9), (0.1, 0.95, 29), (0.01, 0.95, 299)]
)
def test_one_score_too_few_is_refused_with_the_number_needed(delta, confidence, needed):
    with pytest.raises(TooFewError, match=f"at least {needed} .* got {needed - 1}") as error:
        conformal_threshold(np.arange(needed - 1), delta, confidence)
    assert error.value.needed == needed == samples_needed(delta, confidence)


def test_a_refusal_offers_what_the_scores_support():
    # 1 - 0.05 ** (1 / 20) is 0.139, and 1 / 21 is 0.0476.
    with pytest.raises(TooFewError, match=r"delta=0.14 at confidence=0.95, or delta=0.048 with"):
        conformal_threshold(np.arange(20), 0.1, 0.95)
    assert nearest_offer(4, 0.95, on_average=False) == nearest_offer(0, 0.95) == ""
    assert least_delta(1, None) == 0.5
    assert least_delta(49, 0.95, lambda *level: samples_needed(*level) + 20) == 0.099


@given(st.integers(7, 10_000), st.sampled_from([None, 0.9, 0.99]))
def test_the_offer_is_accepted_and_a_tenth_less_is_not(n, confidence):
    delta = least_delta(n, confidence)
    assert conformal_rank(n, delta, confidence) <= n < conformal_rank(n, 0.9 * delta, confidence)


def test_a_nan_score_is_named():
    scores = np.zeros((20, 3))
    scores[4, 1] = np.nan
    with pytest.raises(ValueError, match="number 4, step 2 is NaN"):
        conformal_threshold(scores, 0.1)


def test_percentages_get_a_suggestion():
    with pytest.raises(ValueError, match=r"write 0\.1\."):
        conformal_rank(100, 10)
    with pytest.raises(ValueError, match=r"write 0\.9\."):
        conformal_rank(100, 0.1, 90)
    assert [percent(share) for share in (0.9, 1 - 0.07, 0.9999)] == ["90%", "93%", "99.99%"]


@given(st.integers(1, 60), levels, st.sampled_from([0.6, 0.9, 0.95, 0.99]))
def test_confident_rank_equals_a_search_in_exact_arithmetic(n, delta, confidence):
    p = 1 - Fraction(str(delta))
    cdf = np.cumsum([comb(n, j) * p**j * (1 - p) ** (n - j) for j in range(n + 1)])
    smallest = next(k for k in range(1, n + 2) if cdf[k - 1] >= Fraction(str(confidence)))
    assert conformal_rank(n, delta, confidence) == max(smallest, conformal_rank(n, delta))


def test_p_values_by_hand():
    scores = np.array([1.0, 2, 2, 3])
    assert conformal_p_values(scores, [0, 2, 4]).tolist() == [1, 0.8, 0.2]
    assert conformal_p_values(scores, [2], [0.5]).tolist() == [0.5]


def test_binomial_bounds_by_hand():
    assert binomial.upper_bound(0, 10, 0.95) == pytest.approx(1 - 0.05**0.1)
    assert (binomial.upper_bound(10, 10, 0.95), binomial.lower_bound(0, 10, 0.95)) == (1, 0)


@given(st.integers(0, 200), st.integers(1, 200))
def test_interval_equals_scipys(count, rest):
    expected = binomtest(count, count + rest).proportion_ci()
    assert binomial.interval(count, count + rest) == pytest.approx(tuple(expected), abs=1e-9)
