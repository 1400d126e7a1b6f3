"""Conformalized quantile regression (Romano, Patterson and Candes 2019) at each step.

Each step misses with chance at most delta / horizon, over the calibration episodes and a new
exchangeable one together, so by the union bound the whole trajectory misses with at most delta.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mdp_guarantees.conformal.methods.method import Calibration, Level, Method
from mdp_guarantees.conformal.methods.raw_qr import RAW_QR
from mdp_guarantees.conformal.shapes.quantiles import QUANTILES
from mdp_guarantees.conformal.shapes.shape import Spread
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.stats.levels import exact
from mdp_guarantees.stats.ranks import conformal_threshold, samples_needed


def _calibrate(
    level: Level, scores: np.ndarray, strata: Strata, spread: Spread | None
) -> Calibration:
    """Give each step a signed margin of its own."""
    threshold = partial(conformal_threshold, delta=exact(level.delta) / scores.shape[1])
    margins = strata.thresholds(scores, threshold)
    return replace(RAW_QR.calibrate(level, scores, strata, spread), margins=margins)


BONFERRONI = Method(
    label="a conformal interval at each step, sharing delta",
    learner=QUANTILES,
    calibrate=_calibrate,
    episodes_needed=lambda level, n_columns: samples_needed(exact(level.delta) / n_columns),
    shares_delta=True,
)
