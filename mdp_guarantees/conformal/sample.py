"""What the statistics see of episodes: arrays, and nothing about where they came from."""

from dataclasses import dataclass, replace

import numpy as np

from mdp_guarantees.conformal.envelope import Bounds


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """Checked arrays, with a row for each episode.

    Attributes:
        starts: (n, n_features).
        behaviors: (n, n_columns), NaN at the unseen steps of a cut episode. A column is a step,
            or for a joint band one behaviour at one step: column t * n_joint + j.
        bounds: Limits that no value can pass, each (n_columns,).
        labels: Each start's group, if the band is calibrated within groups.
        n_joint: The number of behaviours in a joint band; 0 for a plain one.
    """

    starts: np.ndarray
    behaviors: np.ndarray
    bounds: Bounds
    labels: np.ndarray | None = None
    n_joint: int = 0

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def n_columns(self) -> int:
        return self.behaviors.shape[1]

    def take(self, rows: np.ndarray) -> "Sample":
        """Keep some episodes."""
        labels = None if self.labels is None else self.labels[rows]
        return replace(
            self, starts=self.starts[rows], behaviors=self.behaviors[rows], labels=labels
        )

    def split(self, n_calibration: int, seed: int) -> "tuple[Sample, Sample]":
        """Split at random into the episodes that train and those that calibrate."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.take(order[n_calibration:]), self.take(order[:n_calibration])

    def each_behavior(self) -> list[np.ndarray]:
        """Return the values (n, horizon) of each behaviour."""
        count = max(self.n_joint, 1)
        return [self.behaviors[:, index::count] for index in range(count)]
