"""Episodes from a file: our own, or a log."""

from collections.abc import Callable
from typing import Any

from mdp_guarantees.episodes.record import Episodes, load_episodes
from mdp_guarantees.files.output import PathLike


def read_episodes(
    path: PathLike,
    *,
    horizon: int | None = None,
    features: Callable[[Any], Any] | str | None = None,
) -> Episodes:
    """Read episodes that `Episodes.save` wrote."""
    episodes = load_episodes(path, features)
    return episodes if horizon is None else episodes.shorten(horizon)
