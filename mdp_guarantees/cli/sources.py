"""The flags that say where episodes come from, shared by every command that needs some."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from mdp_guarantees.episodes.collection import Collector
    from mdp_guarantees.episodes.record import Episodes
    from mdp_guarantees.episodes.source import Source

_GROUP = Group("Where episodes come from", sort_key=1)

Scheduler = Annotated[
    str | None,
    Parameter(help="The address of a Dask scheduler, tcp://HOST:8786, whose workers to use."),
]


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class EnvOptions:
    """An env and a policy.

    Args:
        env: tamarisk, tamarisk-arrivals, starcraft, starcraft-sim, a Gymnasium id, a .toml
            scenario file, or file.py:function.
        policy: A built-in name, file.py:name, module:name, or your own SB3 agent.zip (loading
            one runs its code).
        horizon: The steps that a band covers; by default the env's time limit.
        features: file.py:name of a function from an observation to start features.
        env_option: NAME=VALUE for the env's constructor; may be repeated.
        wrapper: A Gymnasium wrapper's name, or file.py:name; may be repeated.
        stochastic: Let an agent sample its actions.
    """

    env: str | None = None
    policy: str | None = None
    horizon: int | None = None
    features: str | None = None
    env_option: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    wrapper: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    stochastic: bool = False

    def collector(self, seed: int, like: "Source | None" = None) -> "Collector":
        """Prepare to collect. What is not given is taken from a model's source, `like`.

        Nothing that a stored file names is imported: only a registered id and a built-in
        policy are taken from it.
        """
        import gymnasium as gym

        from mdp_guarantees.envs.scenario import load_scenario
        from mdp_guarantees.episodes.collection import Collector

        options = dict(map(_env_option, self.env_option))
        if self.env is not None:
            scenario = load_scenario(self.env, options, self.wrapper)
        elif like is None or like.logged:
            raise ValueError(
                "Say where episodes come from: --env (for example --env tamarisk), or --data."
            )
        elif like.rebuildable and like.env_id in gym.registry:
            scenario = load_scenario(like.env_id, {**like.options, **options}, self.wrapper)
            scenario = replace(scenario, name=like.env)
        else:
            wrapped = f" with the wrappers {', '.join(like.wrappers)}" if like.wrappers else ""
            raise ValueError(
                f"The model was fitted on {like.env}{wrapped}, which files record by name only. "
                "Give it again with --env."
            )
        policy = self.policy
        if policy is None and like is not None and not like.logged and scenario.policy is None:
            if like.policy not in ("random", *like.encoder.domain.policy_names):
                raise ValueError(
                    f"The model was fitted with the policy {like.policy}, which files record by "
                    "name only. Give it again with --policy."
                )
            policy = like.policy
        return Collector.prepare(
            scenario,
            policy=policy,
            horizon=self.horizon,
            features=self.features,
            deterministic=not self.stochastic and (like is None or like.deterministic is not False),
            seed=seed,
        )


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(EnvOptions):
    """An env and a policy, or a file of episodes.

    Args:
        data: Logged or saved episodes, in place of an env.
    """

    data: Path | None = None

    def read(self) -> "Episodes":
        """Read `--data`."""
        from mdp_guarantees.episodes.reading import read_episodes

        if self.env or self.policy or self.env_option or self.wrapper or self.stochastic:
            raise ValueError(
                "--data takes the place of an env and a policy. Give one or the other."
            )
        assert self.data is not None
        return read_episodes(self.data, horizon=self.horizon, features=self.features)


def _env_option(text: str) -> tuple[str, Any]:
    """Read NAME=VALUE, where the value is as in TOML or else plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ValueError(f"--env-option {text!r} must have the form NAME=VALUE.")
    if value.lower() in ("true", "false", "none"):
        return name, {"true": True, "false": False, "none": None}[value.lower()]
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, value
