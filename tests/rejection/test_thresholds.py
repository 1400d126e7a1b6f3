import copy
import json
import math
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom

from mdp_guarantees.errors import GuaranteeWarning
from mdp_guarantees.rejection import risk_curve, risk_threshold
from mdp_guarantees.rejection.searches import fixed_ranks
from mdp_guarantees.rejection.thresholds import find_threshold

AUTOMATIC = ["binomial", "massart", "bisection", "small-sample"]


def find(scores, correct, method="binomial", risk=0.1, confidence=0.95, grid=None):
    return find_threshold(
        scores, correct, risk=risk, confidence=confidence, method=method, grid=grid
    )


def sample(n, seed=0):
    """The chance of an error is 0.4 (1 - score), so the risk above t is 0.2 (1 - t)."""
    rng = np.random.default_rng(seed)
    scores = rng.random(n)
    return scores, rng.random(n) > 0.4 * (1 - scores)


def test_given_grid_by_hand():
    scores = np.repeat([0.9, 0.5], 100)
    correct = np.arange(200) < 160
    correct[:2] = False
    threshold = find(scores, correct, grid=[0.4, 0.8])
    assert (threshold, threshold.n_accepted, threshold.n_errors) == (0.8, 100, 2)
    assert binom.cdf(2, 100, threshold.bound) == pytest.approx(0.05 / 2)


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_default_bound_by_hand(alpha):
    threshold = risk_threshold(np.arange(100.0), np.ones(100), risk=0.1, confidence=1 - alpha)
    each = alpha / len(fixed_ranks(100, 0.1, alpha))
    assert (threshold, threshold.accept_rate) == (0, 1)
    assert threshold.bound == pytest.approx((1 - (0.9 * each) ** 0.01) / (0.1 * each) ** 0.01)


def test_default_bound_counts_every_error():
    threshold = find(np.arange(200.0), np.arange(200) < 197)
    each = 0.05 / len(fixed_ranks(200, 0.1, 0.05))
    assert (threshold, threshold.n_errors) == (0, 3)
    assert binom.cdf(3, 200, threshold.bound * (0.1 * each) ** 0.005) == pytest.approx(0.9 * each)


def test_fixed_sequence_uses_full_confidence_and_stops_at_the_first_failure():
    scores = np.repeat([3.0, 2.0, 1.0], [29, 5, 1000])
    correct = scores != 2
    threshold = find(scores, correct, "fixed-sequence", grid=[3, 2, 1])
    assert threshold == 3
    assert threshold.bound == pytest.approx(1 - 0.05 ** (1 / 29))
    assert find(scores, correct, grid=[3, 2, 1]) == 1
    too_strict = find(scores[1:], correct[1:], "fixed-sequence", grid=[3, 1])
    assert too_strict == math.inf
    assert "accepts 28 of 1,033 rows, 0 of them wrong" in too_strict.reason


@pytest.mark.slow
@given(st.integers(0, 10_000), st.integers(1, 400), st.sampled_from([1, 2, 8]))
def test_massart_equals_a_scan_of_every_score(seed, n, digits):
    scores, correct = sample(n, seed)
    scores = scores.round(digits)
    eta = math.sqrt(math.log(2 / 0.2) / (2 * n))
    passing = [
        t
        for t in scores
        if np.mean((scores >= t) & ~correct) + eta <= 0.3 * (np.mean(scores >= t) - eta)
    ]
    assert find(scores, correct, "massart", 0.3, 0.8) == min(passing, default=math.inf)


def test_bisection_returns_the_lowest_passing_candidate():
    scores = np.arange(1024.0)
    threshold = find(scores, scores >= 300, "bisection")
    bounds = {e: beta.ppf(1 - 0.05 / 10, e + 1, 724) for e in range(300)}
    errors = max(e for e, bound in bounds.items() if bound <= 0.1)
    assert (threshold, threshold.n_errors) == (300 - errors, errors)
    assert threshold.bound == pytest.approx(bounds[errors])


@pytest.mark.slow
@pytest.mark.parametrize("method", [*AUTOMATIC, "fixed-sequence"])
def test_risk_holds_at_its_confidence(method):
    grid = np.linspace(0.9, 0, 46) if method == "fixed-sequence" else None
    n = 30_000 if method == "massart" else 5000
    found = np.array([find(*sample(n, s), method, 0.1, 0.9, grid) for s in range(300)])
    assert (found < 0.5).sum() <= binom.ppf(0.999, 300, 0.1)
    assert np.median(found) < 0.62


@pytest.mark.slow
@pytest.mark.parametrize("levels", [2, 7, 10**9])
def test_default_holds_when_every_threshold_is_just_too_risky(levels):
    rng = np.random.default_rng(levels)
    passed = sum(
        find(rng.integers(levels, size=300), rng.random(300) > 0.301, risk=0.3, confidence=0.7)
        < math.inf
        for _ in range(400)
    )
    assert 0 < passed <= 0.3 * 400


