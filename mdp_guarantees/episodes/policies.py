"""Every kind of policy that users bring, behind one interface."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from mdp_guarantees.envs.scenario import own_domain
from mdp_guarantees.episodes.fingerprint import fingerprint
from mdp_guarantees.errors import suggestion
from mdp_guarantees.files.references import Reference, name_of, resolve

#: Chooses an action from the observation and the last `info`, for one episode.
Actor = Callable[[Any, dict[str, Any]], Any]


@dataclass(frozen=True)
class Policy:
    """A policy that can be sent to a worker.

    Attributes:
        agent: The user's function or object, a reference to it, or None for a built-in.
        deterministic: What `predict` is told, for an agent that has it.
    """

    name: str
    fingerprint: str
    agent: Any = None
    deterministic: bool | None = None

    def bind(self, env: gym.Env) -> Callable[[np.random.Generator], Actor]:
        """Return a function that begins an episode in `env`, with no memory of any other."""
        agent = resolve(self.agent)
        if agent is None:
            return _built_in(self.name, env)
        if hasattr(agent, "predict"):
            return _predictor(agent, env, bool(self.deterministic))
        takes_rng = "rng" in _parameters(agent)

        def begin(rng: np.random.Generator) -> Actor:
            _forget(agent)
            if takes_rng:
                return lambda observation, _: agent(observation, rng=rng)
            return lambda observation, _: agent(observation)

        return begin


def load_policy(
    policy: Any, env: gym.Env, *, deterministic: bool = True, folder: Path | None = None
) -> Policy:
    """Resolve a built-in name, `file.py:name`, `module:name`, a function or an agent."""
    domain = own_domain(env)
    own = domain.policy_names if domain else ()
    names = list(dict.fromkeys([*own, "random"]))
    choices = f"{', '.join(names)}, file.py:name, module:name or agent.zip"
    if policy is None and not own:
        raise ValueError(f"This env has no default policy. Give policy= or --policy: {choices}.")
    policy = own[0] if policy is None else policy
    if isinstance(policy, str) and ":" not in policy:
        name = policy.strip().lower().replace("_", "-")
        if name not in names:
            raise ValueError(
                f"There is no policy {policy!r}.{suggestion(name, names)} Give {choices}."
            )
        built_in = Policy(name, fingerprint(name))
        built_in.bind(env)  # Refuses a policy that does not suit these settings.
        return built_in
    policy = Reference.parse(policy, folder) if isinstance(policy, str) else policy
    agent = resolve(policy)
    if inspect.isclass(agent) or not (callable(agent) or hasattr(agent, "predict")):
        raise ValueError(
            f"The policy {name_of(policy)} must be a function of the observation, or an object "
            "(not a class) with Stable-Baselines3's predict."
        )
    flag = deterministic if hasattr(agent, "predict") else None
    _forget(agent)
    return Policy(name_of(policy), fingerprint(agent, flag), policy, flag)


def _built_in(name: str, env: gym.Env) -> Callable[[np.random.Generator], Actor]:
    domain = own_domain(env)
    if domain is not None and name in domain.policy_names:
        act = domain.policy(name)
        return lambda rng: lambda observation, _: act(observation, rng)

    space = env.action_space

    def begin(rng: np.random.Generator) -> Actor:
        space.seed(int(rng.integers(2**32)))
        return lambda *_: space.sample()

    return begin


def _predictor(
    agent: Any, env: gym.Env, deterministic: bool
) -> Callable[[np.random.Generator], Actor]:
    parameters = _parameters(agent.predict)

    def begin(rng: np.random.Generator) -> Actor:
        _forget(agent)
        memory = {"state": None, "episode_start": np.array([True]), "deterministic": deterministic}

        def act(observation: Any, info: dict[str, Any]) -> Any:
            options = {name: value for name, value in memory.items() if name in parameters}
            action, memory["state"] = agent.predict(observation, **options)
            memory["episode_start"] = np.array([False])
            return action

        return act

    return begin


def _forget(agent: Any) -> None:
    if callable(getattr(agent, "reset", None)):
        agent.reset()


def _parameters(function: Any) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:
        return set()
