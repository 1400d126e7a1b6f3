"""Logs that are flat arrays with the episodes end to end: D4RL's layout, and imitation's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp_guarantees.episodes.collection.rollout import MAX_INFO_KEYS
from mdp_guarantees.episodes.logs.endings import FLAGS, read_endings
from mdp_guarantees.episodes.logs.log import Log, domain_of, listing
from mdp_guarantees.episodes.logs.roles import SYNONYMS, Named, how_to_name, no_steps
from mdp_guarantees.episodes.logs.stores import Store
from mdp_guarantees.files.columns import name_key

_IMITATION = {"obs", "acts", "indices", "terminal"}
_IMITATION_CAVEAT = (
    "imitation's terminal flag is also true for time-outs, so an episode that stops early is "
    "taken to have terminated, with no reward after that."
)
_NO_TIMEOUTS = (
    "The log marks no time-outs, so an episode that was cut off is joined to the next one. If "
    "there were any, add a timeouts array."
)


def read_arrays(store: Store, form: str, named: Named) -> Log:
    """Read an npz or HDF5 file of flat arrays."""
    path, shapes = store.path, store.shapes()
    if {"results", "ep_lengths"} <= shapes.keys():
        raise no_steps(path, "an evaluation file")
    names = _find_arrays(path, shapes, named)
    rewards = _flat(path, names["reward"], store.read(names["reward"])).astype(float)
    if len(rewards) == 0:
        raise ValueError(f"{path} has no steps. Give a log with at least one episode.")

    def per_step(role: str) -> np.ndarray:
        if shapes[names[role]][:1] != rewards.shape:
            raise _misfit(path, names[role], shapes[names[role]], len(rewards))
        return store.read(names[role])

    raw = store.read(names["obs"])
    after = per_step("next_obs") if "next_obs" in names else None
    if shapes.keys() >= _IMITATION:
        form = "imitation's npz"
        indices = store.read("indices")
        lengths = np.diff([0, *indices, len(rewards)])
        if not (lengths >= 1).all() or (lengths % 1).any() or shapes["terminal"] != lengths.shape:
            raise ValueError(f"{path}: indices and terminal do not fit the rewards. Save it again.")
        lengths = lengths.astype(np.int64)
        terminated, _ = read_endings(lengths, {"done": store.read("terminal").astype(bool)})
        caveat = _IMITATION_CAVEAT
        names = {"episode": "indices", "done": "terminal"} | names
        del names["terminated"]
    else:
        marks = {r: _flat(path, names[r], per_step(r)) for r in (*FLAGS, "episode") if r in names}
        lengths, terminated, caveat = _split(path, names, marks, raw, after)
    observations = _observations(path, names["obs"], raw, after, lengths)
    actions = per_step("action").reshape(len(rewards), -1) if "action" in names else None
    infos = [
        name
        for name, shape in shapes.items()
        if shape == rewards.shape and name not in names.values()
    ][:MAX_INFO_KEYS]
    return Log(
        form=form,
        understood=names | ({"info": listing(infos)} if infos else {}),
        rewards=rewards,
        lengths=lengths,
        terminated=terminated,
        actions=actions,
        infos={name.removeprefix("infos/"): store.read(name).astype(float) for name in infos},
        caveat=caveat,
        **observations,
    )


def _find_arrays(path: str, shapes: Mapping[str, Any], named: Named) -> dict[str, str]:
    keys = {name_key(name): name for name in shapes}
    names = {}
    for role, usual in SYNONYMS.items():
        wanted = named.get(role, usual)
        if role in named and len(wanted) > 1:
            raise ValueError(f"{path} is not a table: name one array for {role}.")
        found = [keys[name_key(name)] for name in wanted if name_key(name) in keys]
        if found and role != "step":
            names[role] = found[0]
        elif not found and (role in ("reward", "obs") or named.get(role)):
            raise ValueError(
                f"{path} has no array of numbers named {(wanted or usual)[0]!r}. It has: "
                f"{listing(list(shapes)) or 'none'}. Pickled arrays are never read. "
                f"{how_to_name(role).replace('NAME,NAME', 'NAME')}"
            )
    return names


def _flat(path: str, name: str, values: np.ndarray) -> np.ndarray:
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"{path}: {name} has shape {values.shape}, but must hold one number for each step, "
            "with the episodes end to end."
        )
    return values.ravel()


def _split(
    path: str,
    names: Mapping[str, str],
    marks: Mapping[str, np.ndarray],
    before: np.ndarray,
    after: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return lengths, `terminated` and a caveat, from flags and episode ids for each step."""
    if not marks:
        raise ValueError(
            f"{path} has no terminals, timeouts or dones array to mark where episodes end. "
            f"{how_to_name('terminated')}"
        )
    flags = {role: values == 1 for role, values in marks.items() if role in FLAGS}
    for role, flag in flags.items():
        if (wrong := ~flag & (marks[role] != 0)).any():
            raise ValueError(
                f"{path}: {names[role]}[{wrong.argmax()}] is {marks[role][wrong][0]}, but must be "
                "true, false, 1 or 0."
            )
    ends = np.zeros(len(next(iter(marks.values()))), dtype=bool)
    for flag in flags.values():
        ends |= flag
    unmarked = marks.keys() == {"terminated"}
    if "episode" in marks:
        changes = marks["episode"][1:] != marks["episode"][:-1]
        if (ends[:-1] & ~changes).any() or changes.sum() >= len(np.unique(marks["episode"])):
            raise ValueError(
                f"{path}: an episode in {names['episode']} goes on after its end, or is in "
                "pieces. Put each episode's steps together, under an id of its own."
            )
        ends[:-1] = changes
    elif unmarked and after is not None and after.shape == before.shape:
        # A reset shows as a step whose outcome is not the next step's observation.
        ends[:-1] |= (after[:-1] != before[1:]).reshape(len(ends) - 1, after[0].size).any(axis=1)
        unmarked = False
    ends[-1] = True
    lasts = np.flatnonzero(ends)
    lengths = np.diff(lasts, prepend=-1)
    terminated, caveat = read_endings(lengths, {role: flag[lasts] for role, flag in flags.items()})
    return lengths, terminated, _NO_TIMEOUTS if unmarked else caveat


def _observations(
    path: str, name: str, raw: np.ndarray, after: np.ndarray | None, lengths: np.ndarray
) -> dict[str, Any]:
    """Tell one observation for each step from one more for each episode, by their number."""
    n_steps, lasts = int(lengths.sum()), np.cumsum(lengths) - 1
    if raw.shape[:1] == (n_steps + len(lengths),):
        final_rows = lasts + np.arange(1, len(lengths) + 1)
        raw, finals = np.delete(raw, final_rows, axis=0), raw[final_rows]
    elif raw.shape[:1] == (n_steps,) and raw.size:
        finals = after[lasts] if after is not None and after.shape == raw.shape else None
    else:
        raise _misfit(path, name, raw.shape, n_steps)
    kind = raw.dtype if raw.dtype in (np.uint8, np.float32) else np.dtype(float)
    domain = domain_of(spaces.Box(0, 1, raw.shape[1:], kind.type))
    starts = raw[lasts - lengths + 1]
    return {
        "domain": domain,
        "observations": raw.reshape(n_steps, -1),
        "finals": None if finals is None else finals.reshape(len(lengths), -1),
        "raw_start": starts.__getitem__,
    }


def _misfit(path: str, name: str, shape: tuple[int, ...], n_steps: int) -> ValueError:
    return ValueError(
        f"{path}: {name} has shape {shape}, which does not fit the {n_steps:,} rewards. It must "
        "have a row for each step."
    )
