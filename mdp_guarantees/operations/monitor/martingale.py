"""A conformal test martingale on a stream of scores (Vovk, Nouretdinov and Gammerman 2003).

Each new score is ranked among all the earlier ones, with ties broken at random, and then joins
them. If all are exchangeable, the p-values are independent and uniform. A bet e p^(e - 1) on one
of them then has mean 1, so by Ville's inequality a fortune of 1 that is spread over such bets
ever reaches 1 / rate with probability at most `rate`.

A fortune staked all at once dwindles while nothing changes, and is gone by the time something
does. So after n scores the share DELAY / (DELAY + n) is still unstaked: a change at score n
then costs only about 2 ln(1 + n / DELAY) more evidence than one at the start.
"""

import math
from bisect import bisect_left, bisect_right, insort

import numpy as np

_DELAY = 100
_EXPONENTS = (0.1, 0.25, 0.45, 0.65, 0.85)
# Each bet's share of the fortune, exponent and direction. Most is on scores that rise.
_BETS = [
    (share / len(_EXPONENTS), exponent, falling)
    for falling, share in enumerate((0.75, 0.25))
    for exponent in _EXPONENTS
]
# Giving winnings away keeps the bound, and keeps them finite.
_MOST = 1e200


class Martingale:
    """The fortune after each score.

    A score may be known only from below, because its episode was cut short. Each bet then ranks
    it in whichever way wins least, now and later, so the fortune is never above what the true
    scores would have made it, and the bound holds whatever the reason for the cut.

    Attributes:
        fortune: All stakes, and the share that is still unstaked.
        n_scores: The scores seen after the reference.
    """

    def __init__(self, reference: np.ndarray, rng: np.random.Generator) -> None:
        self.fortune, self.n_scores, self._rng = 1.0, 0, rng
        self._rising, self._falling = _Ranks(reference), _Ranks(-reference)
        # For each bet: all its stakes, the most successful one, and when that was placed.
        self._stakes = [0.0] * len(_BETS)
        self._best, self._since = self._stakes.copy(), [0] * len(_BETS)

    @property
    def change_point(self) -> int:
        """The score, counted from 1, at which the most successful stake was placed."""
        return self._since[self._best.index(max(self._best))]

    def update(self, score: float, *, complete: bool = True) -> None:
        """Bet on one more score. Without `complete`, the true score is at least this."""
        ceiling, tie_break = score if complete else math.inf, 1 - self._rng.random()
        p_values = (
            self._rising.p_value(score, tie_break),
            self._falling.p_value(-ceiling, max(1 - tie_break, 2**-53)),
        )
        self._rising.add(ceiling)
        self._falling.add(-score)
        self.n_scores += 1
        unstaked = _DELAY / (_DELAY + self.n_scores)
        released = unstaked / (_DELAY + self.n_scores - 1)
        stakes, best = self._stakes, self._best
        for bet, (share, exponent, falling) in enumerate(_BETS):
            fresh, odds = share * released, exponent * p_values[falling] ** (exponent - 1)
            if fresh > best[bet]:
                best[bet], self._since[bet] = fresh, self.n_scores
            best[bet] *= odds
            stakes[bet] = (stakes[bet] + fresh) * odds
            if stakes[bet] > _MOST:
                stakes[bet] = best[bet] = _MOST
        self.fortune = unstaked + sum(stakes)


class _Ranks:
    """A growing set of scores. New ones wait in a short list, so that adding stays cheap."""

    def __init__(self, scores: np.ndarray) -> None:
        self._settled: list[float] = np.sort(scores).tolist()
        self._recent: list[float] = []

    def p_value(self, score: float, tie_break: float) -> float:
        """As `stats.ranks.conformal_p_values`, for one score."""
        n = len(self._settled) + len(self._recent)
        below = bisect_left(self._settled, score) + bisect_left(self._recent, score)
        not_above = bisect_right(self._settled, score) + bisect_right(self._recent, score)
        return (n - not_above + tie_break * (not_above - below + 1)) / (n + 1)

    def add(self, score: float) -> None:
        insort(self._recent, score)
        if len(self._recent) ** 2 > 256 * len(self._settled):
            self._settled, self._recent = sorted(self._settled + self._recent), []
