"""The conformal methods, one to a file. Each turns step scores into a `Calibration`."""

import numpy as np

from mdp_guarantees.conformal.methods import bonferroni, raw_qr, scaled_sd, signed
from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.shapes import Spread
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.errors import TooFewError
from mdp_guarantees.stats.ranks import describe_level

_MODULES = {
    "raw-qr": raw_qr,
    "strict": scaled_sd,
    "scaled-sd": scaled_sd,
    "bonferroni": bonferroni,
    "tight": signed,
}


def episodes_needed(spec: BandSpec, horizon: int) -> int:
    """Return the fewest calibration episodes for the guarantee, without groups."""
    return _MODULES[spec.method].episodes_needed(spec, horizon)


def check_enough(spec: BandSpec, horizon: int, n_calibration: int) -> None:
    """Refuse too few calibration episodes, naming the number needed."""
    needed = episodes_needed(spec, horizon)
    if n_calibration < needed:
        raise TooFewError(
            f"{spec.method} with {describe_level(spec.delta, spec.confidence)} needs at least "
            f"{needed} calibration episodes; got {n_calibration}. Collect more or raise delta.",
            needed,
        )


def calibrate(
    spec: BandSpec, scores: np.ndarray, strata: Strata, spread: Spread | None
) -> Calibration:
    """Calibrate on step scores (n_episodes, horizon) of untouched episodes in random order.

    `spread` is the training spread at `spec.delta`; the tight method takes None.
    """
    check_enough(spec, scores.shape[1], len(scores))
    return _MODULES[spec.method].calibrate(spec, scores, strata, spread)
