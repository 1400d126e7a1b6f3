"""Following episodes step by step, with no env."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.conformal.envelope import Band, is_inside
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.errors import warn
from mdp_guarantees.operations.forecast.forecaster import Forecaster
from mdp_guarantees.operations.monitor.corridor import Corridor, Corridors
from mdp_guarantees.operations.monitor.drift import DriftDetector
from mdp_guarantees.operations.monitor.identity import warn_if_other_policy
from mdp_guarantees.operations.monitor.readers import after_end, as_reward, needs_values, reader_of
from mdp_guarantees.operations.monitor.status import Alarm, Status
from mdp_guarantees.operations.unfinished import (
    Trace,
    as_of,
    check_knowable,
    check_knowable_unseen,
    known_values,
    looks_ahead,
)

_PLAIN = (float, int)


class Watcher:
    """Checks each step of an episode against a model's band, for a robot or a service.

    An episode raises an alarm exactly if `evaluate` would count it as a miss. So if episodes are
    drawn like the calibration episodes, the share that raise one is the model's: at most delta.

    Args:
        policy: The policy in use. It is only compared with the model's, to warn of another.
        forecaster: Keeps `forecast` up to date.
        near_delta: The delta of the narrower band, outside which a trajectory is a near miss:
            0.5, 0.2 or 0.1. By default, the next above the model's own.
        drift_false_alarm_rate: The chance of ever declaring drift when nothing has changed.
        seed: Breaks ties between scores in the test for drift.

    Attributes:
        drift: The `DriftDetector`, which sees every episode that takes a step.
        forecast: The forecaster's latest band for this episode, shape (1, horizon), or None.
    """

    def __init__(
        self,
        model: Model,
        *,
        policy: Any = None,
        forecaster: Forecaster | None = None,
        near_delta: float | None = None,
        drift_false_alarm_rate: float = 0.01,
        seed: int = 0,
    ) -> None:
        self._model = parts = parts_of(model)
        self._horizon, self._source, self._behavior = (
            parts.horizon,
            parts.card.source,
            next(iter(parts.card.behaviors), None),
        )
        if parts.n_joint:
            raise ValueError("A watcher follows one behavior. Fit a band on that one alone.")
        self._corridors = Corridors(parts, near_delta)
        self.drift = DriftDetector(model, false_alarm_rate=drift_false_alarm_rate, seed=seed)
        self.forecast: Band | None = None
        self._forecaster = forecaster
        if forecaster is not None and not (
            isinstance(forecaster, Forecaster)
            and forecaster.horizon == self._horizon
            and self._source
        ):
            raise ValueError(
                "forecaster must come from fit_forecaster and the model from fit, both with a "
                f"horizon of {self._horizon}."
            )
        if forecaster and self._source and forecaster._card.source:
            forecaster._card.source.warn_if_other(self._source)
        self._guaranteed = parts.spec.record.guaranteed
        if self._behavior and self._source:
            if self._behavior.custom:
                parts.check_functions()
            check_knowable_unseen(self._behavior, self._source, self._horizon)
            self._guaranteed &= not warn_if_other_policy(self._source, policy)
        if not parts.spec.record.guaranteed:
            warn(f"{model.method} has no guarantee, so false alarms are not bounded. Fit another.")
        self._read = reader_of(self._behavior, parts.card.encoder)
        self._corridor: Corridor
        self._trace: Trace | None = None
        self._edges: list[list[float]] = []
        self._values: list[float] = []
        self._step, self._open, self._near = 0, False, False
        self._alarm: Alarm | None = None

    @property
    def near_delta(self) -> float | None:
        """The delta of the narrower band; None if the model has none."""
        return self._corridors.near_delta

    @property
    def band(self) -> Band | None:
        """This episode's band, shape (1, horizon); None before the first reset."""
        return self._corridor.band if self._edges else None

    def reset(self, observation: Any, *, group: Any = None) -> Status:
        """Begin an episode. One that is still running is taken to have been cut short.

        Args:
            observation: The first observation; for a model from `fit_arrays`, a row of features.
            group: The start's label, if the model was fitted with labels.
        """
        self._abandon()
        self._edges = []
        start = self._model.card.starts([observation])
        (self._corridor,) = self._corridors.of(start, None if group is None else [group])
        if self._source and (self._forecaster or (self._behavior and self._behavior.custom)):
            self._trace = Trace(self._source, self._horizon, start[0], observation)
        if self._forecaster:
            self.forecast = self._forecaster.predict([observation])
        self._edges, self._values = self._corridor.edges.T.tolist(), []
        self._step, self._open, self._near, self._alarm = 0, True, False, None
        return self._status(0, None, False, None)

    def step(
        self,
        observation: Any,
        reward: Any,
        *,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        action: Any = None,
    ) -> Status:
        """Take in what one step gave. `info` and `action` matter only if the behaviour uses them.

        At termination the remaining steps are checked too, with no reward and the state held.
        Truncation ends the episode with its remaining steps unknown.
        """
        if not self._open:
            return self._idle()
        reward = float(reward) if isinstance(reward, _PLAIN) else as_reward(reward)
        if self._trace is not None:
            self._trace.add(observation, reward, info, action)
            if self._forecaster and self._step + 1 in self._forecaster.steps:
                self._reissue(self._forecaster, self._trace.episodes(bool(terminated)))
            if self._behavior and self._behavior.custom:
                values = self._recomputed(self._behavior, self._trace.episodes(bool(terminated)))
                if terminated:
                    return self._finish(values)
                return self._advance(float(values[self._step]), truncated)
        value = self._read(self._values, observation, reward, info)
        if not terminated:
            return self._advance(value, truncated)
        values = np.full(self._horizon, after_end(self._read, value))
        values[: self._step + 1] = [*self._values, value]
        return self._finish(values)

    def step_value(self, value: float) -> Status:
        """Take in the behaviour's next value itself, as a model from `fit_arrays` needs.

        If the episode ends early, go on giving the values that the fit's arrays were padded with.
        """
        if self._trace is not None:
            raise ValueError("A forecaster or a behavior function needs whole steps. Call step.")
        if not isinstance(value, Real | np.bool_):
            raise ValueError(f"value={value!r:.60} must be one number.")
        return self._advance(float(value), False) if self._open else self._idle()

    def replay(self, episodes: Episodes, *, groups: Any = None) -> list[Status]:
        """Follow recorded episodes in order, and return the status in which each ended.

        An episode that was truncated is judged on the steps that it has, and one that is longer
        than the horizon, up to the horizon. Episodes that the fit saw are refused.
        """
        episodes, card, horizon = as_episodes(episodes), self._model.card, self._horizon
        if self._behavior is None:
            raise needs_values()
        foreign = card.check_held_out(episodes)
        starts = card.starts(episodes)
        episodes = as_of(card.aligned(episodes), min(episodes.horizon, horizon), horizon)
        check_knowable(self._behavior, episodes[:20])
        behaviors = known_values(self._behavior, episodes)
        self._abandon()
        statuses = []
        for corridor, values, length, terminated in zip(
            self._corridors.of(starts, groups),
            behaviors,
            episodes.lengths.tolist(),
            episodes.terminated,
            strict=True,
        ):
            known = horizon if terminated else length
            first_exit, near, _ = corridor.judge(values, 0, known)
            alarm = None if first_exit is None else corridor.alarm(values, first_exit, length)
            margin = corridor.judge(values, length - 1, known)[2]
            self.drift._add(corridor.score(values, known), complete=known == horizon)
            statuses.append(self._status(length, margin, near, alarm))
        return [replace(status, guaranteed=False) for status in statuses] if foreign else statuses

    def _advance(self, value: float, truncated: bool) -> Status:
        """The path of nearly every step, which therefore stays clear of NumPy."""
        lower, upper, near_lower, near_upper = self._edges[self._step]
        self._values.append(value)
        self._step += 1
        if self._alarm is None:
            if not is_inside(lower, value, upper):
                self._alarm = self._corridor.alarm(self._so_far(), self._step - 1, self._step)
            elif not self._near:
                self._near = not is_inside(near_lower, value, near_upper)
        if truncated or self._step == self._horizon:
            self._close(self._so_far(), self._step)
        return self._status(self._step, min(value - lower, upper - value), self._near, self._alarm)

    def _finish(self, values: np.ndarray) -> Status:
        """Check a terminating step and the padded ones after it."""
        first_exit, near, margin = self._corridor.judge(values, self._step, self._horizon)
        self._step += 1
        if self._alarm is None and first_exit is not None:
            self._alarm = self._corridor.alarm(values, first_exit, self._step)
        self._near |= near
        self._close(values, self._horizon)
        return self._status(self._step, margin, self._near, self._alarm)

    def _abandon(self) -> None:
        if self._open and self._step:
            self._close(self._so_far(), self._step)
        self._open = False

    def _close(self, values: np.ndarray, known: int) -> None:
        self._open = False
        self.drift._add(self._corridor.score(values, known), complete=known == self._horizon)

    def _so_far(self) -> np.ndarray:
        values = np.zeros(self._horizon)
        values[: self._step] = self._values
        return values

    def _status(self, step: int, margin: float | None, near: bool, alarm: Alarm | None) -> Status:
        inside, drifted = alarm is None, self.drift.drifted_at is not None
        return Status(step, inside, margin, near and inside, alarm, self._guaranteed, drifted)

    def _idle(self) -> Status:
        if not self._edges:
            raise ValueError("No episode has begun. Call reset with the first observation.")
        self._step += 1
        status = self._status(self._step, None, self._near, self._alarm)
        return replace(status, inside=False if self._alarm else None, guaranteed=False)

    def _reissue(self, forecaster: Forecaster, so_far: Episodes) -> None:
        """A value that is not a number must raise an alarm, not an error, so it ends forecasts."""
        usable = np.isfinite(so_far.rewards).all() and np.isfinite(so_far.observations).all()
        self.forecast = forecaster.predict(so_far, step=self._step + 1) if usable else None

    def _recomputed(self, behavior: Behavior, so_far: Episodes) -> np.ndarray:
        """Call a user's function, which must stand by every value that it gave before."""
        values = known_values(behavior, so_far)[0]
        if not np.array_equal(values[: self._step], self._values, equal_nan=True):
            raise looks_ahead(behavior, f"step {self._step + 1} changed an earlier value")
        return values
