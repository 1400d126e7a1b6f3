"""The finite-sample guarantee on recall (Liu, Garrepalli, Dietterich, Fern and Hendrycks 2018).

The two empirical distribution functions are independent, and each is within sqrt(L / 2n) of
its true one everywhere with probability sqrt(confidence), where
L = ln(2 / (1 - sqrt(confidence))). The estimated alien distribution is then within

    slack = (sqrt(L / 2 n_mixture) + (1 - alpha) sqrt(L / 2 n_clean)) / alpha

of the true one everywhere, and so at the threshold, however that was chosen. Ties do no harm,
because an alarm needs a score strictly above the threshold.
"""

import math
from numbers import Real

from mdp_guarantees.errors import check_count
from mdp_guarantees.stats.levels import check_probability


def check_fraction(value: object) -> float:
    """Return an alien fraction as a float. It may be 1: a mixture of aliens alone."""
    if isinstance(value, Real) and not isinstance(value, bool) and value == 1:
        return 1.0
    return check_probability("alien_fraction", value)


def recall_slack(n_clean: int, n_mixture: int, alien_fraction: float, confidence: float) -> float:
    """Return how far the share of missed aliens may exceed the share that was aimed at."""
    n_clean, n_mixture = check_count("n_clean", n_clean), check_count("n_mixture", n_mixture)
    alpha = check_fraction(alien_fraction)
    confidence = check_probability("confidence", confidence)
    half_log = math.log(2 * (1 + math.sqrt(confidence)) / (1 - confidence)) / 2
    return (math.sqrt(half_log / n_mixture) + (1 - alpha) * math.sqrt(half_log / n_clean)) / alpha


def sample_size(*, alien_fraction: float, slack: float, confidence: float = 0.95) -> int:
    """Return how many clean scores, and as many mixture scores, keep recall within `slack`.

    With that many, a threshold that aims to miss `miss_rate` of the aliens catches at least
    1 - miss_rate - slack of them, for a share `confidence` of such pairs of samples.

    Example:
        >>> sample_size(alien_fraction=0.4, slack=0.05)
        13982
    """
    slack = check_probability("slack", slack)
    return math.floor((recall_slack(1, 1, alien_fraction, confidence) / slack) ** 2) + 1


def certified_recall(
    *,
    n_clean: int,
    n_mixture: int,
    alien_fraction: float,
    miss_rate: float = 0.05,
    confidence: float = 0.95,
) -> float:
    """Return the recall that samples of these sizes certify, which is 0 if they certify nothing.

    The probability `confidence` is over the two samples. It needs independent draws, a scorer
    that saw neither sample, and known kinds distributed alike in both. `alien_fraction` is the
    true share, or an upper bound on it if aliens score no lower than known kinds in distribution.
    """
    miss_rate = check_probability("miss_rate", miss_rate)
    return max(0.0, 1 - miss_rate - recall_slack(n_clean, n_mixture, alien_fraction, confidence))
