"""Bounds on a mean that may be looked at after every trial, up to a budget fixed beforehand.

Each level of a grid has its own test of "the mean is at most this", whose chance of ever
rejecting wrongly is at most 1 - confidence. The lower bound is the highest level that has been
rejected along with all beneath it. The upper bound mirrors it.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtri

from mdp_guarantees.stats.binomial import log_choose, probabilities

#: Successes are 0 or 1, signs are -1, 0 or 1, and differences lie anywhere from -1 to 1.
Scores = Literal["successes", "signs", "differences"]

_COARSEST_STEP = 0.005
_EVERY_TRIAL = 400
# A boundary falls by at most this many counts in one look, and in practice by one.
_MOST_REMOVED = 4


class _Tests(Protocol):
    def rejects(self, values: np.ndarray) -> np.ndarray:
        """Take one more trial's value in [0, 1] for each side, and say which levels it rejects."""


def running_bounds(
    scores: Iterable[float], kind: Scores, threshold: float, budget: int, confidence: float
) -> Iterator[tuple[float, float]]:
    """Yield (lower, upper) after each of up to `budget` scores, reading none ahead.

    The scores must be independent, with one mean. Over them, each end is ever on the wrong side
    of that mean with a chance of at most 1 - confidence. The ends hold the running mean between
    them, and `threshold` is one of the values that they can take.
    """
    least = 0.0 if kind == "successes" else -1.0
    centre = (threshold - least) / (1 - least)
    offsets = _offsets(centre, budget)
    grid = [least, *(threshold + offsets * (1 - least)).tolist(), 1.0]
    levels = _both_sides(centre + offsets)
    tests: _Tests = (
        _Spending(centre, budget, 1 - confidence)
        if kind == "successes"
        else _Betting(levels, budget, 1 - confidence, signs=kind == "signs")
    )
    rejected = np.zeros((2, len(offsets) + 1), dtype=bool)  # The last column stays False.
    total = 0.0
    for n, score in zip(range(1, budget + 1), scores, strict=False):
        total += score
        value = (score - least) / (1 - least)
        rejected[:, :-1] |= tests.rejects(np.array([[value], [1 - value]]))
        below, above = rejected.argmin(axis=1).tolist()
        while below and grid[below] >= total / n:
            below -= 1
        while above and grid[-1 - above] <= total / n:
            above -= 1
        yield grid[below], grid[-1 - above]


@lru_cache(maxsize=32)
def _offsets(centre: float, budget: int) -> np.ndarray:
    """Return the levels in (0, 1), less `centre`. They are closest near it."""
    finest = 0.15 * math.sqrt(centre * (1 - centre) / budget)
    above = np.minimum(finest * 1.05 ** np.arange(1000), _COARSEST_STEP).cumsum()
    offsets = np.concatenate([-above[::-1], [0], above])
    return offsets[(offsets == 0) | (np.abs(centre + offsets - 0.5) < 0.5 - 1e-9)]


def _both_sides(levels: np.ndarray) -> np.ndarray:
    return np.array([levels, 1 - levels[::-1]])


class _Spending:
    """Exact tests of a success rate, which spend alpha sqrt(n / budget) by the n-th trial."""

    def __init__(self, centre: float, budget: int, alpha: float) -> None:
        self._design = centre, budget, alpha
        self._stage, self._n, self._counts = 0, 0, np.zeros((2, 1))
        self._looks = _looks(*self._design, self._stage)

    def rejects(self, values: np.ndarray) -> np.ndarray:
        self._counts += values
        self._n += 1
        if self._n > self._looks.n:
            self._stage += 1
            self._looks = _looks(*self._design, self._stage)
        return self._counts > self._looks.boundaries.get(self._n, math.inf)


class _Looks(NamedTuple):
    """A stretch of looks that ends at trial n.

    Attributes:
        boundaries: For each look's trial, the highest counts (2, levels) that reject nothing.
        alive: Entry [level, j] is the chance, at trial n, of j successes fewer than its boundary
            with no rejection so far.
    """

    n: int
    boundaries: dict[int, np.ndarray]
    alive: np.ndarray


