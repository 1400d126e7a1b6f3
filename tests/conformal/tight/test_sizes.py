"""The calibration size, against worked cases and a search of every size."""

import pytest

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
    spare = [size - conformal_rank(size, delta, confidence) for size in range(200)]
    efficient = [size for size in range(1, 200) if spare[size] > spare[size - 1]]
    totals = range(efficient[0] + 5, 200)
    sizes = [calibration_size(n, delta, confidence) for n in totals]
    assert set(sizes) <= set(efficient) and sizes == sorted(sizes)
    assert all(n - size >= 5 for n, size in zip(totals, sizes, strict=True))
