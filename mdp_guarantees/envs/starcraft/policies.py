"""Blue's fixed policies. They see only what the observation shows, and keep no memory."""

import numpy as np

from mdp_guarantees.envs.starcraft.actions import ADVANCE, FIRST_TARGET
from mdp_guarantees.envs.starcraft.units import BUSY, HEALTH, X, Y
from mdp_guarantees.trees.compiled import compiled

# Each takes Blue's tables (n, blue_slots, k), Red's (n, red_slots, k) and the distance at which
# Blue can fire, and returns actions (n, blue_slots).


@compiled()
def attack_move(blue: np.ndarray, red: np.ndarray, reach: float) -> np.ndarray:
    """Send each unit that has no order towards where the nearest enemy is."""
    actions = np.zeros(blue.shape[:2], np.int64)
    for b in range(len(blue)):
        for i in range(blue.shape[1]):
            if blue[b, i, HEALTH] > 0 and not blue[b, i, BUSY]:
                actions[b, i] = ADVANCE
    return actions


@compiled()
def focus_fire(blue: np.ndarray, red: np.ndarray, reach: float) -> np.ndarray:
    """Have each unit shoot the weakest enemy in its range, or else advance.

    Ties go to the first row, so that units pick the same target.
    """
    actions = np.zeros(blue.shape[:2], np.int64)
    for b in range(len(blue)):
        for i in range(blue.shape[1]):
            if blue[b, i, HEALTH] <= 0:
                continue
            actions[b, i], weakest = ADVANCE, np.inf
            for j in range(red.shape[1]):
                squared = (red[b, j, X] - blue[b, i, X]) ** 2 + (red[b, j, Y] - blue[b, i, Y]) ** 2
                if 0 < red[b, j, HEALTH] < weakest and squared <= reach**2:
                    actions[b, i], weakest = FIRST_TARGET + j, red[b, j, HEALTH]
    return actions


@compiled()
def nearest(blue: np.ndarray, red: np.ndarray, reach: float) -> np.ndarray:
    """Have each unit attack its nearest enemy, and keep that target until it dies."""
    actions = np.zeros(blue.shape[:2], np.int64)
    for b in range(len(blue)):
        for i in range(blue.shape[1]):
            if blue[b, i, HEALTH] <= 0 or blue[b, i, BUSY]:
                continue
            least = np.inf
            for j in range(red.shape[1]):
                squared = (red[b, j, X] - blue[b, i, X]) ** 2 + (red[b, j, Y] - blue[b, i, Y]) ** 2
                if red[b, j, HEALTH] > 0 and squared < least:
                    actions[b, i], least = FIRST_TARGET + j, squared
    return actions


POLICIES = {"attack-move": attack_move, "focus-fire": focus_fire, "nearest": nearest}
