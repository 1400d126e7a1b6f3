"""Reducing unit tables of any size to the few numbers that episodes keep."""

import math

import numpy as np

from mdp_guarantees.envs.starcraft.units import HEALTH, X, Y
from mdp_guarantees.trees.compiled import compiled


@compiled()
def summarize(blue: np.ndarray, red: np.ndarray) -> np.ndarray:
    """Return the domain's `observation_names` (n, 6) for tables (n, slots, k) of each side."""
    rows = np.zeros((len(blue), 6), np.float32)
    for b in range(len(blue)):
        least = np.inf
        for i in range(blue.shape[1]):
            if blue[b, i, HEALTH] > 0:
                rows[b, 0] += 1
                rows[b, 2] += blue[b, i, HEALTH]
        for j in range(red.shape[1]):
            if red[b, j, HEALTH] > 0:
                rows[b, 1] += 1
                rows[b, 3] += red[b, j, HEALTH]
                for i in range(blue.shape[1] if rows[b, 0] else 0):
                    if blue[b, i, HEALTH] > 0:
                        dx, dy = red[b, j, X] - blue[b, i, X], red[b, j, Y] - blue[b, i, Y]
                        least = min(least, dx * dx + dy * dy)
        rows[b, 4] = rows[b, 2] - rows[b, 3]
        # Rounded, so that starts repeat: a forest predicts each distinct start only once.
        rows[b, 5] = np.rint(10 * math.sqrt(least)) / 10 if least < np.inf else 0
    return rows
