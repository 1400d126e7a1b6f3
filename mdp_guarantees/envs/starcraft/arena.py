"""The field of battle, and where armies stand on it. x grows eastward and y northward."""

import functools
import math

import numpy as np

from mdp_guarantees.envs.starcraft.units import UnitType

SIZE = 32.0
MIDDLE = SIZE / 2
BLUE_X, RED_X, REINFORCEMENT_X = 9.0, 23.0, 26.0
MAX_ARMY = 100

_MOST_RANKS = 5
_GAP = 0.2


@functools.cache
def formation(count: int, unit: UnitType, x: float) -> np.ndarray:
    """Return the places (count, 2) of a block around (x, MIDDLE) that faces the middle.

    Blocks on opposite sides are the same but for a half turn, so neither side is favoured.
    """
    width = max(math.ceil(math.sqrt(count)), math.ceil(count / _MOST_RANKS), 1)
    rank, file = np.divmod(np.arange(count), width)
    in_rank = np.minimum(width, count - rank * width)
    offsets = np.column_stack([(math.ceil(count / width) - 1) / 2 - rank, file - (in_rank - 1) / 2])
    spacing = math.copysign(2 * unit.radius + _GAP, MIDDLE - x)
    places = (offsets * spacing + (x, MIDDLE)).astype(np.float32)
    places.flags.writeable = False
    return places
