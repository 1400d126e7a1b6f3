"""What counts as success for a gate."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from mdp_guarantees.conformal.envelope import is_inside
from mdp_guarantees.errors import check_choice

When = Literal["end", "throughout"]


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Checked limits on a behaviour, after the last step or after every step."""

    at_least: float | None
    at_most: float | None
    when: When

    def __post_init__(self) -> None:
        check_choice("when", self.when, ("end", "throughout"))
        if self.at_least is None and self.at_most is None:
            raise ValueError(
                "A gate needs a goal. Give at_least= or at_most= (--at-least, --at-most)."
            )
        for name in ("at_least", "at_most"):
            if (limit := getattr(self, name)) is None:
                continue
            if isinstance(limit, bool) or not isinstance(limit, Real) or not math.isfinite(limit):
                raise ValueError(f"{name}={limit!r} must be a finite number.")
            object.__setattr__(self, name, float(limit))
        if self._limits[0] > self._limits[1]:
            raise ValueError(
                f"at_least={self.at_least:g} is above at_most={self.at_most:g}, so no episode "
                "could succeed. Swap them."
            )

    def reached(self, behaviors: np.ndarray) -> np.ndarray:
        """Say which rows of (n_episodes, horizon) succeed. A value on a limit does."""
        lower, upper = self._limits
        return is_inside(lower, self._judged(behaviors), upper).all(axis=1)

    def margins(self, behaviors: np.ndarray) -> np.ndarray:
        """Return each episode's least distance from a limit, negative if it fails."""
        (lower, upper), values = self._limits, self._judged(behaviors)
        return np.minimum(values - lower, upper - values).min(axis=1)

    def words(self, what: str, horizon: int) -> str:
        """Spell the goal, as in "cumulative reward at least -150 after step 50"."""
        limits = {"at least": self.at_least, "at most": self.at_most}
        span = " and ".join(f"{word} {x:.12g}" for word, x in limits.items() if x is not None)
        time = f"after step {horizon}" if self.when == "end" else f"at all {horizon} steps"
        return f"{what} {span} {time}"

    @property
    def _limits(self) -> tuple[float, float]:
        return (
            -math.inf if self.at_least is None else self.at_least,
            math.inf if self.at_most is None else self.at_most,
        )

    def _judged(self, behaviors: np.ndarray) -> np.ndarray:
        return behaviors[:, -1:] if self.when == "end" else behaviors
