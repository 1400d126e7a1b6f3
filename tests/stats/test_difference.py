import itertools

import numpy as np
import pytest
from scipy import stats

from mdp_guarantees.stats.difference import independent_lower, paired_lower


def independent_chances(n, m, first, second):
    return np.outer(
        stats.binom.pmf(range(n + 1), n, first), stats.binom.pmf(range(m + 1), m, second)
    )


def test_the_best_tables_match_their_closed_forms():
    # p^n (1 - q)^n is largest, for p - q = d, at p = 1 - q; for pairs it is p^n with p + q = 1.
    assert independent_lower(10, 10, 0, 10, 0.95) == pytest.approx(2 * 0.05**0.05 - 1, abs=0.0015)
    assert paired_lower(10, 0, 10, 0.95) == pytest.approx(2 * 0.05**0.1 - 1, abs=0.0015)


def test_the_worst_tables_bound_nothing():
    assert independent_lower(0, 10, 7, 7, 0.95) == paired_lower(0, 10, 10, 0.95) == -1


def test_pairs_that_all_tie_leave_the_chance_of_an_unseen_loss():
    assert paired_lower(0, 0, 59, 0.95) == pytest.approx(0.05 ** (1 / 59) - 1, abs=0.0015)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "m"), [(6, 6), (8, 3)])
def test_independent_bounds_are_exact_and_spend_their_error(n, m):
    tables = itertools.product(range(n + 1), range(m + 1))
    bounds = np.reshape([independent_lower(g, n, h, m, 0.9) for g, h in tables], (n + 1, m + 1))
    errors = [
        independent_chances(n, m, first, second)[bounds > first - second].sum()
        for first, second in np.random.default_rng(0).random((600, 2))
    ]
    assert 0.09 < max(errors) <= 0.1


@pytest.mark.slow
def test_paired_bounds_are_exact_and_spend_their_error():
    n = 8
    tables = np.array([(g, h, n - g - h) for g in range(n + 1) for h in range(n + 1 - g)])
    bounds = np.array([paired_lower(g, h, n, 0.9) for g, h, _ in tables])
    errors = [
        stats.multinomial.pmf(tables, n, chances)[bounds > chances[0] - chances[1]].sum()
        for chances in np.random.default_rng(0).dirichlet([0.7] * 3, 600)
    ]
    assert 0.09 < max(errors) <= 0.1


def test_large_samples_approach_the_normal_bound():
    normal = 0.1 - 1.645 * np.sqrt(0.8 * 0.2 / 1000 + 0.7 * 0.3 / 500)
    assert independent_lower(800, 1000, 350, 500, 0.95) == pytest.approx(normal, abs=0.003)
    normal = 0.05 - 1.645 * np.sqrt((0.25 - 0.05**2) / 1000)
    assert paired_lower(150, 100, 1000, 0.95) == pytest.approx(normal, abs=0.003)
