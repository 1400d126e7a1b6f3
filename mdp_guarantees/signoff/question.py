"""What a sign-off asks, and the test that answers it from plain outcomes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mdp_guarantees.errors import check_count
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.budgets import budget_needed
from mdp_guarantees.stats.difference import independent_lower, paired_lower
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.stats.means import mean_difference_lower, mean_lower
from mdp_guarantees.stats.sequential import Scores, running_bounds

#: One policy's success rate; or, of two policies, the difference in success rate, the share of
#: pairs won less the share lost, or the difference in mean.
Measure = Literal["rate", "difference", "wins", "mean"]
Result = Literal["pass", "fail", "inconclusive"]
#: For each policy, its successes as 0 or 1, or its returns, in the order of the trials.
Outcomes = tuple[np.ndarray, ...]

MOST_EPISODES = 1_000_000
_SCORES: dict[Measure, Scores] = {
    "rate": "successes",
    "difference": "signs",
    "wins": "signs",
    "mean": "differences",
}


def check_confidence(confidence: object) -> float:
    """Refuse a confidence under a half, at which a policy could both pass and fail."""
    if (level := check_probability("confidence", confidence)) < 0.5:
        raise ValueError(
            f"With confidence={level:g} a verdict could be wrong more often than right. For that "
            f"error rate, write {1 - level:g}."
        )
    return level


class Budget(NamedTuple):
    """The episodes that a new test would need, for the observed effect or else for `gap`."""

    episodes: int
    gap: float | None


@dataclass(frozen=True, kw_only=True)
class Question:
    """Is the measure at least `threshold`?

    Attributes:
        budget: The most trials of a sequential test; None for one look.
        bounds: What every outcome lies within. Only a mean has others than (0, 1).
    """

    measure: Measure
    threshold: float
    confidence: float
    budget: int | None
    paired: bool = False
    bounds: tuple[float, float] = (0.0, 1.0)

    def result(self, lower: float, upper: float) -> Result:
        """Read an interval."""
        if lower >= self.threshold:
            return "pass"
        return "fail" if upper <= self.threshold else "inconclusive"

    def estimate(self, outcomes: Outcomes) -> float:
        """Return the plain mean or difference; NaN with no trials."""
        if not all(map(len, outcomes)):
            return math.nan
        if self.measure == "wins":
            return float(self._score(*outcomes).mean())
        return float(outcomes[0].mean() - sum(other.mean() for other in outcomes[1:]))

    def one_look(self, outcomes: Outcomes) -> tuple[float, float]:
        """Return a lower and an upper bound, each exact at the confidence, whatever the order."""
        if not all(map(len, outcomes)):
            return 0.0 if self.measure == "rate" else -self._span, self._span
        check_count("The number of episodes", max(map(len, outcomes)), most=MOST_EPISODES)
        if self.measure == "rate":
            counts = outcomes[0].sum(), len(outcomes[0]), self.confidence
            lower = float(binomial.lower_bound(*counts))
            upper = float(binomial.upper_bound(*counts))
        else:
            first, second = outcomes
            lower, upper = self._lower(first, second), -self._lower(second, first)
        estimate = self.estimate(outcomes)
        return min(lower, estimate), max(upper, estimate) + 0.0

    def follow(self, *streams: Iterable[float]) -> tuple[Outcomes, list[tuple[float, float]]]:
        """Read one stream for each policy up to the first verdict, and no further.

        Returns the outcomes that were read, and the interval after each trial.
        """
        assert self.budget is not None
        read: list[tuple[float, ...]] = []

        def scores() -> Iterator[float]:
            for trial in zip(*streams, strict=False):
                read.append(trial)
                yield trial[0] if self.measure == "rate" else float(self._score(*trial))

        level, path = self.threshold / self._span, []
        kind = _SCORES[self.measure]
        for ends in running_bounds(scores(), kind, level, self.budget, self.confidence):
            # Scaling the level back could miss the threshold by a rounding.
            lower, upper = (self.threshold if end == level else end * self._span for end in ends)
            path.append((lower, upper))
            if self.result(lower, upper) != "inconclusive":
                break
        return tuple(np.array(read, dtype=float).reshape(-1, len(streams)).T), path

    def next_budget(self, outcomes: Outcomes) -> Budget:
        """Plan a new test. Outcomes that sit on the threshold are planned a small gap from it."""
        if not all(map(len, outcomes)):
            scores = np.ones(1)
        elif self.measure == "rate":
            scores = outcomes[0]
        elif self.paired:
            scores = self._score(*outcomes)
        else:
            first, second = (np.sort(side)[:: 1 + len(side) // 500] for side in outcomes)
            scores = self._score(first[:, None], second).ravel()
        level, mean = self.threshold / self._span, float(scores.mean())
        least = 0 if self.measure == "rate" else -1
        gap = min(0.001 if self.measure == "mean" else 0.01, (level - least) / 2, (1 - level) / 2)
        if near := abs(mean - level) < gap * (1 - 1e-9):
            level = mean - math.copysign(gap, mean - level)
        values, counts = np.unique((scores - least) / (1 - least), return_counts=True)
        episodes = budget_needed(values, counts, (level - least) / (1 - least), self.confidence)
        return Budget(episodes, gap * self._span if near else None)

    @property
    def _span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    def _score(self, first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
        """Return how much better the first of a pair did, from -1 to 1."""
        if self.measure == "mean":
            return np.subtract(first, second) / self._span
        return np.asarray((first > second) * 1.0 - (first < second))

    def _lower(self, first: np.ndarray, second: np.ndarray) -> float:
        level, low = self.confidence, self.bounds[0]
        if self.measure == "mean" and self.paired:
            return self._span * (2 * mean_lower((1 + self._score(first, second)) / 2, level) - 1)
        if self.measure == "mean":
            scaled = (first - low) / self._span, (second - low) / self._span
            return self._span * mean_difference_lower(*scaled, level)
        if self.paired:
            wins, losses = int((first > second).sum()), int((first < second).sum())
            return paired_lower(wins, losses, len(first), level)
        counts = int(first.sum()), len(first), int(second.sum()), len(second)
        return independent_lower(*counts, level)
