"""Noticing, across episodes, that the world or the policy has changed."""

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.episodes.record import Episode, Episodes, as_episodes
from mdp_guarantees.errors import check_count
from mdp_guarantees.operations.monitor.martingale import Martingale
from mdp_guarantees.stats.levels import check_probability, percent


class DriftDetector:
    """Says when episodes have stopped scoring like a model's calibration episodes.

    If nothing changes, the chance that it ever says so is at most `false_alarm_rate`, however
    long it runs. That chance is over the calibration episodes, the new ones and the seed. Every
    `Monitor` and `Watcher` has one, as `.drift`; make your own for finished episodes.

    Attributes:
        drifted_at: The episode, counted from 1, at which drift was declared, or None.
        changed_at: An estimate, with no guarantee, of the first changed episode, or None.
    """

    def __init__(self, model: Model, *, false_alarm_rate: float = 0.01, seed: int = 0) -> None:
        self._parts = parts_of(model)
        self.false_alarm_rate = check_probability("false_alarm_rate", false_alarm_rate)
        self.drifted_at: int | None = None
        self.changed_at: int | None = None
        # A stream of its own: the same seed may have shuffled the calibration episodes.
        rng = np.random.default_rng([check_count("seed", seed, least=0), *b"drift"])
        self._martingale = Martingale(self._parts.level(model.delta).scores, rng)

    @property
    def drifted(self) -> bool:
        """Whether drift has been declared. It stays so: refit, and start a new detector."""
        return self.drifted_at is not None

    @property
    def n_episodes(self) -> int:
        """How many episodes it has seen."""
        return self._martingale.n_scores

    @property
    def evidence(self) -> float:
        """The martingale. It starts at 1, and reaching 1 / false_alarm_rate declares drift."""
        return self._martingale.fortune

    def __repr__(self) -> str:
        return f"<DriftDetector. {self}>"

    def __str__(self) -> str:
        if not self.drifted:
            return (
                f"No drift in {self.n_episodes:,} episode(s). The evidence of a change starts at 1 "
                f"and is now {self.evidence:.2g}; {1 / self.false_alarm_rate:g} would mean drift."
            )
        return (
            f"Drift at episode {self.drifted_at:,}: the starts, the world or the policy changed, "
            f"near episode {self.changed_at:,}. Refit on episodes from after that. With no change, "
            f"the chance of ever saying this is at most {percent(self.false_alarm_rate)}."
        )

    def update(self, episodes: Episodes | Episode) -> bool:
        """Take in finished episodes, each once and in the order run. Returns `drifted`."""
        parts, episodes = self._parts, as_episodes(episodes)
        parts.card.check_held_out(episodes)
        scores = parts.step_scores(parts.card.starts(episodes), *parts.behaviors(episodes))
        for score in scores.max(axis=1).tolist():
            self._add(score, complete=True)
        return self.drifted

    def _add(self, score: float, *, complete: bool) -> None:
        self._martingale.update(score, complete=complete)
        if not self.drifted and self.evidence >= 1 / self.false_alarm_rate:
            self.drifted_at, self.changed_at = self.n_episodes, self._martingale.change_point
