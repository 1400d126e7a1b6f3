"""A simulator's part in a tight band: its own shape, and a correction learnt from real episodes."""

from dataclasses import dataclass

import numpy as np

from mdp_guarantees.conformal.tight.effect import SimulatorEffect, effect_from_arrays
from mdp_guarantees.conformal.tight.learnt import Learnt, learnt_from_arrays
from mdp_guarantees.conformal.tight.trend import Trend, trend_from_arrays
from mdp_guarantees.conformal.tight.units import MAX_UNITS, Units
from mdp_guarantees.storage.archive import Arrays, nest, require, unnest
from mdp_guarantees.trees.arrays import stored


@dataclass(frozen=True)
class Simulated:
    """What was learnt from simulated episodes, read in the real ones' step units.

    Attributes:
        learnt: In the simulator's own step units.
        units: Those units, measured in the real ones.
    """

    learnt: Learnt
    units: Units

    def predict(self, starts: np.ndarray) -> np.ndarray:
        """Return the centre, the reach below and the reach above, (n_starts, 3, horizon)."""
        parts = self.learnt.predict(starts) * self.units.unit
        parts[:, 0] += self.units.origin
        return np.clip(parts, -MAX_UNITS, MAX_UNITS, out=parts)


@dataclass(frozen=True)
class Guide:
    """What a simulator adds to the centre and reaches that were learnt from real episodes.

    Attributes:
        simulated: The simulator's shape.
        weights: The weight of its centre, and of its reaches.
        correction: Real curves less that centre, from the start and a summary of that shape;
            already weighted.
        effect: The record for people.
    """

    simulated: Simulated
    weights: np.ndarray
    correction: Trend
    effect: SimulatorEffect

    def add_to(self, parts: np.ndarray, starts: np.ndarray, units: Units) -> np.ndarray:
        """Add to `parts`, and return the log of the simulator's mean reach for each start."""
        simulated = self.simulated.predict(starts)
        summary = units.summarise(simulated)
        parts += simulated * self.weights[[0, 1, 1], None]
        parts[:, 0] += self.correction.predict(np.hstack([starts, summary]))[1]
        return summary[:, 1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what `guide_from_arrays` needs."""
        return {
            "origin": self.simulated.units.origin,
            "unit": self.simulated.units.unit,
            "weights": self.weights,
            **self.simulated.learnt.to_arrays(),
            **nest("correction", self.correction.to_arrays()),
            **nest("effect", self.effect.to_arrays()),
        }


def guide_from_arrays(arrays: Arrays, horizon: int, n_features: int) -> Guide:
    """Undo `Guide.to_arrays`, refusing anything that a fit cannot give."""
    origin, unit = (stored(arrays, name, np.float64, horizon) for name in ("origin", "unit"))
    weights = stored(arrays, "weights", np.float64, 2)
    sizes = np.concatenate([np.abs(origin), unit, weights])
    require(((sizes >= 0) & (sizes < 1e100)).all(), "the simulator's weights are out of range")
    return Guide(
        Simulated(learnt_from_arrays(arrays, horizon, n_features), Units(origin, unit)),
        weights,
        trend_from_arrays(unnest("correction", arrays), horizon, n_features + 2),
        effect_from_arrays(unnest("effect", arrays), horizon),
    )
