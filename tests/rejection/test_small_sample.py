"""The search for small samples: its level by hand, its bound where it is tight, and its power."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from mdp_guarantees.errors import GuaranteeWarning
from mdp_guarantees.rejection import risk_threshold
from mdp_guarantees.rejection.small_sample import chance_to_pass, level
from mdp_guarantees.rejection.thresholds import find_threshold


def find(scores, correct, risk=0.05, confidence=0.95, method="small-sample"):
    return find_threshold(scores, correct, risk=risk, confidence=confidence, method=method)


def sample(n, seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(n)
    return scores, rng.random(n) > 0.15 * (1 - scores) ** 2


def test_chance_to_pass_by_hand():
    """At this level, 59 rows with no error pass, and so do 93 with one."""
    one_early_error = 59 * 0.05 * 0.95**92
    assert chance_to_pass(100, 0.05, 0.05) == pytest.approx(0.95**59 + one_early_error)
    assert chance_to_pass(58, 0.05, 0.05) == 0


def test_the_level_is_the_highest_that_keeps_the_confidence():
    spent = level(1000, 0.05, 0.05)
    assert chance_to_pass(1000, 0.05, spent) <= 0.05 < chance_to_pass(1000, 0.05, 1.01 * spent)
    assert find(np.arange(1000), np.ones(1000)).bound == pytest.approx(1 - spent**0.001)


@pytest.mark.slow
def test_the_bound_is_kept_and_spent_when_every_threshold_is_just_too_risky():
    rng, trials = np.random.default_rng(0), 2000
    passed = sum(
        find(rng.random(100), rng.random(100) > 0.2001, 0.2, 0.9) < math.inf for _ in range(trials)
    )
    assert 0.07 * trials < passed <= binom.ppf(0.999, trials, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "chances", [[0.6, 0.3, 0.1, 0.01], [0.3, 0, 0.5, 0, 0.45, 0, 0.4, 0.05], [0.21] * 3]
)
@pytest.mark.parametrize("tied", [False, True])
def test_the_bound_holds_whatever_the_errors_do(chances, tied):
    """Scores are uniform, and each whole number starts a stretch with its own chance of error."""
    rng, chances, trials, too_risky = np.random.default_rng(1), np.array(chances), 600, 0
    for _ in range(trials):
        scores = rng.random(120) * len(chances)
        correct = rng.random(120) > chances[scores.astype(int)]
        found = find(np.floor(scores) if tied else scores, correct, 0.2, 0.9)
        shares = np.clip(np.arange(1, len(chances) + 1) - found, 0, 1)
        too_risky += shares @ chances > 0.2 * shares.sum()
    assert too_risky <= binom.ppf(0.999, trials, 0.1)


def test_few_trials_of_300_rows_reject_everything():
    closed = [find(*sample(300, seed)) == math.inf for seed in range(200)]
    assert np.mean(closed) < 0.2


@pytest.mark.parametrize("n", [70, 100, 300, 1000, 11_000])
def test_it_accepts_whatever_the_default_does(n):
    for seed in range(20):
        rows = sample(n, seed)
        assert find(*rows) <= find(*rows, method="binomial")


def test_the_refusal_names_it_where_it_could_help():
    with pytest.warns(GuaranteeWarning, match="method='small-sample'"):
        risk_threshold(np.arange(59), np.ones(59), risk=0.05)
    assert find(np.arange(59), np.ones(59)) == 0
    assert "small-sample" not in find(np.arange(58), np.ones(58), method="binomial").reason
    assert "small-sample" not in find(np.arange(300), np.zeros(300)).reason
