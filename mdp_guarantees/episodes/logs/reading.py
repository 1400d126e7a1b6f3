"""Episodes from a file: one that we saved, or another program's log."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mdp_guarantees.episodes.logs.arrays import read_arrays
from mdp_guarantees.episodes.logs.assembly import assemble
from mdp_guarantees.episodes.logs.log import Log
from mdp_guarantees.episodes.logs.minari import find_minari, read_minari
from mdp_guarantees.episodes.logs.minari_files import holds_episodes
from mdp_guarantees.episodes.logs.roles import Columns, Named, check_columns
from mdp_guarantees.episodes.logs.stores import open_hdf5, open_npz
from mdp_guarantees.episodes.logs.table import read_step_table
from mdp_guarantees.episodes.record import MAX_HORIZON, Episodes, load_episodes, truncation
from mdp_guarantees.errors import check_count, warn
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.files.references import as_function
from mdp_guarantees.storage.archive import stored_kind


def read_episodes(
    path: PathLike,
    *,
    horizon: int | None = None,
    features: Callable[[Any], Any] | str | None = None,
    columns: Columns | None = None,
    keep: slice | None = None,
) -> Episodes:
    """Read logged episodes, in logged order. Nothing in the file is unpickled or run.

    It warns if the episodes do not look exchangeable, if it had to assume how they ended, and if
    some were truncated before the horizon. No row or episode is left out unless `keep` says so.

    Args:
        path: A table with a row for each step (CSV, TSV or JSON Lines, also gzipped, or Parquet),
            a Minari data set, flat arrays in npz or HDF5 as D4RL and imitation write them, or a
            file from `Episodes.save`.
        horizon: The number of steps to keep; by default, the length of the longest episode.
        features: A function from the first observation to a vector of start features.
        columns: The names of columns or arrays that are not recognised, by role, such as
            `{"reward": "profit", "obs": ["stock", "price"]}`. The roles are episode, step,
            reward, terminated, truncated, done, obs, next_obs and action. None, in place of a
            name, says that the log has no such column.
        keep: A stretch of the episodes, such as `slice(500, None)`. The warnings are then about
            that stretch alone.
    """
    reading = read_file(path, horizon=horizon, features=features, columns=columns, keep=keep)
    if reading.truncation:
        warn(reading.truncation)
    return reading.episodes


@dataclass(frozen=True)
class Reading:
    """Episodes, the format that they were in, and where in the file each role was found."""

    episodes: Episodes
    form: str
    understood: Mapping[str, str]

    @property
    def truncation(self) -> str:
        """Describe the episodes that were cut off before the horizon; empty if there are none."""
        episodes = self.episodes
        cut = (episodes.lengths < episodes.horizon) & ~episodes.terminated
        if len(episodes) > 1 and cut[-1] and not cut[:-1].any():
            return (
                f"{truncation(episodes)} It is the last one: if logging merely stopped there, "
                "leave it out with --keep :-1, or keep=slice(-1)."
            )
        return truncation(episodes)


def read_file(
    path: PathLike,
    *,
    horizon: int | None = None,
    features: Callable[[Any], Any] | str | None = None,
    columns: Columns | None = None,
    keep: slice | None = None,
) -> Reading:
    """Do the work of `read_episodes`, leaving truncated episodes for the caller to speak of."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must name a file or a folder; got a {type(path).__name__}.")
    name = os.fspath(path)
    named = check_columns(columns)
    horizon = None if horizon is None else check_count("horizon", horizon, most=MAX_HORIZON)
    if Path(name).is_file() and stored_kind(name):
        _refuse_columns(name, named)
        episodes = load_episodes(name, features)
        kept = _kept(name, keep, len(episodes))
        episodes = episodes[kept.start : kept.stop]
        return Reading(episodes.shorten(horizon or episodes.horizon), "saved episodes", {})
    function = None if features is None else as_function("features", features)
    log = _read_log(name, named)
    kept = _kept(name, keep, len(log.lengths))
    return Reading(assemble(name, log, kept, horizon, function), log.form, log.understood)


def _kept(name: str, keep: slice | None, n_episodes: int) -> range:
    keep = slice(None) if keep is None else keep
    ends = (keep.start, keep.stop) if isinstance(keep, slice) and keep.step is None else ("",)
    if not all(end is None or hasattr(end, "__index__") for end in ends):
        raise ValueError(f"keep={keep!r} must be a stretch, such as slice(500, None).")
    if not (kept := range(n_episodes)[keep]):
        raise ValueError(
            f"keep leaves none of the {n_episodes:,} episodes in {name}. It counts them from 0, "
            "in logged order, whatever their ids."
        )
    return kept


def _read_log(name: str, named: Named) -> Log:
    path = Path(name)
    try:
        folder = find_minari(path)
        signature = b""
        if path.is_file():
            with path.open("rb") as file:
                signature = file.read(4)
    except OSError as error:
        raise ValueError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
    if folder is not None:
        _refuse_columns(name, named)
        return read_minari(folder)
    if path.is_dir():
        raise ValueError(
            f"{name} is a folder, but not a Minari data set, which holds data/metadata.json. "
            "Give the folder of one data set, or a file."
        )
    if signature == b"\x89HDF":
        with open_hdf5(name) as store:
            if holds_episodes(store):
                raise ValueError(
                    f"{name} is from a Minari data set, but has no metadata.json beside it. "
                    "Give the whole folder, as Minari 0.5 or later writes it."
                )
            return read_arrays(store, "flat arrays in HDF5", named)
    if signature == b"PK\x03\x04" and path.suffix.lower() not in (".xlsx", ".ods"):
        with open_npz(name) as archive:
            return read_arrays(archive, "flat arrays in npz", named)
    return read_step_table(name, named)


def _refuse_columns(name: str, named: Named) -> None:
    if named:
        raise ValueError(f"{name} has a fixed layout, with no columns to name. Leave them out.")
