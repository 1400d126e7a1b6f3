"""The river's fixed policies. Each maps states (n, edges, slots) to actions (n,)."""

from collections.abc import Callable

import numpy as np

from mdp_guarantees.envs.tamarisk import exact
from mdp_guarantees.envs.tamarisk.dynamics import (
    EMPTY,
    ERADICATE_PLANT,
    INVADED,
    PLANT,
    River,
    count,
)

BatchPolicy = Callable[[River, np.ndarray, np.random.Generator], np.ndarray]


def optimal(river: River, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Minimise the discounted cost."""
    return exact.optimal_actions(river.settings)[exact.state_numbers(states)]


def rule_of_thumb(river: River, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replant invaded edges, upstream first; while any is left, spare budget plants empty ones."""
    invaded = count(states, INVADED) > 0
    plantable = (count(states, EMPTY) > 0) & ~invaded & invaded.any(axis=1, keepdims=True)
    edges = river.settings.edges
    upstream = 1 + np.arange(edges)
    worth = np.hstack(
        [
            np.where(invaded, edges + upstream, -1),
            np.where(plantable, upstream, -1),
        ]
    )
    does = np.hstack([river.actions == ERADICATE_PLANT, river.actions == PLANT])
    return (worth.astype(np.float32) @ does.T).argmax(axis=1)


def random(river: River, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose evenly among the actions that apply."""
    applying = river.action_mask(states).cumsum(axis=1, dtype=np.int32)
    return (applying > rng.integers(applying[:, -1])[:, None]).argmax(axis=1)


def do_nothing(river: River, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Leave the river alone."""
    return np.zeros(len(states), dtype=int)


POLICIES: dict[str, BatchPolicy] = {
    "optimal": optimal,
    "rule-of-thumb": rule_of_thumb,
    "random": random,
    "do-nothing": do_nothing,
}
