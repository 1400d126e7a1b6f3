"""Every kind of policy that users bring, behind one interface."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from mdp_guarantees.envs.domain import SetupError
from mdp_guarantees.envs.scenario import own_domain
from mdp_guarantees.episodes.agents.sb3 import SAVED_AGENT, Agent, copy_model, is_model, load_agent
from mdp_guarantees.episodes.collection.fingerprint import fingerprint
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
        if isinstance(agent, Agent) or hasattr(agent, "predict"):
            return _predictor(self.name, agent, env, bool(self.deterministic))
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
    """Resolve a built-in name, `file.py:name`, `module:name`, `agent.zip`, or the thing itself."""
    domain = own_domain(env)
    own = domain.policy_names if domain else ()
    names = list(dict.fromkeys([*own, "random"]))
    choices = f"{', '.join(names)}, file.py:name, module:name or agent.zip"
    if policy is None and not own:
        raise ValueError(f"This env has no default policy. Give policy= or --policy: {choices}.")
    policy = own[0] if policy is None else policy
    policy = os.fspath(policy) if isinstance(policy, os.PathLike) else policy
    if isinstance(policy, str) and SAVED_AGENT.fullmatch(policy):
        return _of_sb3(*load_agent(policy, folder), deterministic)
    if isinstance(policy, str) and ":" not in policy:
        name = policy.strip().lower().replace("_", "-")
        if name not in names:
            saved = [f"{policy}.zip"] if ((folder or Path()) / f"{policy}.zip").is_file() else []
            hint = suggestion(name, saved or names)
            raise ValueError(f"There is no policy {policy!r}.{hint} Give {choices}.")
        built_in = Policy(name, fingerprint(name))
        built_in.bind(env)  # Refuses a policy that does not suit these settings.
        return built_in
    policy = Reference.parse(policy, folder) if isinstance(policy, str) else policy
    agent = resolve(policy)
    if is_model(agent):
        return _of_sb3(name_of(policy), copy_model(name_of(policy), agent), deterministic)
    if inspect.isclass(agent) or not (callable(agent) or hasattr(agent, "predict")):
        raise ValueError(
            f"The policy {name_of(policy)} must be a function of the observation, or an object "
            "(not a class) with Stable-Baselines3's predict."
        )
    flag = deterministic if hasattr(agent, "predict") else None
    _forget(agent)
    return Policy(name_of(policy), fingerprint(agent, flag), policy, flag)


def _of_sb3(name: str, agent: Agent, deterministic: bool) -> Policy:
    return Policy(name, fingerprint(agent.identity(), deterministic), agent, deterministic)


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
    name: str, agent: Any, env: gym.Env, deterministic: bool
) -> Callable[[np.random.Generator], Actor]:
    is_sb3 = isinstance(agent, Agent)
    if is_sb3:
        agent.check_fits(name, env)
    predict = agent.model.predict if is_sb3 else agent.predict
    parameters = _parameters(predict)
    if "**" in parameters:
        parameters |= {"state", "episode_start", "deterministic"}
    discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def begin(rng: np.random.Generator) -> Actor:
        _forget(agent)
        memory = {"state": None, "episode_start": np.array([True]), "deterministic": deterministic}

        def act(observation: Any, info: dict[str, Any]) -> Any:
            options = {key: value for key, value in memory.items() if key in parameters}
            if "action_masks" in parameters:
                options["action_masks"] = _mask(env, info)
                if is_sb3 and options["action_masks"] is None:
                    raise SetupError(
                        f"The agent {name} takes action masks, but this env has no action_masks "
                        'method and no info["action_mask"]. Add the wrapper that gave them in '
                        "training (--wrapper file.py:name)."
                    )
            result = predict(agent.observe(observation) if is_sb3 else observation, **options)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise SetupError(
                    f"The predict method of {name} must return (action, state), as in "
                    "Stable-Baselines3. Otherwise give a function from observation to action."
                )
            action, memory["state"] = result
            memory["episode_start"] = np.array([False])
            # SB3 gives an array of no dimensions, which FrozenLake and Taxi cannot look up.
            return np.asarray(action).item() if discrete else action

        return act

    return begin


def _mask(env: gym.Env, info: dict[str, Any]) -> np.ndarray | None:
    """Ask as sb3-contrib does, or else read `info` as Gymnasium's Taxi fills it."""
    if env.has_wrapper_attr("action_masks"):
        return np.asarray(env.get_wrapper_attr("action_masks")(), dtype=bool)
    return np.asarray(info["action_mask"], dtype=bool) if "action_mask" in info else None


def _forget(agent: Any) -> None:
    if callable(getattr(agent, "reset", None)):
        agent.reset()


def _parameters(function: Any) -> set[str]:
    """Return the names that `function` takes, with "**" if it takes any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return set()
    return {"**" if item.kind is item.VAR_KEYWORD else item.name for item in parameters}
