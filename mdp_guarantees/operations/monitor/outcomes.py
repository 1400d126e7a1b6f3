"""How finished episodes did against all that watches them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.operations.monitor.corridor import Corridors, Standing
from mdp_guarantees.operations.monitor.guards import FOREIGN, Guards
from mdp_guarantees.operations.monitor.recorded import judge_recorded


class Outcome(NamedTuple):
    """One finished episode, as the tests for drift and a replay need it.

    Attributes:
        scores: The least and the most that it would have scored against the band.
        accepted: No gate rejects its start.
    """

    standing: Standing
    scores: tuple[float, float] | None
    accepted: bool = True
    caveat: str = ""


def outcomes_of(
    guards: Guards, corridors: Corridors | None, episodes: Episodes, groups: ArrayLike | None
) -> list[Outcome]:
    """Judge recorded episodes. Any that a fit saw are refused."""
    foreign = [card.check_held_out(episodes) for card in guards.cards]
    features = [card.starts(episodes) for card in guards.cards]
    accepted, caveats = guards.admit(episodes, features)
    assert corridors
    index = corridors.model.group_index(features[0], groups)
    judged = judge_recorded(corridors, episodes, index, np.zeros(len(episodes), dtype=bool))
    return [
        Outcome(standing, scores, accepted[row], FOREIGN if any(foreign) else caveats[row])
        for row, (standing, scores) in enumerate(judged)
    ]
