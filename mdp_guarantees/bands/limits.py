"""Known limits of a behaviour, which clip a band at no cost in coverage."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.conformal.envelope import Bounds
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.source import Source

#: None, or a lower and an upper limit.
BoundsLike = Sequence[ArrayLike | None] | None


def resolve_bounds(
    bounds: BoundsLike, shape: tuple[int, ...], source: Source | None, behaviors: Sequence[Behavior]
) -> Bounds:
    """Return the limits that were given, or else a built-in scenario's own, or else none.

    Args:
        shape: Of each limit: (horizon,), or (horizon, k) for a joint band.
    """
    if bounds is None:
        limits = np.full((2, shape[0], max(len(behaviors), *shape[1:], 1)), np.inf)
        limits[0] = -np.inf
        for index, behavior in enumerate(behaviors):
            if source and not (source.altered or behavior.custom):
                own = source.encoder.domain.bounds(behavior.name, shape[0])
                limits[..., index] = limits[..., index] if own is None else own
        return limits[0].reshape(shape), limits[1].reshape(shape)
    try:
        lower, upper = (
            np.broadcast_to(np.array(default if limit is None else limit, dtype=float), shape)
            for limit, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        if (lower <= upper).all():
            return lower.copy(), upper.copy()
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"bounds={bounds!r:.80} must be (lower, upper) with lower <= upper. Each is a number, "
        f"None, or {shape[-1]} numbers, one for each {'behavior' if shape[1:] else 'step'}."
    )


def check_within(behaviors: np.ndarray, bounds: Bounds) -> None:
    """Refuse episodes that contradict the limits: clipping would then break the guarantee."""
    outside = (behaviors < bounds[0]) | (behaviors > bounds[1])
    if outside.any():
        episode, *place = np.argwhere(outside)[0]
        value, lower, upper = (one[tuple(place)] for one in (behaviors[episode], *bounds))
        raise ValueError(
            f"Episode {episode} has the value {value:.10g} at step {place[0] + 1}, outside the "
            f"bounds [{lower:g}, {upper:g}]. Bounds must be limits that no episode can pass: "
            "widen them or leave them out."
        )
