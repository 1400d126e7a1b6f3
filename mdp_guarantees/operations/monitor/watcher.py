"""Following episodes step by step, with no env."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.bands.model import Model
from mdp_guarantees.conformal.envelope import Band
from mdp_guarantees.envs.tensors import untensored
from mdp_guarantees.episodes.collection.steps import Info, as_number, true_step
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.operations.forecast.forecaster import Forecaster
from mdp_guarantees.operations.gate.gate import Gate
from mdp_guarantees.operations.monitor.corridor import Corridors, Standing
from mdp_guarantees.operations.monitor.drift import DriftDetector
from mdp_guarantees.operations.monitor.following import Follower
from mdp_guarantees.operations.monitor.forecasts import Forecasts
from mdp_guarantees.operations.monitor.guards import DRIFTED, OVER
from mdp_guarantees.operations.monitor.outcomes import Outcome
from mdp_guarantees.operations.monitor.readers import Recorder, as_reward, needs_values
from mdp_guarantees.operations.monitor.status import Status
from mdp_guarantees.operations.monitor.track import Track

_PLAIN = (float, int)


class Watcher:
    """Checks each step of an episode against a model's band, for a robot or a service.

    An episode raises an alarm exactly if `evaluate` would count it as a miss. So if episodes are
    drawn like the calibration episodes, the share that raise one is the model's: at most delta.

    Args:
        gate: The gate whose accepted starts the model was fitted on. An episode from a start that
            it rejects has no guarantee, and does not count towards drift.
        policy: The policy in use. It is only compared with the model's, to warn of another.
        forecaster: Keeps `forecast` up to date.
        near_delta: The delta of the narrower band, outside which a trajectory is a near miss:
            0.5, 0.2 or 0.1. By default, the next above the model's own.
        drift_false_alarm_rate: The chance of ever declaring drift when nothing has changed.
        seed: Breaks ties between scores in the test for drift.

    Attributes:
        drift: The `DriftDetector`, which sees every episode that takes a step.
    """

    def __init__(
        self,
        model: Model,
        *,
        gate: Gate | None = None,
        policy: object = None,
        forecaster: Forecaster | None = None,
        near_delta: float | None = None,
        drift_false_alarm_rate: float = 0.01,
        seed: int = 0,
    ) -> None:
        self.drift = DriftDetector(
            model, gate=gate, false_alarm_rate=drift_false_alarm_rate, seed=seed
        )
        self._guards = guards = self.drift._guards
        parts = guards.model
        self._corridors = Corridors(parts, near_delta) if parts else None
        self._forecasts = None if forecaster is None else Forecasts(forecaster, guards)
        self._standing_caveat = guards.check_live(policy)
        source = guards.cards[0].source
        self._recorder = source and Recorder(source.encoder)
        self._follower = None
        if parts and parts.card.source:
            self._follower = Follower(parts.card.behaviors, parts.card.source, parts.horizon)
        self._track: Track | None = None
        self._horizon, self._step = guards.horizon, 0
        self._begun = self._open = self._accepted = False
        self._caveat = ""

    @property
    def near_delta(self) -> float | None:
        """The delta of the narrower band; None if the model has none."""
        return self._corridors.near_delta if self._corridors else None

    @property
    def band(self) -> Band | None:
        """This episode's band, as `Model.predict` gives it; None before the first reset."""
        return self._track.corridor.band if self._track else None

    @property
    def forecast(self) -> Band | None:
        """The forecaster's latest band for this episode, shape (1, horizon), or None."""
        return self._forecasts.latest if self._forecasts else None

    def reset(self, observation: object, *, group: object = None) -> Status:
        """Begin an episode. One that is still running is taken to have been cut short.

        Args:
            observation: The first observation; for a model from `fit_arrays`, a row of features.
            group: The start's label, if the model was fitted with labels.
        """
        return self._begin(observation, group, "")

    def step(
        self,
        observation: object,
        reward: object,
        *,
        terminated: bool = False,
        truncated: bool = False,
        info: Info | None = None,
        action: object = None,
    ) -> Status:
        """Take in what one step gave. `info` and `action` matter only if a behaviour uses them.

        At termination the remaining steps are checked too, with no reward and the state held.
        Truncation ends the episode with its remaining steps unknown, which raises an alarm only
        if the model was fitted with cut="miss".
        """
        if not self._open:
            return self._idle()
        track, follower = self._track, self._follower
        if track is None or follower is None:
            raise needs_values()
        if isinstance(reward, _PLAIN):
            paid = float(reward)
        else:
            paid = as_reward(reward)
            track.notice(reward)
        ended = terminated or truncated
        if ended and info:
            observation, info = true_step(observation, info, True)
        follower.add(observation, paid, terminated, info, action)
        self._step += 1
        if self._forecasts:
            self._forecasts.add(observation, paid, terminated, info, action)
        if ended or self._step == self._horizon:
            return self._end(track, bool(terminated))
        return self._status(track.check(self._step))

    def step_value(self, value: ArrayLike) -> Status:
        """Take in the behaviour's next value itself, as a model from `fit_arrays` needs.

        A joint band takes one for each behaviour. If the episode ends early, go on giving the
        values that the fit's arrays were padded with.
        """
        model = self._guards.model
        if model is None or self._forecasts or any(one.custom for one in model.card.behaviors):
            raise ValueError("A forecaster or a behavior function needs whole steps. Call step.")
        count, values = max(model.n_joint, 1), [as_number(value)]
        if values[0] is None:
            values = list(map(as_number, np.array(untensored(value), dtype=object).ravel()))
        numbers = [number for number in values if number is not None]
        if not len(numbers) == len(values) == count:
            wanted = "one number" if count == 1 else f"{count} numbers, one for each behavior"
            raise ValueError(f"value={value!r:.60} must be {wanted}.")
        if not (self._open and self._track):
            return self._idle()
        self._track.values += numbers
        self._step += 1
        if self._step == self._horizon:
            return self._end(self._track, False)
        return self._status(self._track.check(self._step))

    def replay(self, episodes: Episodes, *, groups: ArrayLike | None = None) -> list[Status]:
        """Follow recorded episodes in order, and return the status in which each ended.

        An episode is judged on the steps and observations that it has, up to the horizon.
        Episodes that the fit saw are refused.
        """
        episodes = as_episodes(episodes)
        self._guards.check_knowable(episodes)
        outcomes = self.drift._judge(self._corridors, episodes, groups)
        self._leave()
        statuses = []
        for outcome, length in zip(outcomes, episodes.lengths.tolist(), strict=True):
            self.drift._add(outcome)
            (alarm, near, margin), drifted = outcome.standing, self.drift.drifted
            caveat = self._standing_caveat or DRIFTED * drifted or outcome.caveat
            inside = alarm is None
            step = min(length, self._horizon)
            statuses.append(
                Status(step, inside, margin, near and inside, alarm, not caveat, drifted, caveat)
            )
        return statuses

    def _begin(self, observation: object, group: object, caveat: str) -> Status:
        self._leave()
        self._begun, self._track = False, None
        observation = self._recorder.raw(observation) if self._recorder else untensored(observation)
        features = [card.starts([observation]) for card in self._guards.cards]
        (self._accepted,), (of_start,) = self._guards.admit([observation], features)
        if self._corridors:
            model, labels = self._corridors.model, None if group is None else np.array([group])
            (corridor,) = self._corridors.of(features[0], model.group_index(features[0], labels))
            if self._follower:
                self._follower.begin(features[0][0], observation)
            self._track = Track(corridor, self._follower)
            self._track.notice(observation)
        if self._forecasts:
            self._forecasts.begin(observation)
        self._caveat = self._standing_caveat or DRIFTED * self.drift.drifted or of_start or caveat
        self._step, self._begun, self._open = 0, True, True
        return self._status(None)

    def _end(self, track: Track, terminated: bool) -> Status:
        margin = track.end(self._step, terminated=terminated)
        self._close()
        return self._status(margin)

    def _leave(self) -> None:
        if self._open and self._step:
            if self._track:
                self._track.end(self._step, told=False)
            self._close()
        self._open = False

    def _close(self) -> None:
        self._open, track = False, self._track
        assert track
        standing = Standing(track.alarm, track.near, None)
        self.drift._add(Outcome(standing, track.scores, self._accepted))
        if self.drift.drifted:
            self._caveat = self._standing_caveat or DRIFTED

    def _status(self, margin: float | None) -> Status:
        track, caveat, drifted = self._track, self._caveat, self.drift.cause is not None
        assert track
        alarm = track.alarm
        inside = alarm is None
        return Status(
            self._step, inside, margin, track.near and inside, alarm, not caveat, drifted, caveat
        )

    def _idle(self) -> Status:
        if not self._begun:
            raise ValueError("No episode has begun. Call reset with the first observation.")
        self._step += 1
        status = self._status(None)
        return replace(
            status, inside=False if status.alarm else None, guaranteed=False, caveat=OVER
        )
