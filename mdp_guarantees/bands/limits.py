"""Known limits of a behaviour, which clip a band at no cost in coverage."""

from typing import Any

import numpy as np

from mdp_guarantees.conformal.envelope import Bounds, is_inside
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.source import Source


def resolve_bounds(
    bounds: Any, horizon: int, source: Source | None = None, behavior: Behavior | None = None
) -> Bounds:
    """Return the limits that were given, or else a built-in scenario's own, or else none."""
    if bounds is None and source and behavior and not (source.altered or behavior.custom):
        bounds = source.encoder.domain.bounds(behavior.name, horizon)
    try:
        lower, upper = (
            np.broadcast_to(np.array(default if limit is None else limit, dtype=float), horizon)
            for limit, default in zip(
                (None, None) if bounds is None else bounds, (-np.inf, np.inf), strict=True
            )
        )
        if (lower <= upper).all():
            return lower.copy(), upper.copy()
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"bounds={bounds!r:.80} must be (lower, upper) with lower <= upper. Each is a number, "
        f"None, or {horizon} numbers, one for each step."
    )


def check_within(behaviors: np.ndarray, bounds: Bounds) -> None:
    """Refuse episodes that contradict the limits: clipping would then break the guarantee."""
    outside = ~is_inside(bounds[0], behaviors, bounds[1])
    if outside.any():
        episode, step = np.argwhere(outside)[0]
        raise ValueError(
            f"Episode {episode} has the value {behaviors[episode, step]:g} at step {step + 1}, "
            f"outside the bounds [{bounds[0][step]:g}, {bounds[1][step]:g}]. Bounds must be limits "
            "that no episode can pass: widen them or leave them out."
        )
