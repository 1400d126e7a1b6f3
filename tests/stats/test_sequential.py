import numpy as np
import pytest
from scipy import stats

from mdp_guarantees.stats.means import mean_difference_lower, mean_lower
from mdp_guarantees.stats.sequential import _looks, _offsets, running_bounds


def allowed(runs, error):
    """The count of errors that a valid test passes once in 100,000 seeds."""
    return stats.binom.isf(1e-5, runs, error)


def chance_of_crossing(rate, budget, alpha):
    """Carry the whole distribution of the count through the boundaries for the level `rate`."""
    level = int(np.flatnonzero(_offsets(rate, budget) == 0)[0])
    alive, stage = np.ones(1), 0
    for n in range(1, budget + 1):
        alive = np.convolve(alive, [1 - rate, rate])
        stage += n > _looks(rate, budget, alpha, stage).n
        if (highest := _looks(rate, budget, alpha, stage).boundaries.get(n)) is not None:
            alive[highest[0, level] + 1 :] = 0
    return 1 - alive.sum()


@pytest.mark.parametrize(
    ("rate", "budget", "alpha"), [(0.9, 200, 0.05), (0.5, 30, 0.2), (0.99, 700, 0.01)]
)
def test_a_rate_on_the_threshold_crosses_with_just_under_the_stated_chance(rate, budget, alpha):
    assert 0.75 * alpha < chance_of_crossing(rate, budget, alpha) <= alpha


def test_an_unbroken_run_passes_when_its_chance_is_within_what_may_be_spent():
    # 0.9^37 = 0.0203 is under 0.05 sqrt(37 / 200) = 0.0215, and 0.9^36 = 0.0225 is over 0.0212.
    lowers = [lower for lower, _ in running_bounds([1] * 40, "successes", 0.9, 200, 0.95)]
    assert lowers[35] < 0.9 <= lowers[36]


def test_a_tied_run_passes_a_margin_soon_after_any_test_could():
    # If a tenth of pairs are lost, 29 ties have a chance of 0.047, and 28 of 0.052.
    for budget, passes in ((28, False), (35, True)):
        ends = running_bounds([0] * budget, "signs", -0.1, budget, 0.95)
        assert any(lower >= -0.1 for lower, _ in ends) == passes


def test_no_score_is_read_ahead_or_past_the_budget():
    scores = iter(range(100))
    ends = running_bounds((score % 2 for score in scores), "successes", 0.5, 10, 0.95)
    next(ends)
    assert next(scores) == 1
    assert len(list(ends)) == 9
    assert next(scores) == 11


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "values", "chances", "threshold"),
    [
        ("successes", [0, 1], [0.27, 0.73], 0.9),
        ("signs", [-1, 0, 1], [0.3, 0.4, 0.3], 0.0),
        ("signs", [-1, 0, 1], [0.1, 0.9, 0.0], -0.1),
        ("signs", [-1, 0, 1], [0.35, 0.0, 0.65], 0.0),
        ("differences", [-1, 0.02, 0.1], [0.05, 0.5, 0.45], 0.005),
    ],
)
def test_each_end_is_ever_wrong_no_more_often_than_stated(kind, values, chances, threshold):
    mean, runs, wrong = round(np.dot(values, chances), 12), 400, np.zeros(2)
    for scores in np.random.default_rng(0).choice(values, (runs, 30), p=chances):
        lower, upper = np.array(list(running_bounds(scores, kind, threshold, 30, 0.8))).T
        running = scores.cumsum() / np.arange(1, 31)
        assert ((lower <= running + 1e-12) & (running - 1e-12 <= upper)).all()
        wrong += (lower >= mean).any(), (upper <= mean).any()
    assert 0 < wrong.max() <= allowed(runs, 0.2)


def test_a_constant_sample_leaves_room_for_an_unseen_catastrophe():
    # If 0 has a chance of 1 - 0.05^(1/100), this sample still has one of 5%.
    assert 0.47 < mean_lower(np.full(100, 0.5), 0.95) <= 0.5 * 0.05 ** (1 / 100)
    assert mean_lower(np.zeros(100), 0.95) == 0


def test_a_mean_bound_ignores_order_and_is_near_the_normal_one():
    first, second = np.random.default_rng(0).beta(2, 2, (2, 400))
    lower, error = mean_lower(first, 0.95), 1.645 * first.std() / 20
    assert lower == mean_lower(np.sort(first), 0.95)
    assert error < first.mean() - lower < 2 * error
    gap = first.mean() - second.mean() - mean_difference_lower(first, second, 0.95)
    assert np.sqrt(2) * error < gap < 2.2 * np.sqrt(2) * error


def test_mean_bounds_hold_exactly_on_two_values():
    counts, rates = np.arange(5), np.linspace(0.01, 0.99, 50)
    samples = [0.9 * (np.arange(4) < count) for count in counts]
    chances = stats.binom.pmf(counts, 4, rates[:, None])
    single = np.array([mean_lower(sample, 0.8) for sample in samples])
    assert 0.05 < (chances * (single > 0.9 * rates[:, None])).sum(axis=1).max() <= 0.2
    both = np.array([[mean_difference_lower(a, b, 0.8) for b in samples] for a in samples])
    wrong = both > 0.9 * np.subtract.outer(rates, rates)[:, :, None, None]
    assert 0.01 < np.einsum("ia,jb,ijab->ij", chances, chances, wrong).max() <= 0.2
