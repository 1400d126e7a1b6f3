"""A built-in behaviour's next value from one live step, to the bit as `Behavior` computes it."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mdp_guarantees.envs.spaces import SpaceDomain
from mdp_guarantees.episodes.behavior import Behavior, observation_column
from mdp_guarantees.episodes.features import Encoder

#: From the values so far, the observation, the reward and `info`, to the next value.
Reader = Callable[[list[float], Any, float, Mapping[str, Any] | None], float]

_NUMBERS = (float, int, Real, np.bool_)


def reader_of(behavior: Behavior | None, encoder: Encoder | None) -> Reader:
    """Return the reader of a built-in behaviour, or one that refuses."""
    if behavior is None or behavior.custom or encoder is None:
        return _refuse
    if behavior.name.startswith("obs:"):
        column = observation_column(encoder.domain.observation_names, behavior.name)
        return _component(encoder, column)
    if behavior.name.startswith("info:"):
        return partial(_reported, behavior.name.removeprefix("info:"))
    return {"cumulative_reward": _total, "reward": _reward}[behavior.name]


def after_end(reader: Reader, last: float) -> float:
    """Return the value at every step after termination: rewards are 0 and the state holds."""
    return 0.0 if reader is _reward else last


def as_reward(reward: Any) -> float:
    """Return a reward of any numeric type, or an array of one, as `collect` records it."""
    values = np.asarray(reward)
    if values.size != 1 or values.dtype.kind not in "biuf":
        raise ValueError(f"reward={reward!r:.60} must be one number.")
    return float(values.item())


def needs_values() -> ValueError:
    """Return the refusal of a model that does not know its behaviour."""
    return ValueError(
        "This model was fitted on plain arrays, so it does not know which behavior to follow. "
        "Give each value to Watcher.step_value, or fit it with fit."
    )


def _total(values: list[float], observation: Any, reward: float, info: Any) -> float:
    return values[-1] + reward if values else reward


def _reward(values: list[float], observation: Any, reward: float, info: Any) -> float:
    return reward


def _component(encoder: Encoder, column: int) -> Reader:
    """An observation that is already the recorded vector is read in place, which is quicker."""
    domain = encoder.domain
    flat = isinstance(domain, SpaceDomain) and [part.path for part in domain.parts] == [()]
    layout = None
    if flat and not encoder.records_features:
        layout = np.dtype(domain.dtype), (len(domain.observation_names),)

    def read(values: list[float], observation: Any, reward: float, info: Any) -> float:
        if type(observation) is not np.ndarray or (observation.dtype, observation.shape) != layout:
            observation = encoder.record(observation)
        return float(observation.item(column))

    return read


def _reported(key: str, values: list[float], observation: Any, reward: float, info: Any) -> float:
    value = info.get(key) if info else None
    if not isinstance(value, _NUMBERS):
        raise ValueError(
            f"The model follows info[{key!r}], but step {len(values) + 1} gave {value!r:.60} "
            "there. Every step must report it as a number."
        )
    return float(value)


def _refuse(values: list[float], observation: Any, reward: float, info: Any) -> float:
    raise needs_values()
