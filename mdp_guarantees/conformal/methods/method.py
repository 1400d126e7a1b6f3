"""The record of a method, what it is asked for, and what its calibration gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdp_guarantees.conformal.shapes.shape import Learner, Spread
from mdp_guarantees.conformal.strata import Strata


class Level(NamedTuple):
    """The numbers that a calibration is asked for."""

    delta: float
    confidence: float | None
    sigma_floor: float


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result for one delta.

    Attributes:
        margins: The beta of the envelope for each group and column, (n_groups, n_columns).
        scale: An episode's score is the largest of its step scores over this, (n_columns,). It
            does not depend on the episodes in `scores`.
        scores: The scores of the last len(scores) calibration episodes, which are exchangeable
            with a new episode's.
    """

    margins: np.ndarray
    scale: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Method:
    """All that the rest of the package knows about a conformal method.

    Attributes:
        label: What it is, in a few words.
        learner: The kind of shape that it calibrates.
        calibrate: From the step scores (n, n_columns) of untouched episodes in random order, their
            groups, and the spread that training found at that delta.
        episodes_needed: The fewest calibration episodes for a level and a number of columns.
        takes_confidence: Its rank can be raised for a confidence; otherwise it is the strict one.
        shares_delta: The shape leaves out delta / n_columns at each step, not delta.
    """

    label: str
    learner: Learner
    calibrate: Callable[[Level, np.ndarray, Strata, Spread | None], Calibration]
    episodes_needed: Callable[[Level, int], int]
    guaranteed: bool = True
    takes_confidence: bool = False
    shares_delta: bool = False
