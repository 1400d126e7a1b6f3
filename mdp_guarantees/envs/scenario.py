"""Turning what a user names (a built-in, a file, a Gymnasium id, a function) into an env."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mdp_guarantees.envs.domain import Domain
from mdp_guarantees.envs.registration import BUILT_IN, REGISTERED
from mdp_guarantees.errors import check_count, suggestion
from mdp_guarantees.files.references import Reference, as_function, name_of
from mdp_guarantees.files.settings import known_keys, read_toml

EnvLike = str | os.PathLike[str] | Callable[..., gym.Env]

_BUILT_IN_IDS = {env.id for env in REGISTERED}
_INERT = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)


@dataclass(frozen=True)
class Wrapping:
    """A wrapper, and the keyword arguments that follow the env."""

    wrapper: Callable[..., gym.Env]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return name_of(self.wrapper) + (f"({options})" if options else "")


@dataclass(frozen=True)
class Scenario:
    """A recipe for an env that any worker can follow: it carries its own registry entry.

    Attributes:
        horizon: The horizon to use when none is given.
        policy: The policy to use when none is given, relative to `folder`.
    """

    name: str
    base: EnvSpec | Callable[..., gym.Env]
    options: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapping, ...] = ()
    horizon: int | None = None
    policy: str | None = None
    folder: Path | None = None

    @property
    def env_id(self) -> str | None:
        """The Gymnasium id, unless a function makes the env."""
        return self.base.id if isinstance(self.base, EnvSpec) else None

    def make(self, horizon: int | None = None) -> gym.Env:
        """Build the env. Only a built-in's time limit gives way to the horizon."""
        options = dict(self.options)
        if horizon and self.env_id in _BUILT_IN_IDS:
            options["max_episode_steps"] = horizon
        try:
            if isinstance(self.base, EnvSpec):
                env = gym.make(self.base, **{"disable_env_checker": True, **options})
            else:
                env = self.base(**options)
            for wrapping in self.wrappers:
                env = wrapping.wrapper(env, **wrapping.options)
        except (AssertionError, ImportError, TypeError, ValueError, gym.error.Error) as error:
            raise ValueError(f"Cannot make the env {self.name}: {error}") from error
        if not isinstance(env, gym.Env):
            raise ValueError(
                f"{self.name} gave a {type(env).__name__}. It must return one gymnasium.Env."
            )
        return env


def load_scenario(
    env: EnvLike, options: Mapping[str, Any] | None = None, wrappers: Sequence[Any] = ()
) -> Scenario:
    """Resolve `env`. The options and wrappers given here come on top of a scenario file's."""
    if isinstance(env, gym.Env):
        raise ValueError(
            "env is a live env, which workers cannot share. Pass its id, or a function that "
            "makes it, such as lambda: gym.make(...)."
        )
    if not isinstance(env, str | os.PathLike):
        scenario = Scenario(name_of(env), as_function("env", env))
    elif os.fspath(env).lower().endswith(".toml"):
        scenario = _read_scenario(Path(env))
    else:
        scenario = _named(os.fspath(env), None)
    return replace(
        scenario,
        options={**scenario.options, **(options or {})},
        wrappers=scenario.wrappers + tuple(_wrapping(wrapper, None) for wrapper in wrappers),
    )


def own_domain(env: gym.Env) -> Domain | None:
    """Return a built-in env's domain, unless a wrapper changes its observations."""
    domain = getattr(env.unwrapped, "domain", None)
    changed = env.observation_space != env.unwrapped.observation_space or any(
        isinstance(layer, gym.ObservationWrapper) for layer in _layers(env)
    )
    return domain if isinstance(domain, Domain) and not changed else None


def is_altered(env: gym.Env) -> bool:
    """Say whether any wrapper, beyond those that `gym.make` adds, may change what happens."""
    return any(type(layer) not in _INERT for layer in _layers(env))


def is_built_in(env: gym.Env) -> bool:
    """Say whether the env is one of this package's, with nothing added."""
    return type(env.unwrapped).__module__.startswith("mdp_guarantees.") and not is_altered(env)


def time_limit(env: gym.Env) -> int | None:
    """Return the step at which the env's TimeLimit truncates, if it has one."""
    limits = [w._max_episode_steps for w in _layers(env) if isinstance(w, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def _layers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _named(name: str, folder: Path | None) -> Scenario:
    if (key := name.strip().lower().replace("_", "-")) in BUILT_IN:
        return Scenario(key, gym.spec(BUILT_IN[key].id))
    place, _, env_id = name.strip().rpartition(":")
    if place and env_id.replace(".", "_").isidentifier():
        return Scenario(name, as_function("env", Reference.parse(name, folder)))
    if place:  # As in Gymnasium, `module:Name-v0` first runs the module that registers the id.
        Reference.parse(f"{place}:__name__", folder)
    if env_id not in gym.registry:
        raise ValueError(
            f"There is no env {name!r}.{suggestion(env_id, [*BUILT_IN, *gym.registry])} Give "
            f"{', '.join(BUILT_IN)}, a Gymnasium id, a .toml scenario file, or file.py:function."
        )
    if place:
        return Scenario(name, _Registered(Reference.parse(f"{place}:__name__", folder), env_id))
    return Scenario(name, gym.spec(env_id))


@dataclass(frozen=True)
class _Registered:
    """Makes an env whose id a user's module registers; a worker runs that module first."""

    module: Reference
    env_id: str

    def __call__(self, **options: Any) -> gym.Env:
        _ = self.module.target
        return gym.make(self.env_id, **options)


def _read_scenario(path: Path) -> Scenario:
    keys = ("env", "horizon", "policy", "wrappers", "options")
    table = known_keys(read_toml(path), keys, str(path))
    for key, kind in (("env", str), ("policy", str), ("wrappers", list), ("options", dict)):
        if not isinstance(table.get(key, None if key == "env" else kind()), kind):
            wanted = {str: "a quoted name", list: "a list", dict: "a table"}[kind]
            raise ValueError(f"{path}: {key} must be set to {wanted}. See envs/tamarisk.toml.")
    folder = path.resolve().parent
    try:
        return replace(
            _named(table["env"], folder),
            name=str(path),
            options=table.get("options", {}),
            wrappers=tuple(_wrapping(entry, folder) for entry in table.get("wrappers", [])),
            horizon=check_count("horizon", table["horizon"]) if "horizon" in table else None,
            policy=table.get("policy"),
            folder=folder,
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _wrapping(entry: Any, folder: Path | None) -> Wrapping:
    """Read a function, a name, or a table of `wrapper` and its options."""
    options = dict(entry) if isinstance(entry, Mapping) else {"wrapper": entry}
    wrapper = options.pop("wrapper", None)
    if isinstance(wrapper, str):
        named = wrapper if ":" in wrapper else f"gymnasium.wrappers:{wrapper}"
        wrapper = Reference.parse(named, folder)
    return Wrapping(as_function("wrapper", wrapper), options)
