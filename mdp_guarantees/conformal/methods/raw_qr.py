"""The forest's quantiles as they are: the slides' Raw QR, with no guarantee."""

import numpy as np

from mdp_guarantees.conformal.methods.method import Calibration, Level, Method
from mdp_guarantees.conformal.shapes.quantiles import QUANTILES
from mdp_guarantees.conformal.shapes.shape import Spread
from mdp_guarantees.conformal.strata import Strata


def _calibrate(
    level: Level, scores: np.ndarray, strata: Strata, spread: Spread | None
) -> Calibration:
    """Add no margin. The scores only serve to describe how rare a later episode is."""
    assert spread is not None
    scale = spread.positive(spread.width)
    margins = np.zeros((len(strata.names), scores.shape[1]))
    return Calibration(margins, scale, (scores / scale).max(axis=1))


RAW_QR = Method(
    label="the forest's own quantiles",
    learner=QUANTILES,
    calibrate=_calibrate,
    episodes_needed=lambda *_: 1,
    guaranteed=False,
)
