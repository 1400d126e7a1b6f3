"""The forest's quantiles as they are: the slides' Raw QR, with no guarantee."""

import numpy as np

from mdp_guarantees.conformal.methods.calibration import Calibration, positive_scale
from mdp_guarantees.conformal.shapes import Spread
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata


def episodes_needed(spec: BandSpec, horizon: int) -> int:
    """One: the scores only serve to describe how rare a later episode is."""
    return 1


def calibrate(spec: BandSpec, scores: np.ndarray, strata: Strata, spread: Spread) -> Calibration:
    """Add no margin."""
    scale = positive_scale(spread.width, spread.magnitude)
    margins = np.zeros((len(strata.names), scores.shape[1]))
    return Calibration(margins, scale, (scores / scale).max(axis=1))
