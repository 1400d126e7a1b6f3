"""One policy's trials, from wherever they came, and how each is scored."""

from dataclasses import dataclass, replace

import numpy as np

from mdp_guarantees.conformal.cut import Cut, check_cut
from mdp_guarantees.envs.tensors import as_array, untensored
from mdp_guarantees.episodes.behavior import BehaviorLike
from mdp_guarantees.episodes.goal import Goal, When
from mdp_guarantees.episodes.record import Episodes


@dataclass(frozen=True, eq=False, kw_only=True)
class Trials:
    """What is known of n trials, in their order. Each array is (n,), or None if unknown.

    Attributes:
        flags: Whether each succeeded.
        values: Each one's return or other `quantity`, where there are no `episodes` to ask.
        seeds: What each was reset with.
        names: What each is called in its file.
        tasks: The task of each.
        by_task: Their format lists them task by task.
        doubts: Signs that they are not independent trials of one policy.
        fix: How to give them a success flag.
        read_from: The column of a table that is scored.
    """

    name: str
    n: int
    flags: np.ndarray | None = None
    values: np.ndarray | None = None
    quantity: str = "return"
    episodes: Episodes | None = None
    seeds: np.ndarray | None = None
    names: np.ndarray | None = None
    tasks: np.ndarray | None = None
    by_task: bool = False
    doubts: tuple[str, ...] = ()
    fix: str = ""
    read_from: str = ""

    @property
    def n_tasks(self) -> int:
        """How many tasks the trials mix."""
        return 1 if self.tasks is None else len(set(self.tasks))

    @property
    def doubted(self) -> bool:
        """Whether their episodes were seen to break an assumption when read or played."""
        return self.episodes is not None and self.episodes.source.doubted

    @classmethod
    def of_episodes(cls, episodes: Episodes) -> "Trials":
        """Take whole episodes."""
        source = episodes.source
        return cls(
            name=source.env if source.logged else f"{source.policy} on {source.env}",
            n=len(episodes),
            flags=episodes.success,
            episodes=episodes,
            seeds=episodes.ids if source.seeded else None,
            names=episodes.names,
            fix="Or report each episode's outcome in a column, or in info['is_success'].",
        )

    @classmethod
    def of_array(cls, name: str, outcomes: object, first: int = 0) -> "Trials":
        """Take a boolean or a number for each trial, from the one numbered `first` on."""
        try:
            values = as_array(outcomes)
        except ValueError:  # Rows of different lengths.
            values = np.array(outcomes, object)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(
                f"{name} must hold one outcome for each trial, such as [True, False, True]; got a "
                f"{type(outcomes).__name__} of shape {values.shape}."
            )
        if values.dtype.kind not in "biuf":
            numbers = bool | int | float | np.bool_ | np.number
            cells = np.ravel(np.asarray(outcomes, object))
            values = np.array([x if isinstance(x, numbers) else np.nan for x in cells], float)
        masked = isinstance(outcomes, np.ma.MaskedArray) and outcomes.mask.ravel()
        if (unknown := ~np.isfinite(values) | masked).any():
            place = int(unknown.argmax())
            cell = np.ravel(np.ma.array(untensored(outcomes), object))[place]
            fix = "Give every trial its outcome: leaving one out can bias the rest."
            if isinstance(cell, str):
                fix = "Words such as yes and no are read from a table's success column."
            raise ValueError(
                f"{name}[{first + place}] is {cell!r}, but must be True, False or a finite "
                f"number. {fix}"
            )
        flags = values == 1 if ((values == 0) | (values == 1)).all() else None
        return cls(name=name, n=len(values), flags=flags, values=values, quantity="outcome")


