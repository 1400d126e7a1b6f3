"""The form that every method's band takes, its score, and the one definition of inside."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Side = Literal["both", "lower", "upper"]


@dataclass(frozen=True)
class Envelope:
    """A family of nested bands: lower - beta * lower_scale to upper + beta * upper_scale.

    All arrays broadcast to (n_starts, horizon). Scales are finite and above zero. A side that
    is not bounded has an infinite edge. beta may be negative, which narrows the band.
    """

    lower: np.ndarray
    upper: np.ndarray
    lower_scale: np.ndarray
    upper_scale: np.ndarray
    median: np.ndarray

    def step_scores(self, behaviors: np.ndarray) -> np.ndarray:
        """Return the least beta that holds each value, shape (n_starts, horizon)."""
        below = (self.lower - behaviors) / self.lower_scale
        return np.maximum(below, (behaviors - self.upper) / self.upper_scale, out=below)
