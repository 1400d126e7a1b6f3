"""Conformalized quantile regression (Romano, Patterson and Candes 2019) at each step.

Each step misses with chance at most delta / horizon, over the calibration episodes and a new
exchangeable one together, so by the union bound the whole trajectory misses with at most delta.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mdp_guarantees.conformal.methods import raw_qr
from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.shapes import Spread
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.stats.levels import exact
from mdp_guarantees.stats.ranks import conformal_threshold, samples_needed


def episodes_needed(spec: BandSpec, horizon: int) -> int:
    """About horizon / delta."""
    return samples_needed(exact(spec.delta) / horizon)


def calibrate(spec: BandSpec, scores: np.ndarray, strata: Strata, spread: Spread) -> Calibration:
    """Give each step a signed margin of its own."""
    threshold = partial(conformal_threshold, delta=exact(spec.delta) / scores.shape[1])
    margins = strata.thresholds(scores, threshold)
    return replace(raw_qr.calibrate(spec, scores, strata, spread), margins=margins)
