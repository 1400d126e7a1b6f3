"""The field of battle, and where armies stand on it. x grows eastward and y northward."""

import functools
import math

import numpy as np

from mdp_guarantees.envs.starcraft.units import UnitType

SIZE = 32.0
MIDDLE = SIZE / 2
BLUE_X, RED_X, REINFORCEMENT_X = 9.0, 23.0, 26.0
MAX_ARMY = 100

_MOST_RANKS = 6
_GAP = 0.5


def formation(unit: UnitType, x: float, scatter: np.ndarray) -> np.ndarray:
    """Return the places (count, 2) of a loose block around (x, MIDDLE) that faces the middle.

    Each unit has a square of its own, and `scatter` (count, 2), in [0, 1), says where in it the
    unit stands. In exact ranks, accidents of geometry would decide who is shot first, and so who
    wins. Blocks on opposite sides differ only by a half turn, so neither side is favoured.
    """
    spacing = math.copysign(2 * unit.radius + _GAP, MIDDLE - x)
    places = _squares(len(scatter)) * spacing + (scatter - 0.5) * _GAP + (x, MIDDLE)
    return places.astype(np.float32)


@functools.cache
def _squares(count: int) -> np.ndarray:
    width = max(math.ceil(math.sqrt(count)), math.ceil(count / _MOST_RANKS))
    rank, file = np.divmod(np.arange(count), width)
    in_rank = np.minimum(width, count - rank * width)
    return np.column_stack([(math.ceil(count / width) - 1) / 2 - rank, file - (in_rank - 1) / 2])
