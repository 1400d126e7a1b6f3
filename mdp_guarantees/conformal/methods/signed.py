"""The calibration of `tight`: one signed beta on an envelope that training has already scaled."""

from functools import partial

import numpy as np

from mdp_guarantees.conformal.methods.method import Calibration, Level, Method
from mdp_guarantees.conformal.shapes.shape import Spread
from mdp_guarantees.conformal.shapes.tuned import TUNED
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.stats.ranks import conformal_threshold, samples_needed


def _calibrate(
    level: Level, scores: np.ndarray, strata: Strata, spread: Spread | None
) -> Calibration:
    """Take beta from each episode's worst step."""
    worst, scale = scores.max(axis=1), np.ones(scores.shape[1])
    threshold = partial(conformal_threshold, delta=level.delta, confidence=level.confidence)
    return Calibration(strata.thresholds(worst, threshold)[:, None] * scale, scale, worst)


TIGHT = Method(
    label="a learnt centre and reach, scaled by one number",
    learner=TUNED,
    calibrate=_calibrate,
    episodes_needed=lambda level, _: samples_needed(level.delta, level.confidence),
    takes_confidence=True,
)
