"""Looking through the wrappers of an env or a vector env."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, Union

import gymnasium as gym

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

VectorLike: TypeAlias = Union[gym.vector.VectorEnv, "VecEnv"]


def is_vector(env: object) -> TypeGuard[VectorLike]:
    """Say whether `env` is a vector env, without importing Stable-Baselines3."""
    module = sys.modules.get("stable_baselines3.common.vec_env.base_vec_env")
    return isinstance(env, (gym.vector.VectorEnv, *([module.VecEnv] if module else [])))


def layers(env: object) -> Iterator[object]:
    """Yield an env and all that it wraps, down to the first sub-env where that is at hand."""
    while env is not None:
        yield env
        own = vars(env)
        inner = own.get("venv", own.get("env"))
        inner = own["envs"][0] if inner is None and isinstance(own.get("envs"), list) else inner
        env = inner if isinstance(inner, gym.Env) or is_vector(inner) else None


def is_stock(env: object) -> bool:
    """Say whether an env or a wrapper is Gymnasium's own or this package's."""
    return type(env).__module__.startswith(("gymnasium.", "mdp_guarantees."))


def refuse_learning(env: object) -> None:
    """Refuse normalising wrappers while each episode changes them for the next."""
    for layer in layers(env):
        own = vars(layer)
        if own.get("_update_running_mean") or own.get("update_running_mean"):
            raise ValueError(
                f"The wrapper {type(layer).__name__} learns from each episode, so the episodes "
                "would not be independent. Give a function (--wrapper file.py:name) that applies "
                "it, restores its statistics and sets update_running_mean = False."
            )
        if own.get("norm_reward") or (own.get("training") and own.get("norm_obs")):
            raise ValueError(
                "This VecNormalize learns from each episode, so the episodes would not be "
                "independent, or it rescales the rewards. Set its training = False and "
                "norm_reward = False."
            )
