"""Blue's actions, one for each of its slots, and the orders that they stand for."""

import numpy as np

from mdp_guarantees.envs.starcraft.arena import SIZE
from mdp_guarantees.envs.starcraft.units import (
    ATTACK,
    ATTACK_MOVE,
    HEALTH,
    KIND,
    MOVE,
    POINT_X,
    POINT_Y,
    STOP,
    TARGET,
    X,
    Y,
)
from mdp_guarantees.trees.compiled import compiled

#: FIRST_TARGET + j attacks the Red unit in row j.
CARRY_ON, HALT, NORTH, SOUTH, EAST, WEST, ADVANCE, FIRST_TARGET = range(8)

_STRIDE = 2.0
_MARGIN = 2.0


@compiled()
def as_orders(units: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return orders (n, blue_slots, 4) for actions (n, blue_slots) in unit tables (n, slots, k).

    An action by a dead unit, or against one, gives no order.
    """
    n, blue_slots = actions.shape
    orders = np.zeros((n, blue_slots, 4), np.float32)
    for b in range(n):
        for i in range(blue_slots):
            action = actions[b, i]
            if action == CARRY_ON or units[b, i, HEALTH] <= 0:
                continue
            x, y = units[b, i, X], units[b, i, Y]
            if action == HALT:
                orders[b, i, KIND] = STOP
            elif action < ADVANCE:
                east = int(action == EAST) - int(action == WEST)
                north = int(action == NORTH) - int(action == SOUTH)
                orders[b, i, KIND] = MOVE
                orders[b, i, POINT_X] = min(max(x + east * _STRIDE, _MARGIN), SIZE - _MARGIN)
                orders[b, i, POINT_Y] = min(max(y + north * _STRIDE, _MARGIN), SIZE - _MARGIN)
            elif action == ADVANCE:
                least = np.inf
                for j in range(blue_slots, units.shape[1]):
                    squared = (units[b, j, X] - x) ** 2 + (units[b, j, Y] - y) ** 2
                    if units[b, j, HEALTH] > 0 and squared < least:
                        least = squared
                        orders[b, i, KIND] = ATTACK_MOVE
                        orders[b, i, POINT_X] = units[b, j, X]
                        orders[b, i, POINT_Y] = units[b, j, Y]
            elif units[b, blue_slots + action - FIRST_TARGET, HEALTH] > 0:
                orders[b, i, KIND] = ATTACK
                orders[b, i, TARGET] = blue_slots + action - FIRST_TARGET
    return orders
