"""Behaviours: the quantity that a band follows through time, as Episodes -> (n, horizon).

Column j is the value after j + 1 steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp_guarantees.episodes.features import check_finite
from mdp_guarantees.episodes.record import Episode, Episodes, truncation
from mdp_guarantees.episodes.source import check_same_function
from mdp_guarantees.errors import suggestion
from mdp_guarantees.files.references import as_function, missing_function, name_of

BehaviorLike = str | Callable[[Episode], Any]

_OF_REWARDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cumulative_reward": lambda rewards: rewards.cumsum(axis=1),
    "reward": lambda rewards: rewards,
    "future_reward": lambda rewards: rewards[:, ::-1].cumsum(axis=1)[:, ::-1],
}


@dataclass(frozen=True)
class Behavior:
    """A built-in behaviour, or a user's function of one `Episode`.

    Attributes:
        name: `cumulative_reward`, `reward`, `future_reward`, `obs:NAME`, `info:KEY`, or the
            function's name, which is all that files keep of it.
        custom: Whether it is a user's function.
    """

    name: str
    custom: bool = False
    function: Callable[[Episode], Any] | None = None

    @classmethod
    def parse(cls, behavior: "BehaviorLike | Behavior") -> "Behavior":
        """Resolve a built-in name, `file.py:name` or a function."""
        if isinstance(behavior, Behavior):
            return behavior
        if isinstance(behavior, str):
            name = behavior.strip().lower().replace("-", "_").replace(" ", "_")
            if name in _OF_REWARDS:
                return cls(name)
            if behavior.startswith(("obs:", "info:")):
                return cls(behavior)
            if ":" not in behavior:
                raise ValueError(
                    f"There is no behavior {behavior!r}.{suggestion(name, _OF_REWARDS)} Give "
                    f"{', '.join(_OF_REWARDS)}, obs:INDEX, info:KEY or file.py:name."
                )
        function = as_function("behavior", behavior)
        return cls(name_of(function), True, function)

    def describe(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"name": self.name, "custom": self.custom}

    @classmethod
    def rebuild(cls, description: dict[str, Any], given: BehaviorLike | None = None) -> "Behavior":
        """Undo `describe`, with the user's function given again if there was one."""
        stored = cls(str(description["name"]), bool(description["custom"]))
        if given is None or (given == stored.name and not stored.custom):
            return stored
        function = as_function("behavior", given)
        check_same_function("behavior", stored.name if stored.custom else None, function)
        return cls(stored.name, True, function)

    @property
    def title(self) -> str:
        """The name as an axis or a sentence would have it."""
        return self.name.rpartition(":")[2].replace("_", " ").replace("<lambda>", "behaviour")

    def __call__(self, episodes: Episodes) -> np.ndarray:
        """Return finite values of shape (n_episodes, horizon)."""
        if problem := truncation(episodes):
            raise ValueError(problem)
        if self.custom:
            values = np.array([self.of_episode(episode) for episode in episodes])
        elif self.name in _OF_REWARDS:
            values = _OF_REWARDS[self.name](episodes.rewards)
        elif self.name.startswith("obs:"):
            values = _component(episodes, self.name)
        else:
            values = _info(episodes, self.name.removeprefix("info:"))
        check_finite(f"The behavior {self.name}", values)
        return np.ascontiguousarray(values, dtype=float)

    def of_episode(self, episode: Episode) -> np.ndarray:
        """Call the user's function, and check the shape of what it gives."""
        if self.function is None:
            raise missing_function("behavior", self.name)
        horizon = len(episode.rewards)
        try:
            values = np.asarray(self.function(episode), dtype=float)
        except Exception as error:
            raise ValueError(
                f"The behavior {self.name} must turn one episode into a number for each step, but "
                f"gave {type(error).__name__}: {error}"
            ) from error
        if values.shape != (horizon,):
            raise ValueError(
                f"The behavior {self.name} gave shape {values.shape}; it must give ({horizon},), a "
                "number for each step. episode.observations[1:] holds the state after each step."
            )
        return values


def observation_column(names: list[str], behavior: str) -> int:
    """Return the column that `obs:INDEX` or `obs:NAME` means among recorded values."""
    key = behavior.removeprefix("obs:")
    for name in (key, f"obs_{key}", key.casefold()):
        if name in names:
            return names.index(name)
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    raise ValueError(
        f"The observation has no component {key!r}.{suggestion(key, names)} Give an index below "
        f"{len(names)} or one of: {', '.join(names[:20])}."
    )


def _component(episodes: Episodes, behavior: str) -> np.ndarray:
    column = observation_column(episodes.source.encoder.domain.observation_names, behavior)
    if episodes.observations.shape[1] == 1:
        raise ValueError(
            f"The behavior {behavior} needs every step's observation, but these episodes were "
            "too large to keep them (over 1 GiB). Use fewer, or report the value in info."
        )
    values = episodes.observations[:, 1:, column]
    if episodes.source.logged and np.isnan(values[:, -1]).any():
        shortest = episodes.lengths[np.isnan(values[:, -1])].min()
        raise ValueError(
            f"The behavior {behavior} needs the observation after each step, and this log has "
            f"none after an episode's last. Use a horizon below {shortest}, or a reward behavior."
        )
    return values


def _info(episodes: Episodes, key: str) -> np.ndarray:
    if key not in episodes.infos:
        raise ValueError(
            f"These episodes have no number under info[{key!r}].{suggestion(key, episodes.infos)} "
            f"They have: {', '.join(episodes.infos) or 'none'}."
        )
    return episodes.infos[key]
