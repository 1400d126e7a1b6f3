"""Step units, in which a shape is fitted and stored, so that no step is too large or small."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mdp_guarantees.trees.compiled import compiled

MAX_UNITS = 1e9


@dataclass(frozen=True)
class Units:
    """The value that is 0 and the distance that is 1 at each step, each of shape (horizon,)."""

    origin: np.ndarray
    unit: np.ndarray

    @cached_property
    def cost(self) -> np.ndarray:
        """What a unit of width at each step adds to the mean width. The costs add up to 1."""
        relative = np.maximum(self.unit / self.unit.max(), 1e-30)
        return relative / relative.sum()

    def measure(self, behaviors: np.ndarray) -> np.ndarray:
        """Return behaviours in these units."""
        with np.errstate(over="ignore"):
            return np.clip((behaviors - self.origin) / self.unit, -MAX_UNITS, MAX_UNITS)

    def summarise(self, parts: np.ndarray) -> np.ndarray:
        """Return each start's mean centre and the log of its mean reach, shape (n_starts, 2).

        Args:
            parts: The centre, the reach below and the reach above, (n_starts, 3, horizon).
        """
        summary = np.empty((len(parts), 2))
        _summarise(parts, self.cost, summary)
        return summary


def step_units(behaviors: np.ndarray) -> Units:
    """Take each step's median, and the usual distance from it of the values that differ.

    Unlike a standard deviation, that is neither shrunk by ties nor blown up by heavy tails.
    A constant step takes its unit from the nearest steps that vary.
    """
    origin, unit = np.zeros((2, behaviors.shape[1]))
    for step, column in enumerate(behaviors.T):
        origin[step] = _lower_quantile(column, 0.5)
        distances = np.abs(column - origin[step])
        beyond_rounding = distances[distances > 1e-14 * abs(origin[step])]
        if len(beyond_rounding):
            unit[step] = _lower_quantile(beyond_rounding, 0.75)
    varying = np.flatnonzero(unit)
    if not len(varying):
        return Units(origin, np.ones(len(origin)))
    nearest = np.interp(range(len(unit)), varying, unit[varying])
    return Units(origin, np.where(unit > 0, unit, nearest))


def _lower_quantile(values: np.ndarray, level: float) -> float:
    place = int(level * (len(values) - 1))
    return np.partition(values, place)[place]


@compiled()
def _summarise(parts: np.ndarray, cost: np.ndarray, summary: np.ndarray) -> None:
    for i in range(len(parts)):
        centre, reach = 0.0, 1e-30
        for step in range(len(cost)):
            centre += cost[step] * parts[i, 0, step]
            reach += cost[step] * (parts[i, 1, step] + parts[i, 2, step])
        summary[i, 0], summary[i, 1] = centre, np.log(reach)
