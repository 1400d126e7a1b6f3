"""The watcher as a Gymnasium wrapper."""

from typing import Any, SupportsFloat

import gymnasium as gym

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.conformal.envelope import Band
from mdp_guarantees.operations.forecast.forecaster import Forecaster
from mdp_guarantees.operations.monitor.drift import DriftDetector
from mdp_guarantees.operations.monitor.identity import warn_if_other_env
from mdp_guarantees.operations.monitor.readers import needs_values
from mdp_guarantees.operations.monitor.watcher import Watcher


class Monitor(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds `info["guarantee"]`, a `Status`, to every reset and step, and changes nothing else.

    The options and the guarantee are those of `Watcher`. It warns if `env` is not the one that
    the model's card names. For a model fitted with labels, give each start's label as
    `reset(options={"group": label})`.
    """

    def __init__(
        self,
        env: gym.Env,
        model: Model,
        *,
        policy: Any = None,
        forecaster: Forecaster | None = None,
        near_delta: float | None = None,
        drift_false_alarm_rate: float = 0.01,
        seed: int = 0,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"env must be one gymnasium.Env, as gym.make gives; got a {type(env).__name__}. "
                "Wrap each env of a vector env separately. With no env, use Watcher."
            )
        parts = parts_of(model)
        if parts.card.source is None:
            raise needs_values()
        parts.check_functions()
        options: dict[str, Any] = {
            "forecaster": forecaster,
            "near_delta": near_delta,
            "drift_false_alarm_rate": drift_false_alarm_rate,
            "seed": seed,
        }
        # The policy is left out of the env's spec, which Gymnasium copies.
        gym.utils.RecordConstructorArgs.__init__(
            self, model=model, **options, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        self._watcher = Watcher(model, policy=policy, **options)
        self._labelled = parts.grouping is not None
        self._watcher._guaranteed &= not warn_if_other_env(parts.card.source, env)

    @property
    def band(self) -> Band | None:
        """This episode's band, shape (1, horizon); None before the first reset."""
        return self._watcher.band

    @property
    def forecast(self) -> Band | None:
        """The forecaster's latest band for this episode, shape (1, horizon), or None."""
        return self._watcher.forecast

    @property
    def drift(self) -> DriftDetector:
        """The test for drift across the episodes so far."""
        return self._watcher.drift

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env, and predict the band from its start."""
        group = None
        if self._labelled and options and "group" in options:
            options = dict(options)
            group = options.pop("group")
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "guarantee": self._watcher.reset(observation, group=group)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and check what it gave."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        status = self._watcher.step(
            observation,
            reward,
            terminated=terminated,
            truncated=truncated,
            info=info,
            action=action,
        )
        return observation, reward, terminated, truncated, {**info, "guarantee": status}