@dataclass(frozen=True)
class Scoring:
    """How a trial becomes a number: by a goal, or by the last value of the goal's behaviour.

    Attributes:
        by_value: The user asked to compare values, so a success flag is not to be used.
    """

    goal: Goal
    cut: Cut | None
    bounds: tuple[float, float] | None
    by_value: bool

    @classmethod
    def parse(
        cls,
        at_least: float | None,
        at_most: float | None,
        when: When,
        behavior: BehaviorLike | None,
        cut: Cut | None,
        bounds: tuple[float, float] | None = None,
    ) -> "Scoring":
        """Check a user's arguments."""
        check_cut(cut)
        chosen = "cumulative_reward" if behavior is None else behavior
        goal = Goal.parse(at_least=at_least, at_most=at_most, when=when, behavior=chosen)
        if goal.is_flag and when != "end":
            raise ValueError(f"{when=} says when at_least= or at_most= is judged. Give one too.")
        if bounds is not None:
            if not goal.is_flag:
                raise ValueError(
                    "bounds= compares means, and at_least= or at_most= success rates. Give one "
                    "or the other."
                )
            ends = np.asarray(bounds)
            if not (ends.shape == (2,) and ends.dtype.kind in "iuf" and 0 < np.diff(ends) < np.inf):
                raise ValueError(
                    f"{bounds=} must be two finite numbers, the lower first, that no episode can "
                    "pass. If there are none, leave it out to compare paired wins."
                )
            bounds = float(ends[0]), float(ends[1])
        return cls(goal, cut, bounds, goal.is_flag and (bounds, behavior) != (None, None))

    @property
    def by_flag(self) -> bool:
        """Whether the trials' own success flag is wanted, if they have one."""
        return self.goal.is_flag and not self.by_value

    def successes(self, trials: Trials) -> np.ndarray:
        """Return 1 for each trial that reached the goal, and 0 for the others."""
        goal = self.goal
        if goal.is_flag:
            if trials.flags is None:
                raise ValueError(
                    f"{trials.name} does not say which trials succeeded. Give a goal, with "
                    f"at_least= or at_most= (--at-least, --at-most). {trials.fix}".strip()
                )
            return trials.flags.astype(float)
        if trials.episodes is not None:
            return goal.judge(trials.episodes, self.cut).success.astype(float)
        values = self._summaries(trials)
        low = -np.inf if goal.at_least is None else goal.at_least
        high = np.inf if goal.at_most is None else goal.at_most
        return ((values >= low) & (values <= high)).astype(float)

    def values(self, trials: Trials) -> np.ndarray:
        """Return each trial's last value. Under cut="miss", a cut one gets the worst there is."""
        low, high = self.bounds or (-np.inf, np.inf)
        if trials.episodes is None:
            values = self._summaries(trials).astype(float)
        else:
            curves = self.goal.behavior(trials.episodes, self.cut)
            seen = (~np.isnan(curves)).sum(axis=1)
            values = curves[np.arange(len(curves)), seen - 1]
            values[seen < (curves.shape[1] if self.cut == "miss" else 1)] = low
        rounding = 1e-6 * (high - low)
        if (outside := (values < low - rounding) | (values > high + rounding)).any():
            raise ValueError(
                f"{trials.name} has a {self.quantity(trials)} of {values[outside][0]:.10g}, "
                f"outside bounds=({low:g}, {high:g}). Give limits that no episode can pass, from "
                "the task's rules and not from the data."
            )
        return values.clip(low, high)

    def quantity(self, trials: Trials) -> str:
        """Name what `values` gives."""
        behavior = self.goal.behavior
        if trials.episodes is None or behavior.name == "cumulative_reward":
            return trials.quantity
        return f"final {behavior.named_by(trials.episodes.source).title}"

    def words(self, trials: Trials) -> str:
        """Spell the goal; nothing for a success flag."""
        if self.goal.is_flag:
            return ""
        if trials.episodes is not None:
            behavior = self.goal.behavior.named_by(trials.episodes.source)
            return replace(self.goal, behavior=behavior).words(trials.episodes.horizon)
        limits = {"at least": self.goal.at_least, "at most": self.goal.at_most}
        span = " and ".join(f"{word} {x:.12g}" for word, x in limits.items() if x is not None)
        return f"{trials.quantity} {span}"

    def _summaries(self, trials: Trials) -> np.ndarray:
        behavior = self.goal.behavior.name
        if self.goal.when != "end" or behavior not in (
            "cumulative_reward",
            f"info:{trials.quantity}",
        ):
            raise ValueError(
                f"{trials.name} has one value for each trial and none for its steps, so behavior= "
                "and when= do not apply. Leave them out; info:NAME names a table's column."
            )
        if trials.values is None:
            raise ValueError(
                f"{trials.name} has no column of returns. Name it with --column reward=NAME, or "
                'columns={"reward": "NAME"}.'
            )
        return trials.values
