"""One issue of a forecast: what is known at its step, and the envelope for the rest."""

from dataclasses import dataclass, replace

import numpy as np

from mdp_guarantees.conformal.envelope import Envelope
from mdp_guarantees.conformal.tight import TightShape
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.features import check_finite
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.operations.unfinished import as_of, known_values


@dataclass(frozen=True, eq=False)
class Situation:
    """What is known of episodes after some steps. Nothing later has touched it.

    Attributes:
        running: Which episodes have not terminated, shape (n,).
        features: The state of each running episode, shape (n_running, d).
        values: The behaviour, (n, horizon): up to the step, and for an ended episode, all of it.
    """

    running: np.ndarray
    features: np.ndarray
    values: np.ndarray

    @classmethod
    def at_start(cls, starts: np.ndarray, horizon: int) -> "Situation":
        """Only the start features are known."""
        return cls(np.ones(len(starts), dtype=bool), starts, np.zeros((len(starts), horizon)))

    @classmethod
    def after(cls, step: int, episodes: Episodes, behavior: Behavior, horizon: int) -> "Situation":
        """The observation, the last reward and the behaviour's value are the state."""
        if episodes.observations.shape[1] == 1:
            raise ValueError(
                "A forecast needs every step's observation, but these episodes were too large to "
                "keep them (over 1 GiB). Use fewer, or a features function."
            )
        known = as_of(episodes, min(step, episodes.horizon), horizon)
        running = ~known.terminated
        if (cut := running & (known.lengths < step)).any():
            raise ValueError(
                f"Episode {cut.argmax()} was truncated after {known.lengths[cut][0]} steps, so it "
                f"has no state at step {step}. Forecast from an earlier step."
            )
        values = known_values(behavior, known)
        unknown = running[:, None] & (np.arange(horizon) >= step)
        values = np.where(unknown, 0, values)
        check_finite(f"The behavior {behavior.name}", values)
        observed = np.where(running[:, None], known.observations[:, step], 0)
        check_finite(f"The observation after step {step}", observed, "value", first=0)
        state = np.empty((0, 0))
        if running.any():
            seen = known.source.encoder.domain.features(known.observations[running, step])
            state = np.column_stack(
                [seen, known.rewards[running, step - 1], values[running, step - 1]]
            )
        return cls(running, state, values)


@dataclass(frozen=True, eq=False)
class Stage:
    """The forecast that is issued after `step` steps, for columns `step` on.

    Attributes:
        relative: The shape predicts the change from the value reached, not the value itself.
        scale: The unit of this stage's scores, which puts all stages on one footing.
    """

    step: int
    shape: TightShape
    relative: bool
    scale: float

    def envelope(self, situation: Situation) -> Envelope:
        """Return the envelope of each running episode, in which beta is the shared one."""
        if situation.features.shape[1] != self.shape.n_features:
            raise ValueError("The forecaster does not fit these observations. Fit it again.")
        raw = self.shape.envelope(situation.features)
        base = situation.values[situation.running, self.step - 1, None] if self.relative else 0.0
        return replace(
            raw,
            lower=raw.lower + base,
            upper=raw.upper + base,
            median=raw.median + base,
            lower_scale=raw.lower_scale * self.scale,
            upper_scale=raw.upper_scale * self.scale,
        )

    def scores(self, situation: Situation, behaviors: np.ndarray) -> np.ndarray:
        """Return the least beta that holds the rest of each episode; -inf if it has ended."""
        scores = np.full(len(behaviors), -np.inf)
        if situation.running.any():
            rest = behaviors[situation.running, self.step :]
            scores[situation.running] = self.envelope(situation).step_scores(rest).max(axis=1)
        return scores
