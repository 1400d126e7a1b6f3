"""From whatever a user hands over to trials: arrays, episodes or files."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from numpy.typing import ArrayLike

from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.signoff.question import MOST_EPISODES
from mdp_guarantees.signoff.trials import Scoring, Trials

if TYPE_CHECKING:
    import pandas as pd

    from mdp_guarantees.envs.scenario import EnvLike
    from mdp_guarantees.episodes.logs.roles import Columns

Results: TypeAlias = "ArrayLike | Iterator[float] | Episodes | PathLike | pd.DataFrame"


def is_env(given: object, *, has_policy: bool) -> "TypeGuard[EnvLike]":
    """Tell an env from results. Text names results if it ends like a file, or if one is there."""
    if not isinstance(given, str | os.PathLike):
        return callable(given) or hasattr(given, "observation_space")
    name = os.fspath(given)
    if name.lower().endswith(".toml") or (":" in name[2:] and not Path(name).exists()):
        return True
    if not isinstance(given, str) or re.search(r"\.[A-Za-z]\w*$|/$|^[./]", name):
        return False
    return has_policy or not Path(name).exists()


def one_by_one(name: str, outcomes: Iterator[object]) -> Iterator[Trials]:
    """Ask an iterator for each outcome only when a test needs it: a trial may be costly."""
    for place, outcome in enumerate(outcomes):
        yield Trials.of_array(name, [outcome], place)
    yield Trials.of_array(name, [])


def finished(episodes: Episodes, scoring: Scoring, horizon: int | None) -> Trials:
    """Take episodes that were shortened to the user's `horizon`, if there is one."""
    if horizon is not None and scoring.by_flag and episodes.success is not None:
        shortened = (episodes.lengths == horizon) & ~episodes.terminated
        if (episodes.success & shortened).any():
            raise ValueError(
                f"A success flag speaks for its whole episode, not for the first {horizon:,} "
                "steps. Leave out horizon (--horizon), or give a goal with at_least or at_most."
            )
    return Trials.of_episodes(episodes)


def read_trials(
    name: str,
    given: object,
    scoring: Scoring,
    *,
    horizon: int | None = None,
    columns: "Columns | None" = None,
    keep: slice | None = None,
) -> Trials:
    """Read one policy's results. `name` is the argument, for messages."""
    if isinstance(given, str | os.PathLike):
        from mdp_guarantees.episodes.logs.reading import read_file

        reading = read_file(given, horizon=horizon, columns=columns, keep=keep)
        return finished(reading.episodes, scoring, horizon)
    elif columns is not None or keep is not None:
        raise ValueError(f"columns= and keep= describe a file, and {name} is not. Leave them out.")
    elif isinstance(given, Episodes):
        return finished(given if horizon is None else given.shorten(horizon), scoring, horizon)
    else:
        if isinstance(given, Iterator):
            given = list(itertools.islice(given, MOST_EPISODES + 1))
        trials = Trials.of_array(name, given)
    if horizon is not None:
        raise ValueError(f"{trials.name} holds no steps, so horizon does not apply. Leave it out.")
    return trials
