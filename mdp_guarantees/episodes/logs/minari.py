"""Minari data sets, read without the minari package, so that nothing they name is imported."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp_guarantees.episodes.collection.rollout import MAX_INFO_KEYS
from mdp_guarantees.episodes.logs.log import Log, domain_of, listing
from mdp_guarantees.episodes.logs.minari_files import (
    Arrays,
    arrow_episodes,
    decode_image,
    hdf5_episodes,
)
from mdp_guarantees.episodes.logs.stores import as_damage
from mdp_guarantees.errors import warn
from mdp_guarantees.files.unpacking import read_bytes

_MOST_VALUES = 2**24


def find_minari(path: Path) -> Path | None:
    """Return the `data` folder of the data set that `path` is, or is the main file of."""
    if path.is_dir():
        places = [path / "data", path]
    else:
        places = [path.parent] if path.name in ("main_data.hdf5", "metadata.json") else []
    return next((place for place in places if (place / "metadata.json").is_file()), None)


def read_minari(folder: Path) -> Log:
    """Read a data set in the hdf5, arrow or parquet format."""
    with as_damage(str(folder), "a Minari data set"):
        about = json.loads(read_bytes(str(folder / "metadata.json")))
        form = about.get("data_format", "hdf5")
        if form not in ("hdf5", "arrow", "parquet"):
            raise TypeError(f"its format is {form!r}")
        space = _space(json.loads(about["observation_space"]))
        domain = domain_of(space)
        if form == "hdf5":
            episodes = list(hdf5_episodes(str(folder / "main_data.hdf5"), domain is None))
        else:
            episodes = list(arrow_episodes(folder, form, domain is None))
        lengths = np.array([len(episode["rewards"]) for episode in episodes], dtype=np.int64)
        if not (len(episodes) and lengths.all()):
            raise ValueError(f"{folder} has no episodes, or one of no steps. Create it again.")
        if about.get("total_episodes", len(episodes)) != len(episodes):
            warn(
                f"{folder} holds {len(episodes):,} episodes, but its metadata.json says "
                f"{about['total_episodes']}. If some were removed by their outcome, the rest "
                "are biased."
            )
        observations, finals = np.empty((lengths.sum(), 0)), None
        if domain is not None:
            paths = ["/".join(["observations", *map(str, part.path)]) for part in domain.parts]
            rows = [_rows(episode, paths, extra=1) for episode in episodes]
            if {len(row.T) for row in rows} != {len(domain.observation_names)}:
                raise TypeError("its observations do not fit its observation space")
            observations = np.concatenate([row[:-1] for row in rows])
            finals = np.array([row[-1] for row in rows])
        starts = [_start(space, episode, "observations") for episode in episodes]
        spec = json.loads(about.get("env_spec") or "{}")
        infos = _infos(episodes)
        return Log(
            form=f"Minari, {form}",
            understood=_understood(spec, domain.observation_names if domain else [], infos),
            rewards=np.concatenate(
                [_rows(e, ["rewards"]).reshape(len(e["rewards"])) for e in episodes]
            ),
            lengths=lengths,
            terminated=np.array([bool(episode["terminations"][-1]) for episode in episodes]),
            domain=domain,
            observations=observations,
            finals=finals,
            raw_start=starts.__getitem__,
            actions=_actions(episodes),
            infos=infos,
            env_id=str(spec["id"]) if spec.get("id") else None,
            step_limit=int(spec.get("max_episode_steps") or 0) or None,
        )


def _understood(spec: Mapping[str, Any], names: list[str], infos: Arrays) -> dict[str, str]:
    found = {"env": str(spec.get("id") or ""), "obs": listing(names), "info": listing(list(infos))}
    return {role: text for role, text in found.items() if text}


def _space(about: Mapping[str, Any]) -> spaces.Space:
    """Build as much of a space as names and features depend on: limits are left out."""
    kind = about["type"]
    if kind == "Dict":
        return spaces.Dict({key: _space(part) for key, part in about["subspaces"].items()})
    if kind == "Tuple":
        return spaces.Tuple(map(_space, about["subspaces"]))
    if kind == "Discrete" and about["n"] > 0:
        return spaces.Discrete(int(about["n"]), start=int(about.get("start", 0)))
    if kind == "MultiDiscrete" and np.all(np.array(about["nvec"]) > 0):
        return spaces.MultiDiscrete(about["nvec"], start=about.get("start"))
    if kind in ("Box", "MultiBinary"):
        shape = tuple(map(int, np.ravel(about["shape" if kind == "Box" else "n"])))
        if math.prod(shape) > _MOST_VALUES:
            raise TypeError(f"an observation of shape {shape} is too large")
        return spaces.Box(0, 1, shape, np.dtype(about.get("dtype", "int8")).type)
    return spaces.Text(1)


def _rows(episode: Arrays, paths: list[str], extra: int = 0) -> np.ndarray:
    n_rows = len(episode["rewards"]) + extra
    for path in paths:
        if len(episode[path]) != n_rows:
            raise TypeError(f"an episode has {len(episode[path])} rows of {path}, not {n_rows}")
    return np.hstack([episode[path].reshape(n_rows, -1).astype(float) for path in paths])


def _start(space: spaces.Space, episode: Arrays, path: str) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _start(part, episode, f"{path}/{key}") for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_start(part, episode, f"{path}/{i}") for i, part in enumerate(space.spaces))
    first = episode[path][0]
    if isinstance(space, spaces.Text):
        return first.decode() if isinstance(first, bytes) else first
    is_jpeg = isinstance(first, bytes) or (
        np.ndim(first) == 1
        and len(space.shape or ()) > 1
        and first[:3].tobytes() == b"\xff\xd8\xff"
    )
    return np.reshape(decode_image(first) if is_jpeg else first, space.shape or ())[()]


def _actions(episodes: list[Arrays]) -> np.ndarray | None:
    if not all("actions" in e and e["actions"].dtype.kind in "biuf" for e in episodes):
        return None
    return np.concatenate([_rows(episode, ["actions"]) for episode in episodes])


def _infos(episodes: list[Arrays]) -> Arrays:
    """Keep the numbers that every step reports. The first row of an info is the reset's."""

    def is_number(episode: Arrays, path: str) -> bool:
        values, n_steps = episode.get(path, np.empty(0)), len(episode["rewards"])
        return values.dtype.kind in "biuf" and values.size == len(values) in (n_steps, n_steps + 1)

    paths = sorted(path for path in episodes[0] if path.startswith("infos/"))
    kept = [path for path in paths if all(is_number(episode, path) for episode in episodes)]
    return {
        path.removeprefix("infos/"): np.concatenate(
            [episode[path].ravel()[-len(episode["rewards"]) :] for episode in episodes], dtype=float
        )
        for path in kept[:MAX_INFO_KEYS]
    }
