"""The groups within each of which a band is calibrated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mdp_guarantees.errors import TooFewError


@dataclass(frozen=True)
class Strata:
    """The groups of the calibration episodes; without groups, one whose name is empty.

    Attributes:
        names: The sorted labels, shape (n_groups,).
        index: Each episode's place in `names`, shape (n_episodes,).
    """

    names: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray | None, n_episodes: int) -> "Strata":
        """Index the labels, if there are any."""
        if labels is None:
            return cls(np.array([""]), np.zeros(n_episodes, dtype=np.int64))
        return cls(*np.unique(labels, return_inverse=True))

    def thresholds(self, scores: np.ndarray, threshold: Callable[..., np.ndarray]) -> np.ndarray:
        """Apply `threshold(scores, what=)` within each group, to the last len(scores) episodes."""
        index = self.index[len(self.index) - len(scores) :]
        counts = np.bincount(index, minlength=len(self.names))
        results = {}
        for group in np.argsort(counts, kind="stable"):
            what = f"scored calibration episodes in the group {str(self.names[group])!r}"
            try:
                results[group] = threshold(scores[index == group], what=what)
            except TooFewError as error:
                total = int(np.ceil(len(self.index) * error.needed / max(counts[group], 1)))
                raise TooFewError(
                    f"{error} That takes about {total:,} calibration episodes in all, or fewer "
                    "groups.",
                    total,
                ) from None
        return np.array([results[group] for group in range(len(self.names))])
