"""How large a budget a sequential test needs. This is an estimate for planning, not a bound."""

import math

import numpy as np
from scipy.special import ndtri

#: The chance of a verdict that a budget is planned for.
POWER = 0.8
# A budget is this much larger than the sample of one look with the same power.
_PRICE_OF_LOOKING = 1.4


def budget_needed(values: np.ndarray, weights: np.ndarray, level: float, confidence: float) -> int:
    """Return a budget that tells a mean from `level`, rounded up to two significant digits.

    One look needs about (z_confidence + z_power)^2 / (2 K) trials, where K is the divergence to
    the nearest distribution of mean `level`: the best growth rate of a bet against it.

    Args:
        values: What a trial can give, in [0, 1]. Their mean must differ from `level`.
        weights: Their chances, in any proportion.
    """
    if np.average(values, weights=weights) < level:
        values, level = 1 - values, 1 - level
    stakes = (1 - 1e-6) * np.geomspace(1e-8, 1, 200)
    growth = max(np.average(np.log1p(s * (values / level - 1)), weights=weights) for s in stakes)
    evidence = max((ndtri(confidence) + ndtri(POWER)) ** 2 / 2, -math.log1p(-confidence))
    trials = math.ceil(_PRICE_OF_LOOKING * evidence / max(growth, 1e-15)) + 2
    unit = 10 ** max(len(str(trials)) - 2, 0)
    return int(math.ceil(trials / unit) * unit)