@given(st.integers(0, 1000), st.sampled_from(AUTOMATIC), st.sampled_from([1, 6]))
def test_scale_and_order_do_not_matter(seed, method, digits):
    scores, correct = sample(1500, seed)
    scores = scores.round(digits)
    moved = -1e9 * np.exp(-20 * scores)
    threshold = find(scores, correct, method, 0.2)
    accepted = scores >= threshold
    assert np.array_equal(accepted, moved >= find(moved[::-1], correct[::-1], method, 0.2))
    assert (accepted.sum(), (accepted & ~correct).sum()) == (
        threshold.n_accepted,
        threshold.n_errors,
    )


def test_heavy_ties():
    assert find(np.ones(500), np.ones(500)) == 1
    scores = np.arange(5000) >= 3
    assert find(scores[:60], scores[:60], risk=0.09) == 1
    assert find(np.where(scores, 0, -np.inf)[:60], scores[:60], "massart", 0.5) == -np.inf


@pytest.mark.parametrize("method", AUTOMATIC)
@pytest.mark.parametrize("risk", [0.02, 0.1, 0.25])
def test_too_few_rows_names_the_number_that_works(method, risk):
    with pytest.warns(GuaranteeWarning, match="Reject everything.*needs at least") as caught:
        assert risk_threshold([0.2, 0.9], [1, 1], risk=risk, method=method) == math.inf
    needed = int(re.search(r"least ([\d,]+)", str(caught[0].message))[1].replace(",", ""))
    assert find(np.arange(needed), np.ones(needed), method, risk) < math.inf
    assert find(np.arange(needed - 1), np.ones(needed - 1), method, risk) == math.inf


@pytest.mark.parametrize("method", AUTOMATIC)
def test_too_few_rows_offer_the_least_risk_that_works(method):
    rows = np.arange(100), np.ones(100)
    offer = float(
        re.search(r"these 100 support risk=(0\.\d+)", find(*rows, method, 0.01).reason)[1]
    )
    assert find(*rows, method, offer) < math.inf == find(*rows, method, 0.9 * offer)


def test_an_unmet_target_says_why():
    scores, correct = sample(3000)
    with pytest.warns(GuaranteeWarning, match="cannot be met.*negate them"):
        threshold = risk_threshold(-scores, correct, risk=0.05)
    assert not (scores >= threshold).any()
    assert "improve the score" in find(scores, np.arange(3000) % 2).reason


def test_result_is_a_number_that_survives_copying():
    scores, correct = sample(2000)
    threshold = risk_threshold(pd.Series(scores), pd.Series(correct), risk=0.1)
    assert json.loads(json.dumps(threshold)) == float(repr(threshold)) == threshold.value
    for other in (pickle.loads(pickle.dumps(threshold)), copy.deepcopy(threshold)):
        assert (other, other.promise) == (threshold, threshold.promise)
    narrow = scores.astype(np.float32)
    threshold = risk_threshold(narrow, correct, risk=0.1)
    assert (narrow >= threshold).sum() == threshold.n_accepted > 0


@pytest.mark.parametrize(
    ("scores", "correct", "options", "message"),
    [
        ([1, np.nan], [1, 1], {}, r"scores\[1\] is NaN"),
        ([np.inf, 1], [1, 1], {}, r"scores\[0\] is infinite"),
        ([[0.2, 0.8]], [1], {}, r"max\(axis=1\)"),
        ([], [], {}, "empty"),
        (["a"], [1], {}, "numbers only"),
        ([1, 2], [1], {}, "one value per score"),
        ([1, 2], [1, 2], {}, r"correct\[1\] is 2"),
        ([1, 2], [1, np.nan], {}, r"correct\[1\] is nan"),
        ([1, 2], ["False", "True"], {}, r"correct\[0\] is 'False'"),
        ([1, 2], pd.array([True, None]), {}, r"correct\[1\] is <NA>"),
        ([1], [1], {"risk": 2}, "write 0.02"),
        ([1], [1], {"confidence": 95}, "write 0.95"),
        ([1], [1], {"method": "masart"}, "Did you mean 'massart'"),
        ([1], [1], {"method": "massart", "grid": [1]}, "takes no grid"),
        ([1], [1], {"method": "fixed-sequence"}, "needs a grid"),
        ([1], [1], {"method": "fixed-sequence", "grid": [1, 2]}, "highest first"),
    ],
)
def test_bad_input(scores, correct, options, message):
    with pytest.raises(ValueError, match=message):
        risk_threshold(scores, correct, **options)


def test_curve_by_hand():
    curve = risk_curve([0.9, 0.5, 0.5, 0.1], [True, True, False, False])
    assert curve.thresholds.tolist() == [0.9, 0.5, 0.1]
    assert curve.accept_rate.tolist() == [0.25, 0.75, 1]
    assert curve.risk.tolist() == [0, 1 / 3, 0.5]


@pytest.mark.slow
def test_thresholds_import_nothing_heavy():
    code = (
        "import sys; from mdp_guarantees.rejection import risk_threshold;"
        "assert not {'sklearn', 'torch', 'cvxpy', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