@lru_cache(maxsize=64)
def _looks(centre: float, budget: int, alpha: float, stage: int) -> _Looks:
    """Work out the next stretch. Late ones are 2% apart, so that a large budget stays cheap."""
    rates = _both_sides(centre + _offsets(centre, budget)).reshape(-1, 1)
    n, top, alive = 0, np.zeros(len(rates), dtype=int), np.ones_like(rates)
    if stage:
        n, earlier, alive = _looks(centre, budget, alpha, stage - 1)
        top = earlier[n].ravel()
    boundaries: dict[int, np.ndarray] = {}
    while n < budget and len(boundaries) < (100 if n <= _EVERY_TRIAL else 20):
        stride = min(1 if n < _EVERY_TRIAL else n // 50, budget - n)
        n += stride
        alive = _advance(alive, rates, stride)
        # What has fallen off the bottom counts as spent, which can only make the test stricter.
        allowed = alpha * math.sqrt(n / budget) - (1 - alive.sum(axis=1, keepdims=True))
        removed = (alive[:, : stride + _MOST_REMOVED].cumsum(axis=1) <= allowed).sum(axis=1)
        top = top + stride - removed
        boundaries[n] = top.reshape(2, -1)
        width = min(n + 1, int((3 - ndtri(alpha) / 2) * math.sqrt(n)) + 10)
        padded = np.zeros((len(rates), max(alive.shape[1], width + removed.max())))
        padded[:, : alive.shape[1]] = alive
        alive = sliding_window_view(padded, width, axis=1)[np.arange(len(rates)), removed]
    return _Looks(n, boundaries, alive)


def _advance(alive: np.ndarray, rates: np.ndarray, trials: int) -> np.ndarray:
    """Convolve each row with the number of failures in that many more trials."""
    size = alive.shape[1] + trials
    if trials == 1:
        after = np.zeros((len(alive), size))
        np.multiply(rates, alive, out=after[:, :-1])
        after[:, 1:] += (1 - rates) * alive
        return after
    failures, length = np.arange(trials + 1), next_fast_len(size, real=True)
    kernel = probabilities(log_choose(trials, failures), trials - failures, failures, rates[:, 0])
    return irfft(rfft(alive, length) * rfft(kernel, length), length)[:, :size]


class _Betting:
    """Tests by betting: wealth starts at alpha, and a level is rejected when it reaches 1.

    A trial multiplies wealth by 1 + stake (x - level). By Ville's inequality any stake from 0 to
    1 / level that is chosen from the past is valid, so the choice bears only on speed.
    """

    def __init__(self, levels: np.ndarray, budget: int, alpha: float, *, signs: bool) -> None:
        self._levels, self._budget, self._signs = levels, budget, signs
        self._all_in, self._win, self._tie = 1 / levels, 1 - levels, 0.5 - levels
        self._wealth = np.full_like(levels, alpha)
        self._squares = np.full_like(levels, 0.5)
        self._ties_over_wins = np.zeros_like(levels)
        self._n = 0

    def rejects(self, values: np.ndarray) -> np.ndarray:
        gain = values - self._levels
        self._wealth = np.minimum(self._wealth * (1 + self._stakes() * gain), 1)
        self._squares += gain * gain
        self._ties_over_wins += gain * ((values == 0.5) * 1.0 - (values == 1))
        self._n += 1
        return self._wealth >= 1 - 1e-9

    def _stakes(self) -> np.ndarray:
        wealth, n, left = np.maximum(self._wealth, 1e-100), self._n, self._budget - self._n
        growth = np.log(wealth) * (-1 / left)  # What each trial left must add to log wealth.
        boldness = growth * (2 * (n + 1)) + np.sqrt(wealth) * (4 * (n + 1) / (n + 2))
        stakes = np.minimum(np.sqrt(boldness / self._squares), 0.9 * self._all_in)
        if not self._signs:
            return stakes
        # Stake enough to keep a chance of winning, and no more than the usual gain needs to win.
        stakes = np.maximum(stakes, np.expm1(growth) / self._win)
        usual = np.where(self._ties_over_wins > 0, self._tie, self._win)
        return np.minimum(np.minimum(stakes, self._all_in), (1 / wealth - 1) / usual)
