"""Whether a Stable-Baselines3 agent needs VecNormalize statistics, and which file holds them.

An agent that lacks its statistics raises no error. It just acts badly.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from mdp_guarantees.errors import warn

_MARK = re.compile(r"[-_.]?vec_?normali[sz]e", re.IGNORECASE)


def was_normalized(model: Any) -> bool | None:
    """Tell from the last observations of training, which SB3 saves; None if they do not tell.

    An on-policy model keeps a raw observation only under VecNormalize. An off-policy one always
    does, and gives itself away only if what it saw lies outside the observation space.
    """
    raw, seen = model._last_original_obs, model._last_obs
    if raw is None:
        return False
    if not hasattr(model, "replay_buffer"):
        return True

    def possible(batch: Any) -> bool:
        space = model.observation_space
        parts = (
            [(space[k], batch[k]) for k in batch] if isinstance(batch, dict) else [(space, batch)]
        )
        return all(
            rows.shape[1:] != part.shape or ((part.low <= rows) & (rows <= part.high)).all()
            for part, rows in parts
            if hasattr(part, "low")
        )

    return True if seen is not None and possible(raw) and not possible(seen) else None


def find(name: str, path: Path, model: Any) -> Path | None:
    """Look where SB3's documentation, its CheckpointCallback and the RL Zoo put statistics."""
    needed = was_normalized(model)
    beside = [*path.parent.glob("*.pkl"), *path.parent.glob("*/vecnormalize.pkl")]
    found = sorted(file for file in beside if _MARK.search(file.stem))
    if needed is False or not (needed or found):
        return None
    found = [file for file in found if _named_after(file, path)] or found
    if len(found) == 1:
        return found[0]
    listed = ", ".join(map(str, found[:5]))
    raise _unsettled(
        name,
        needed,
        f"Several files could hold them: {listed}." if found else "None lie beside it.",
    )


def check_found(name: str, path: Path, file: Path, model: Any, statistics: Any) -> None:
    """Speak up unless the file's name or its content ties it to the agent."""
    if _named_after(file, path) or _saved_together(model, statistics):
        return
    doubt = f"Those in {file} were not saved at the same point in training."
    if not was_normalized(model):
        raise _unsettled(name, None, doubt)
    warn(
        f"{name} is run with the only statistics beside it. {doubt} If they are its own, say so "
        f"with {name}:{file}; if not, name the right file."
    )


def _unsettled(name: str, needed: bool | None, state: str) -> ValueError:
    return ValueError(
        f"{name} {'was' if needed else 'may have been'} trained under VecNormalize, and would "
        f"then act wrongly without its statistics. {state} Name the file from VecNormalize.save, "
        f"as in {name}:vecnormalize.pkl. If its observations were not normalised, give {name}:none."
    )


def _named_after(file: Path, agent: Path) -> bool:
    return _MARK.sub("", file.stem) == agent.stem or file.parent == agent.with_suffix("")


def _saved_together(model: Any, statistics: Any) -> bool:
    """Both files hold the last observation of training: one raw, the other as it was seen."""

    def values(observation: Any) -> np.ndarray:
        parts = observation.values() if isinstance(observation, dict) else [observation]
        return np.sort(np.concatenate([np.ravel(part) for part in parts]))

    raw, seen = getattr(statistics, "old_obs", None), model._last_obs
    if raw is None or seen is None:
        return False
    ours, theirs = values(statistics.normalize_obs(raw)), values(seen)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-4)
