"""The gate's guarantee: the least estimated chance at which the risk can be shown.

Only calibration starts that are familiar and reach the floor come here. Both rules were fixed by
the training episodes, so these are independent draws from the starts that could ever get go.
"""

import math

import numpy as np

from mdp_guarantees.operations.gate.spec import GateSpec
from mdp_guarantees.rejection.thresholds import find_threshold
from mdp_guarantees.stats.ranks import samples_needed

# Finer steps gain under 1% of starts, and leave more gates just over the risk.
_CANDIDATES = 80


def calibrate_threshold(
    chances: np.ndarray, reached: np.ndarray, sequence: np.ndarray | None, spec: GateSpec
) -> float:
    """Test `sequence` in order, or with none every threshold at once. Infinite if none passes."""
    if not len(chances):
        return math.inf
    found = find_threshold(
        chances,
        reached,
        risk=spec.risk,
        confidence=spec.confidence,
        method="small-sample" if sequence is None else "fixed-sequence",
        grid=sequence,
    )
    if sequence is not None or found.reason is not None:
        return found.value
    # That bound holds for all thresholds together, so also for a lower one with the same rows.
    rejected = chances[chances < found.value]
    if not len(rejected):
        return spec.floor
    return float(max((rejected.max() + found.value) / 2, np.nextafter(rejected.max(), 1)))


def threshold_sequence(
    scores: np.ndarray, chances: np.ndarray, reached: np.ndarray, scale: float, spec: GateSpec
) -> np.ndarray:
    """Return the thresholds to test, strictest first, from training episodes alone.

    Testing stops at the first failure, and a very strict threshold fails merely because it
    accepts too few starts to prove anything. So the sequence opens with the threshold that is
    likeliest to pass: the one whose expected risk is the most standard errors under the target.

    Args:
        scores: What the gate compares with a threshold, shape (n_train,).
        chances: Each episode's chance of success, estimated without it.
        reached: Whether it succeeded.
        scale: The number of calibration episodes for each of these.
    """
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    # Steps grow as the noise in a count does, with its square root.
    places = (np.linspace(0, 1, _CANDIDATES) ** 2 * (len(scores) - 1)).astype(int)
    grid = np.unique(np.maximum(np.append(descending[places], 0), spec.floor))[::-1]
    accepted = np.searchsorted(-descending, -grid, side="right")
    expected = accepted * scale
    failures = np.maximum(np.cumsum(1 - chances[order]), np.cumsum(~reached[order]))
    room = (spec.risk - failures[accepted - 1] / np.maximum(accepted, 1)) * np.sqrt(expected)
    enough = expected - 2 * np.sqrt(expected) >= samples_needed(spec.risk, spec.confidence)
    return grid[np.where(enough, room, -np.inf).argmax() :] if enough.any() else grid[-1:]
