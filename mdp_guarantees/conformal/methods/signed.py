"""The calibration of `tight`: one signed beta on an envelope that training has already scaled."""

from functools import partial

import numpy as np

from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.stats.ranks import conformal_threshold, samples_needed


def episodes_needed(spec: BandSpec, horizon: int) -> int:
    """What the rank needs."""
    return samples_needed(spec.delta, spec.confidence)


def calibrate(spec: BandSpec, scores: np.ndarray, strata: Strata, spread: None) -> Calibration:
    """Take beta from each episode's worst step."""
    worst, scale = scores.max(axis=1), np.ones(scores.shape[1])
    threshold = partial(conformal_threshold, delta=spec.delta, confidence=spec.confidence)
    return Calibration(strata.thresholds(worst, threshold)[:, None] * scale, scale, worst)
