"""What counts as success: the same for a check, a gate, an early warning and a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

import numpy as np

from mdp_guarantees.conformal.cut import Cut, check_cut
from mdp_guarantees.conformal.rounding import SINGLE
from mdp_guarantees.episodes.behavior import Behavior, BehaviorLike
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import check_choice
from mdp_guarantees.storage.card import GoalKeys

When = Literal["end", "throughout"]

_RETURN = Behavior("cumulative_reward")
# Ten rewards of 0.1 sum to just under 1, and must reach a limit of 1.
_SUM_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Judged:
    """How episodes did, each of shape (n,).

    Attributes:
        success: Whether each reached the goal.
        values: The behaviour at the last step that was seen, or for "throughout" where it came
            nearest to failing. With a success flag it is the return, or None without rewards.
        margins: The least distance from a limit, negative past it; with a flag, 1 or -1.
    """

    success: np.ndarray
    values: np.ndarray | None
    margins: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Checked limits on a behaviour. With neither limit, the goal is the episodes' success flag."""

    at_least: float | None = None
    at_most: float | None = None
    when: When = "end"
    behavior: Behavior = _RETURN

    @classmethod
    def parse(
        cls,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        when: When = "end",
        behavior: BehaviorLike | Behavior = "cumulative_reward",
    ) -> "Goal":
        """Check a user's arguments."""
        return cls(at_least=at_least, at_most=at_most, when=when, behavior=Behavior.parse(behavior))

    def __post_init__(self) -> None:
        check_choice("when", self.when, get_args(When))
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

    @property
    def is_flag(self) -> bool:
        """Whether success is the episodes' own flag."""
        return self.at_least is None and self.at_most is None

    def judge(self, episodes: Episodes, cut: Cut | None = None) -> Judged:
        """Say which episodes succeed. A value on a limit does, up to its rounding.

        With limits, a cut episode is refused, judged on the steps played ("while-running"), or
        counted as a failure ("miss"). A flag speaks for itself.
        """
        check_cut(cut)
        if self.is_flag:
            return self._flagged(episodes)
        values, (lower, upper) = self.behavior(episodes, cut), self._limits
        rows, seen = np.arange(len(values)), (~np.isnan(values)).sum(axis=1)
        margins = np.nan_to_num(np.minimum(values - lower, upper - values), nan=np.inf)
        step = seen - 1 if self.when == "end" else margins.argmin(axis=1)
        rounding = min(self.behavior.coarseness(episodes), SINGLE) + _SUM_ROUNDING
        allowed = self.behavior.slack(values, rounding)
        held = margins + allowed >= 0
        success = (held[rows, step] if self.when == "end" else held.all(axis=1)) & (seen > 0)
        if cut == "miss":
            success &= seen == episodes.horizon
        margin = np.nan_to_num(margins[rows, step], posinf=0)
        return Judged(success, values[rows, step], np.where(success, 1, -1) * np.abs(margin))

    def words(self, horizon: int) -> str:
        """Spell the goal, as in "cumulative reward at least -150 after step 50"."""
        if self.is_flag:
            return "the success flag is raised"
        limits = {"at least": self.at_least, "at most": self.at_most}
        span = " and ".join(f"{word} {x:.12g}" for word, x in limits.items() if x is not None)
        time = f"after step {horizon}" if self.when == "end" else f"at all {horizon} steps"
        return f"{self.behavior.title} {span} {time}"

    @property
    def behaviors(self) -> tuple[Behavior, ...]:
        """What it computes from episodes, for a card: nothing, if it is the flag."""
        return () if self.is_flag else (self.behavior,)

    def describe(self) -> GoalKeys:
        """Return the stored form of all but the behaviour, which the card keeps."""
        return {"at_least": self.at_least, "at_most": self.at_most, "when": self.when}

    @classmethod
    def rebuild(cls, keys: GoalKeys, behaviors: Sequence[Behavior]) -> "Goal":
        """Undo `describe`."""
        return cls(**keys, behavior=behaviors[0] if behaviors else _RETURN)

    @property
    def _limits(self) -> tuple[float, float]:
        return (
            -math.inf if self.at_least is None else self.at_least,
            math.inf if self.at_most is None else self.at_most,
        )

    def _flagged(self, episodes: Episodes) -> Judged:
        if episodes.success is None:
            raise ValueError(
                f"This needs a goal, and the episodes of {episodes.source.env} have no success "
                "flag. Give at_least= or at_most= (--at-least, --at-most)."
            )
        if self.behavior != _RETURN or self.when != "end":
            raise ValueError(
                "behavior= and when= say what at_least= or at_most= limits. Give a limit too, or "
                "leave them out to use the success flag."
            )
        returns = episodes.rewards.sum(axis=1) if episodes.has_rewards else None
        return Judged(episodes.success, returns, np.where(episodes.success, 1.0, -1.0))
