"""Recorded episodes against their bands, judged as live ones are."""

from collections.abc import Iterator

import numpy as np

from mdp_guarantees.bands.parts import Parts
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.record import Episodes, truncation
from mdp_guarantees.operations.monitor.corridor import Corridors, Seen, Standing
from mdp_guarantees.operations.monitor.readers import needs_values
from mdp_guarantees.operations.unfinished import as_of, check_knowable, known_values


def judge_recorded(
    corridors: Corridors, episodes: Episodes, groups: np.ndarray, stopped: np.ndarray
) -> Iterator[tuple[Standing, tuple[float, float]]]:
    """Yield how each episode ended, and the range of its score.

    Args:
        groups: Each one's place among the model's groups.
        stopped: Those that may have been stopped for a reason that no episode of the fit was.
    """
    model, card = corridors.model, corridors.model.card
    if not card.behaviors:
        raise needs_values()
    starts = card.starts(episodes)
    episodes = as_of(card.aligned(episodes), min(episodes.horizon, model.horizon), model.horizon)
    each = [_values(behavior, episodes, model) for behavior in card.behaviors]
    values, unseen = (np.stack(part, axis=-1) for part in zip(*each, strict=True))
    unseen |= card.unscored(episodes.lengths, model.horizon)
    slack = card.slack(episodes, values)
    rounded = bool(slack.any())
    for row, corridor in enumerate(corridors.of(starts, groups)):
        seen = Seen(
            values[row].ravel(),
            int(episodes.lengths[row]),
            unseen[row].ravel() if unseen[row].any() else None,
            slack[row].ravel() if rounded else None,
        )
        standing = corridor.judge(seen, cut=True)
        yield standing, corridor.score_range(seen, standing.alarm, stopped=bool(stopped[row]))


def _values(behavior: Behavior, episodes: Episodes, model: Parts) -> tuple[np.ndarray, np.ndarray]:
    """Return the values (n, horizon), with 0 where there is none, and where that is."""
    if not behavior.custom:
        values = behavior(episodes, "miss")
        return np.nan_to_num(values), np.isnan(values)
    if model.spec.cut is None and truncation(episodes):
        check_knowable(behavior, episodes[:20])
    values, steps = known_values(behavior, episodes), np.arange(model.horizon)
    lengths = episodes.lengths[:, None]
    lacks_last = np.isnan(episodes.observations[:, -1]).any(axis=1) & episodes.source.logged
    unseen = (steps >= lengths) & ~episodes.terminated[:, None]
    unseen |= (steps >= lengths - 1) & lacks_last[:, None] & np.isnan(values)
    return np.where(unseen, 0, values), unseen
