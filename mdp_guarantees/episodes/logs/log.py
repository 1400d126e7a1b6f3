"""What every log reader returns: the steps end to end, before any horizon is chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp_guarantees.envs.spaces import NeedsFeaturesError, SpaceDomain


@dataclass(frozen=True, kw_only=True, eq=False)
class Log:
    """N steps of n episodes, in logged order.

    Attributes:
        form: The format, in a few words.
        understood: For each role, such as "reward", where in the file it was found.
        rewards: (N,).
        lengths: (n,).
        terminated: (n,); the others were truncated.
        domain: None if only a features function can use the observations, which are then not read.
        observations: (N, k), each from before its step.
        finals: (n, k), the observation after each episode's last step, if the log has it.
        raw_start: Gives an episode's first observation as the env gave it.
        actions: (N, a).
        infos: For each other number that steps report, (N,).
        caveat: What had to be assumed. Every output carries it.
        step_limit: The time limit that the log states.
    """

    form: str
    understood: Mapping[str, str]
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    domain: SpaceDomain | None
    observations: np.ndarray
    finals: np.ndarray | None
    raw_start: Callable[[int], Any]
    actions: np.ndarray | None = None
    infos: Mapping[str, np.ndarray] = field(default_factory=dict)
    caveat: str = ""
    env_id: str | None = None
    step_limit: int | None = None

    @cached_property
    def firsts(self) -> np.ndarray:
        """(n,), the index of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def lasts(self) -> np.ndarray:
        """(n,), the index of each episode's last step."""
        return self.firsts + self.lengths - 1

    def take(self, kept: range) -> "Log":
        """Return a stretch of the episodes."""
        rows = slice(kept.start, kept.stop)
        steps = slice(self.firsts[kept[0]], self.lasts[kept[-1]] + 1)
        return replace(
            self,
            rewards=self.rewards[steps],
            lengths=self.lengths[rows],
            terminated=self.terminated[rows],
            observations=self.observations[steps],
            finals=None if self.finals is None else self.finals[rows],
            raw_start=lambda index: self.raw_start(kept[index]),
            actions=None if self.actions is None else self.actions[steps],
            infos={key: values[steps] for key, values in self.infos.items()},
        )


def domain_of(space: spaces.Space) -> SpaceDomain | None:
    """Describe observations as `collect` would; None if they need a features function."""
    try:
        return SpaceDomain.of_space(space)
    except NeedsFeaturesError:
        return None


def listing(names: Sequence[str]) -> str:
    """Name a few columns, or the first and last of many."""
    if len(names) <= 8:
        return ", ".join(names)
    return f"{', '.join(names[:3])}, ..., {names[-1]} ({len(names):,} in all)"
