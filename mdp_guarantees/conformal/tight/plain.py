"""The plain reach, which few episodes can support: a curve for each side, times a start's gain."""

from dataclasses import dataclass

import numpy as np

from mdp_guarantees.storage.archive import Arrays, require
from mdp_guarantees.trees.arrays import stored
from mdp_guarantees.trees.compiled import compiled

# Each of these is worth so many episodes: that starts are alike, and that the sides are.
_SAME_GAIN = 30
_SAME_SIDES = 5
# The floor's share of the mean reach, at 30 episodes.
_FLOOR = 0.4
_MAX_LOG_GAIN = 2.0


@dataclass(frozen=True)
class Plain:
    """A reach of exp(a linear function of two numbers that sum up the start) times `reach`.

    Attributes:
        linear: The function's intercept and two slopes.
        limits: The range to which it is clipped, shape (2,).
        reach: Below and above, in step units, shape (2, horizon).
    """

    linear: np.ndarray
    limits: np.ndarray
    reach: np.ndarray

    def add_to(self, parts: np.ndarray, summary: np.ndarray) -> None:
        """Add each start's plain reach to `parts`, shape (n_starts, 3, horizon)."""
        _add(self.linear, self.limits, self.reach, summary, parts)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what `plain_from_arrays` needs."""
        return {"linear": self.linear, "limits": self.limits, "reach": self.reach}


def plain_from_arrays(arrays: Arrays, horizon: int) -> Plain:
    """Undo `Plain.to_arrays`. A shape that was stored without one has a plain reach of zero."""
    if not arrays:
        return Plain(np.zeros(3), np.zeros(2), np.zeros((2, horizon)))
    linear, limits = (
        stored(arrays, "linear", np.float64, 3),
        stored(arrays, "limits", np.float64, 2),
    )
    reach = stored(arrays, "reach", np.float64, 2, horizon)
    in_range = np.abs(linear).max() < 1e100 and np.abs(limits).max() <= _MAX_LOG_GAIN
    require(in_range and ((reach >= 0) & (reach < 1e100)).all(), "the plain reach is out of range")
    return Plain(linear, limits, reach)


def fit_plain(
    errors: np.ndarray, summary: np.ndarray, cost: np.ndarray, farthest: float
) -> tuple[Plain, np.ndarray]:
    """Return the plain reach, and each episode's without that episode, shape (n, 2, horizon).

    A side's curve is a cubic mean of its errors, plus a floor. The floor is what a step gets
    where no spread was seen: a share of the mean reach over all steps, since what happened at
    those may happen here. It stays within `farthest`, so a step on a scale of its own keeps it.

    Args:
        errors: Held-out values less their centre, in step units, shape (n, horizon).
        summary: Two numbers for each start, shape (n, 2).
        cost: What a unit of width costs at each step.
        farthest: The most step units by which any value strayed from its step's median.
    """
    n = len(errors)
    size = np.sqrt(errors**2 @ cost**2)
    target = np.log(size / (size.mean() + 1e-100) + 0.2)
    mean, deviation = summary.mean(axis=0), summary.std(axis=0) + 1e-9
    inputs = (summary - mean) / deviation
    gram = inputs.T @ inputs + _SAME_GAIN * np.eye(2)
    slopes = np.linalg.solve(gram, inputs.T @ (target - target.mean()))
    log_gain = np.clip(inputs @ slopes, -_MAX_LOG_GAIN, _MAX_LOG_GAIN)
    gain = np.exp(log_gain)[:, None]

    def reach(cubes: np.ndarray) -> np.ndarray:
        own = n / (n + _SAME_SIDES)
        curve = own * np.cbrt(2 * cubes) + (1 - own) * np.cbrt(cubes.sum(axis=-2, keepdims=True))
        floor = np.minimum((curve @ cost)[..., None] / (cost * len(cost)), farthest)
        return curve + _FLOOR * np.sqrt(30 / n) * np.maximum(floor, 1e-9)

    scaled = errors / gain
    cubes = np.maximum(np.stack([-scaled, scaled], axis=1) * (scaled * scaled)[:, None], 0)
    total = cubes.sum(axis=0)
    linear = np.array([-mean @ (slopes / deviation), *(slopes / deviation)])
    plain = Plain(linear, np.array([log_gain.min(), log_gain.max()]), reach(total / n))
    return plain, gain[:, None] * reach((total - cubes) / (n - 1))


@compiled()
def _add(
    linear: np.ndarray,
    limits: np.ndarray,
    reach: np.ndarray,
    summary: np.ndarray,
    parts: np.ndarray,
) -> None:
    for i in range(len(parts)):
        log_gain = linear[0] + linear[1] * summary[i, 0] + linear[2] * summary[i, 1]
        gain = np.exp(min(max(log_gain, limits[0]), limits[1]))
        for side in range(2):
            for step in range(reach.shape[1]):
                parts[i, 1 + side, step] += gain * reach[side, step]
