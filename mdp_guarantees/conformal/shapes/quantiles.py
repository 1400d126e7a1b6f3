"""The talk's shape: the quantiles of a quantile regression forest at each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mdp_guarantees.conformal.envelope import Envelope, Side
from mdp_guarantees.conformal.shapes.shape import FAN_DELTAS, Learner, Lesson, Spread, in_chunks
from mdp_guarantees.trees.forests import Forest, check_forest_size, fit_forest, forest_from_arrays


@dataclass(frozen=True, eq=False)
class QuantileShape:
    """A forest's quantiles, with delta shared between the sides that are bounded."""

    forest: Forest
    side: Side
    spreads: Mapping[float, Spread] = field(default_factory=dict)
    varies_with_delta = True
    simulator = ()

    @property
    def size(self) -> tuple[int, int]:
        return self.forest.n_features, self.forest.horizon

    def envelopes(self, starts: np.ndarray, deltas: Sequence[float], n_jobs: int) -> list[Envelope]:
        tails = np.array(deltas) / (2 if self.side == "both" else 1)
        levels, index = np.unique([0.5, *tails, *(1 - tails)], return_inverse=True)
        # Sorted, so that a lower quantile is never above an upper one.
        quantiles = np.sort(self.forest.quantiles(starts, levels, n_jobs=n_jobs), axis=0)
        median, *edges = (quantiles[level] for level in index)
        unbounded, one = np.broadcast_to(np.inf, median.shape), np.ones(())
        return [
            Envelope(
                -unbounded if self.side == "upper" else lower,
                unbounded if self.side == "lower" else upper,
                one,
                one,
                median,
            )
            for lower, upper in zip(edges[: len(tails)], edges[len(tails) :], strict=True)
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.forest.to_arrays()


def _learn(lesson: Lesson) -> list[QuantileShape]:
    starts, n_jobs = lesson.starts, lesson.n_jobs
    forest = fit_forest(
        starts, lesson.behaviors, kind=lesson.forest, seed=lesson.seed, n_jobs=n_jobs
    )
    deltas = list(dict.fromkeys([*lesson.deltas, *FAN_DELTAS]))
    totals = np.zeros((len(deltas), forest.horizon))
    for _, envelopes in in_chunks(QuantileShape(forest, "both"), starts, deltas, n_jobs):
        totals += [(envelope.upper - envelope.lower).sum(axis=0) for envelope in envelopes]
    magnitude = np.abs(lesson.behaviors).max(axis=0)
    spreads = {
        d: Spread(total / len(starts), magnitude) for d, total in zip(deltas, totals, strict=True)
    }
    return [QuantileShape(forest, lesson.side, spreads)] * len(lesson.deltas)


QUANTILES = Learner(
    name="forest",
    learn=_learn,
    rebuild=lambda arrays, side: QuantileShape(forest_from_arrays(arrays), side),
    check_size=check_forest_size,
)
