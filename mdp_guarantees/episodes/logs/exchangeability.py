"""Signs that a log's episodes are not exchangeable. Each check returns a sentence, or nothing.

Passing them proves nothing: they look for the two usual faults.
"""

from collections.abc import Mapping

import numpy as np
from scipy import special, stats

#: The chance that one of the two checks speaks up on exchangeable episodes is about this or less.
FALSE_ALARM = 0.002


def trend(returns: np.ndarray, others: Mapping[str, np.ndarray]) -> str:
    """Look for a drift or a shift, in logged order, in the returns (n,) or in other series.

    Kendall's tau tests the returns for a steady drift. The largest cumulative sum of centred
    ranks, against Kolmogorov's distribution, tests every series for a shift at any point. The
    returns get most of the false-alarm budget.
    """
    share = FALSE_ALARM / 4
    if len(returns) < 3:
        return ""
    drifts = np.ptp(returns) > 0 and (
        stats.kendalltau(np.arange(len(returns)), returns).pvalue < share
    )
    for name, values in {"return": returns, **others}.items():
        p_value, split = _shift(values)
        if (drifts or p_value < share) if name == "return" else p_value < share / len(others):
            return (
                f"The episodes show a trend in logged order: the mean {name} is "
                f"{values[:split].mean():.4g} over the first {split:,} and "
                f"{values[split:].mean():.4g} over the other {len(values) - split:,}. They are "
                "then not exchangeable, and the guarantee may not hold for new episodes. If the "
                "policy was still learning, keep only the episodes since it was fixed: --keep "
                "FIRST:, or keep=slice(FIRST, None)."
            )
    return ""


def _shift(values: np.ndarray) -> tuple[float, int]:
    ranks = stats.rankdata(values) - (len(values) + 1) / 2
    if not ranks.any():
        return 1.0, 1
    path = np.abs(np.cumsum(ranks)[:-1]) / np.linalg.norm(ranks)
    return float(special.kolmogorov(path.max())), int(path.argmax()) + 1


def chaining(starts: np.ndarray, ends: np.ndarray) -> str:
    """Look for episodes that start where the one before ended. Both arrays are (n, k).

    Were the episodes independent, an end would be no nearer to the next start than to the start
    after that, so a sign test applies. It needs no exact match, which a table cannot give: its
    last observation is from before the last step.
    """
    if len(starts) < 3:
        return ""
    with np.errstate(all="ignore"):
        spread = starts.std(axis=0)
        scale = np.where(spread > 0, spread, np.inf)
        to_next = np.abs((ends[:-2] - starts[1:-1]) / scale).sum(axis=1)
        to_other = np.abs((ends[:-2] - starts[2:]) / scale).sum(axis=1)
    nearer, farther = (to_next < to_other).sum(), (to_next > to_other).sum()
    unlikely = stats.binom.sf(nearer - 1, nearer + farther, 0.5) < FALSE_ALARM / 4
    exact = (ends[:-1] == starts[1:]).all() and len(np.unique(starts, axis=0)) == len(starts)
    if not (exact or (unlikely and nearer > 3 * farther)):
        return ""
    return (
        "Each episode tends to start where the last one ended, so the episodes are not "
        "independent and the guarantee may not hold. Reset the system between episodes, or keep "
        "only episodes that lie far apart."
    )
