"""What every method's calibration gives."""

from dataclasses import dataclass

import numpy as np

_NOISE = 1e-12


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result for one delta.

    Attributes:
        margins: The beta of the envelope for each group and step, (n_groups, horizon).
        scale: An episode's score is the largest of its step scores over this, (horizon,). It
            does not depend on the episodes in `scores`.
        scores: The scores of the last len(scores) calibration episodes, which are exchangeable
            with a new episode's.
    """

    margins: np.ndarray
    scale: np.ndarray
    scores: np.ndarray


def positive_scale(sizes: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """Replace what is zero, or only rounding noise, by the smallest real size, or else by 1."""
    real = sizes > _NOISE * magnitude
    return np.where(real, sizes, sizes[real].min() if real.any() else 1.0)
