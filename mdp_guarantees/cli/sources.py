"""The flags that say where episodes come from, shared by every command that needs some."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from mdp_guarantees.cli.console import tell
from mdp_guarantees.cli.env_options import GROUP, EnvOptions

if TYPE_CHECKING:
    from mdp_guarantees.episodes.record import Episodes


@Parameter(name="*", group=GROUP)
@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(EnvOptions):
    """An env and a policy, or a file of episodes.

    Args:
        data: Logged or saved episodes, in place of an env: a table with a row for each step
            (CSV, TSV, JSON Lines, Parquet), a Minari folder, npz or HDF5.
        column: ROLE=NAME for a column of --data that is not recognised, such as reward=profit
            or obs=stock,price; may be repeated. Roles: episode, step, reward, obs, terminated,
            truncated, done, next_obs, action.
        keep: FIRST:STOP, the stretch of --data to use, as in Python: `500:` leaves out the first
            500 episodes and `:-1` the last.
    """

    data: Path | None = None
    column: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    keep: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None

    def __post_init__(self) -> None:
        if self.data is None and (self.column or self.keep):
            raise ValueError("--column and --keep describe --data. Give it, or leave them out.")

    def read(self, *, whole: bool = True) -> "Episodes":
        """Read `--data`, and say what was understood.

        Args:
            whole: Refuse episodes that were truncated before the horizon.
        """
        from mdp_guarantees.episodes.logs.reading import read_file

        if self.env or self.policy or self.env_option or self.wrapper or self.stochastic:
            raise ValueError(
                "--data takes the place of an env and a policy. Give one or the other."
            )
        assert self.data is not None
        reading = read_file(
            self.data,
            horizon=self.horizon,
            features=self.features,
            columns=_columns(self.column),
            keep=_stretch(self.keep),
        )
        episodes = reading.episodes
        shortest, longest = episodes.lengths.min(), episodes.lengths.max()
        steps = f"{shortest:,} to " * int(shortest < longest) + f"{longest:,}"
        tell(
            f"Read {self.data} ({reading.form}): {len(episodes):,} episodes of {steps} steps, "
            f"{episodes.terminated.sum():,} of which terminated."
        )
        for role, found in reading.understood.items():
            tell(f"  {role + ':':<12}{found}")
        if whole and reading.truncation:
            raise ValueError(f"{self.data}: {reading.truncation}")
        return episodes


def _columns(texts: Sequence[str]) -> dict[str, str]:
    from mdp_guarantees.episodes.logs.roles import VECTORS

    columns: dict[str, str] = {}
    for text in texts:
        role, equals, name = (part.strip() for part in text.partition("="))
        if not (role and equals):
            raise ValueError(f"--column {text!r} must have the form ROLE=NAME: reward=profit.")
        if role in columns and role not in VECTORS:
            raise ValueError(f"--column names the {role} twice. Keep one.")
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns


def _stretch(text: str | None) -> slice | None:
    if text is None:
        return None
    if not (ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text.strip())):
        raise ValueError(f"--keep {text!r} must have the form FIRST:STOP, such as 500: or :-1.")
    return slice(*(end and int(end) for end in ends.groups()))
