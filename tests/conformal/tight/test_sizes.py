"""The calibration size, against worked cases and a search of every size."""

import pytest
from scipy.stats import hypergeom

from mdp_guarantees.conformal.tight import calibration_size
from mdp_guarantees.stats.ranks import conformal_rank


@pytest.mark.parametrize(
    ("n", "confidence", "size"),
    [
        (3, None, 9),
        (14, None, 9),
        (30, None, 9),
        (60, None, 19),
        (120, None, 39),
        (4000, None, 1199),
        (30, 0.95, 29),
        (60, 0.95, 29),
        (120, 0.95, 61),
    ],
)
def test_worked_sizes(n, confidence, size):
    assert calibration_size(n, 0.1, confidence) == size


@pytest.mark.parametrize("confidence", [None, 0.6, 0.95])
@pytest.mark.parametrize("delta", [0.03, 0.25, 0.9])
def test_a_size_is_efficient_leaves_five_to_train_and_never_falls(delta, confidence):
    spare = [size - conformal_rank(size, delta, confidence) for size in range(140)]
    efficient = [size for size in range(1, 140) if spare[size] > spare[size - 1]]
    totals = range(efficient[0] + 5, 140, 3)
    sizes = [calibration_size(n, delta, confidence) for n in totals]
    assert set(sizes) <= set(efficient) and sizes == sorted(sizes)
    assert all(n - size >= 5 for n, size in zip(totals, sizes, strict=True))


@pytest.mark.parametrize(
    ("n", "rarest", "confidence", "needed"),
    [(60, 30, None, 9), (150, 30, None, 9), (200, 80, 0.95, 29)],
)
def test_the_rarest_group_nearly_always_gets_what_it_needs(n, rarest, confidence, needed):
    size = calibration_size(n, 0.1, confidence, rarest / n)
    assert hypergeom(n, rarest, size).cdf(needed - 1) < 0.002 and size <= 0.75 * n + 1


def test_groups_with_plenty_of_episodes_keep_the_usual_share():
    assert calibration_size(4000, 0.1, 0.95, 0.1) == 1200
