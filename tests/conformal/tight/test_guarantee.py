"""The tight band's guarantee by repeated simulation, through the public functions.

With n calibration episodes and no ties, the coverage of the band at rank k is Beta(k, n + 1 - k)
whatever was learnt. A shape that had seen calibration episodes would fall under that. Each
check allows 3.5 standard errors, a false alarm in about 2,000 seeds.
"""

import numpy as np
import pytest
from scipy.stats import beta

import mdp_guarantees as mg

ERRORS = 3.5
N_TEST = 1000


def heavy_tails(rng, n):
    starts = rng.normal(size=(n, 2))
    return starts, (starts[:, :1] + np.exp(starts[:, 1:]) * rng.standard_cauchy((n, 4))).cumsum(1)


def early_endings(rng, n):
    starts = rng.integers(0, 3, size=(n, 1)).astype(float)
    return starts, np.minimum(np.arange(1.0, 7), rng.geometric(0.1 + 0.2 * starts))


def coverages(simulate, n, repeats, **options):
    """Return whether each new episode was covered, and its start, for each repeat."""
    rng = np.random.default_rng(0)
    covered, tested = [], []
    for seed in range(repeats):
        model = mg.fit_arrays(*simulate(rng, n), method="tight", seed=seed, **options)
        starts, behaviors = simulate(rng, N_TEST)
        covered.append(model.predict(starts).contains(behaviors).all(axis=1))
        tested.append(starts)
    return np.array(covered), np.array(tested)


def margin(rates):
    return ERRORS * rates.std() / np.sqrt(len(rates))


@pytest.mark.parametrize("side", ["both", "lower"])
@pytest.mark.slow
def test_mean_coverage_is_exact_with_few_episodes_and_heavy_tails(side):
    # Rank 8 of 9 covers 0.8; a rank off by one covers 0.7 or 0.9.
    options = {"delta": 0.2, "confidence": None, "n_calibration": 9, "side": side}
    rates = coverages(heavy_tails, 30, 120, **options)[0].mean(axis=1)
    assert abs(rates.mean() - 0.8) < margin(rates) < 0.05


@pytest.mark.slow
def test_ties_only_add_coverage():
    rates = coverages(early_endings, 30, 120, delta=0.2, confidence=None)[0].mean(axis=1)
    assert rates.mean() > 0.8 - margin(rates)


@pytest.mark.slow
def test_coverage_is_reached_in_the_promised_share_of_fits():
    # BinomialCDF(17; 20, 0.8) is 0.79, so confidence 0.9 takes rank 19 where strict takes 17.
    options = {"delta": 0.2, "confidence": 0.9, "n_calibration": 20}
    rates = coverages(heavy_tails, 50, 150, **options)[0].mean(axis=1)
    promised = beta(19, 2).sf(0.8)
    assert promised > 0.9
    assert abs(rates.mean() - 19 / 21) < margin(rates)
    assert (rates >= 0.8).mean() > promised - ERRORS * np.sqrt(promised * (1 - promised) / 150)


@pytest.mark.slow
def test_coverage_is_exact_with_a_simulator_that_is_far_too_calm():
    starts, behaviors = heavy_tails(np.random.default_rng(1), 60)
    simulated = starts, starts[:, :1] * np.arange(1, 5) + behaviors / 100
    # Rank 12 of 14 covers 0.8, and one lower 0.73.
    options = {"delta": 0.2, "confidence": None, "n_calibration": 14, "simulated": simulated}
    rates = coverages(heavy_tails, 30, 70, **options)[0].mean(axis=1)
    assert abs(rates.mean() - 0.8) < margin(rates) < 0.055


def is_hard(start):
    return bool(start[1] > 0.5)


@pytest.mark.slow
def test_each_group_is_covered():
    options = {"delta": 0.2, "confidence": None, "n_calibration": 80, "groups": is_hard}
    covered, starts = coverages(heavy_tails, 90, 60, **options)
    for group in (starts[..., 1] > 0.5, starts[..., 1] <= 0.5):
        rates = (covered & group).sum(axis=1) / group.sum(axis=1)
        assert rates.mean() > 0.8 - margin(rates)


def test_identical_episodes_give_width_zero():
    starts, behaviors = np.arange(100.0)[:, None], np.tile([0.1, 0.2, 0.3], (100, 1))
    band = mg.fit_arrays(starts, behaviors, method="tight").predict(starts)
    assert (band.lower == behaviors).all() and (band.upper == behaviors).all()


@pytest.mark.slow
def test_tamarisk_is_narrow_without_giving_up_the_hard_starts(data):
    with np.load(data / "curves" / "tamarisk.npz") as curves:
        starts, behaviors = curves["starts"], curves["behaviors"]
    invaded = np.minimum(starts[:, -1], 4)
    widths, rates = [], []
    for seed in range(3):
        known, test = np.split(np.random.default_rng(seed).permutation(len(starts)), [4000])
        options = {"method": "tight", "confidence": None, "seed": seed}
        band = mg.fit_arrays(starts[known], behaviors[known], **options).predict(starts[test])
        covered = band.contains(behaviors[test]).all(axis=1)
        widths.append((band.upper - band.lower).mean())
        rates.append([covered[invaded[test] == count].mean() for count in range(5)])
    assert np.mean(widths) < 165 and np.mean(rates, axis=0).min() > 0.85
