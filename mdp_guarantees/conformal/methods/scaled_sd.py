"""ScaledSDTrajectory (Dietterich and Hostetler), for the methods `strict` and `scaled-sd`.

With x[i, t] how far episode i is outside the quantiles after step t + 1, or 0, its score is the
largest x[i, t] / sigma[t]. beta is the score of conformal rank, and the band is the quantiles
widened by beta * sigma[t]. sigma comes from episodes of its own, so the other scores stay
exchangeable with a new episode's; `stats.ranks.conformal_rank` says what that guarantees.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

import numpy as np

from mdp_guarantees.conformal.methods.method import Calibration, Level, Method
from mdp_guarantees.conformal.shapes.quantiles import QUANTILES
from mdp_guarantees.conformal.shapes.shape import Spread
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.stats.ranks import conformal_threshold, samples_needed

_SIGMA_EPISODES = 100


def _calibrate(
    level: Level, scores: np.ndarray, strata: Strata, spread: Spread | None
) -> Calibration:
    """Take sigma from the first episodes and beta from the rest."""
    assert spread is not None
    held = _sigma_count(len(scores))
    sigma = _sigma(scores[:held], level, spread) if spread.sigma is None else spread.sigma
    signed = (scores[held:] / sigma).max(axis=1)
    threshold = partial(conformal_threshold, delta=level.delta, confidence=level.confidence)
    betas = strata.thresholds(np.maximum(signed, 0), threshold)
    return Calibration(betas[:, None] * sigma, sigma, signed)


def _sigma(scores: np.ndarray, level: Level, spread: Spread) -> np.ndarray:
    exceedances = np.where(scores < np.inf, np.maximum(scores, 0), 0)  # Unseen steps add none.
    deviation = exceedances.std(axis=0) if len(scores) else np.zeros(scores.shape[1])
    floored = np.maximum(deviation, level.sigma_floor * spread.width)
    return spread.positive(floored, exceedances.max(axis=0, initial=0))


def _sigma_count(n_calibration: int) -> int:
    return min(_SIGMA_EPISODES, n_calibration // 3)


def _episodes_needed(level: Level, n_columns: int) -> int:
    """What the rank needs, and sigma's share on top."""
    scored = samples_needed(level.delta, level.confidence)
    sizes = range(scored + _SIGMA_EPISODES + 1)
    return bisect_left(sizes, scored, key=lambda n: n - _sigma_count(n))


STRICT = Method(
    label="the talk's method, on average over calibration sets",
    learner=QUANTILES,
    calibrate=_calibrate,
    episodes_needed=_episodes_needed,
)
SCALED_SD = replace(STRICT, label="the talk's method", takes_confidence=True)
