"""The flags that say where episodes come from, shared by every command that needs some."""

import ast
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter, Token

from mdp_guarantees.cli.console import tell

if TYPE_CHECKING:
    from mdp_guarantees.episodes.collection import Collector
    from mdp_guarantees.episodes.record import Episodes
    from mdp_guarantees.episodes.source import Source

_GROUP = Group("Where episodes come from", sort_key=1)

Scheduler = Annotated[
    str | None,
    Parameter(help="The address of a Dask scheduler, tcp://HOST:8786, whose workers to use."),
]


def _wrappers(_: Any, tokens: Sequence[Token]) -> tuple[Any, ...]:
    """Read NAME, or NAME(OPTION=VALUE, ...) as the table that a scenario file would hold."""
    wrappers: list[Any] = []
    for token in tokens:
        if not (call := re.fullmatch(r"(.*?\w)\s*(\(.*\))\s*", token.value)):
            wrappers.append(token.value)
            continue
        try:
            parsed: Any = ast.parse(f"wrapper{call[2]}", mode="eval").body
            options = {item.arg: ast.literal_eval(item.value) for item in parsed.keywords}
            if parsed.args or None in options:
                raise ValueError
        except (AttributeError, SyntaxError, ValueError):
            raise ValueError(
                f"{token.value!r} must name each option and give it a plain Python value, as in "
                "'FrameStackObservation(stack_size=4)'."
            ) from None
        wrappers.append({"wrapper": call[1], **options})
    return tuple(wrappers)


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class EnvOptions:
    """An env and a policy.

    Args:
        env: tamarisk, tamarisk-arrivals, starcraft, starcraft-sim, a Gymnasium id, a .toml
            scenario file, or file.py:function.
        policy: A built-in name, file.py:name, module:name, or your own SB3 agent.zip (loading
            one runs its code). agent.zip:FILE.pkl names its VecNormalize statistics.
        horizon: The steps that a band covers; by default the env's time limit.
        features: file.py:name of a function from an observation to start features.
        env_option: NAME=VALUE for the env's constructor; may be repeated.
        wrapper: A Gymnasium wrapper's name, or file.py:name, with any options as in
            'FrameStackObservation(stack_size=4)'; may be repeated.
        stochastic: Let an agent sample its actions.
    """

    env: str | None = None
    policy: str | None = None
    horizon: int | None = None
    features: str | None = None
    env_option: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    wrapper: Annotated[tuple[Any, ...], Parameter(show_default=False, converter=_wrappers)] = ()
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
        collector = Collector.prepare(
            scenario,
            policy=policy,
            horizon=self.horizon,
            features=self.features,
            deterministic=not self.stochastic and (like is None or like.deterministic is not False),
            seed=seed,
        )
        if self.stochastic and collector.policy.deterministic is None:
            raise ValueError(
                f"--stochastic is for agents with a predict method, and the policy "
                f"{collector.policy.name} has none. Leave it out."
            )
        return collector


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class EpisodeOptions(EnvOptions):
    """An env and a policy, or a file of episodes.

    Args:
        data: Logged or saved episodes, in place of an env: a table with a row for each step
            (CSV, TSV, JSON Lines, Parquet), a Minari folder, npz or HDF5.
        column: ROLE=NAME for a column of --data that is not recognised, such as reward=profit
            or obs=stock,price; may be repeated. Roles: episode, step, reward, obs, terminated,
            truncated, done, next_obs, action.
        keep: FIRST:STOP, the stretch of --data to use, as in Python: `500:` leaves out the first
            500 episodes and `:-1` the last.
    """

    data: Path | None = None
    column: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    keep: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None

    def __post_init__(self) -> None:
        if self.data is None and (self.column or self.keep):
            raise ValueError("--column and --keep describe --data. Give it, or leave them out.")

    def read(self, *, whole: bool = True) -> "Episodes":
        """Read `--data`, and say what was understood.

        Args:
            whole: Refuse episodes that were truncated before the horizon.
        """
        from mdp_guarantees.episodes.reading import read_file

        if self.env or self.policy or self.env_option or self.wrapper or self.stochastic:
            raise ValueError(
                "--data takes the place of an env and a policy. Give one or the other."
            )
        assert self.data is not None
        reading = read_file(
            self.data,
            horizon=self.horizon,
            features=self.features,
            columns=_columns(self.column),
            keep=_stretch(self.keep),
        )
        episodes = reading.episodes
        shortest, longest = episodes.lengths.min(), episodes.lengths.max()
        steps = f"{shortest:,} to " * int(shortest < longest) + f"{longest:,}"
        tell(
            f"Read {self.data} ({reading.form}): {len(episodes):,} episodes of {steps} steps, "
            f"{episodes.terminated.sum():,} of which terminated."
        )
        for role, found in reading.understood.items():
            tell(f"  {role + ':':<12}{found}")
        if whole and reading.truncation:
            raise ValueError(f"{self.data}: {reading.truncation}")
        return episodes


def _columns(texts: Sequence[str]) -> dict[str, str]:
    from mdp_guarantees.episodes.logs.roles import VECTORS

    columns: dict[str, str] = {}
    for text in texts:
        role, equals, name = (part.strip() for part in text.partition("="))
        if not (role and equals):
            raise ValueError(f"--column {text!r} must have the form ROLE=NAME: reward=profit.")
        if role in columns and role not in VECTORS:
            raise ValueError(f"--column names the {role} twice. Keep one.")
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns


def _stretch(text: str | None) -> slice | None:
    if text is None:
        return None
    if not (ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text.strip())):
        raise ValueError(f"--keep {text!r} must have the form FIRST:STOP, such as 500: or :-1.")
    return slice(*(end and int(end) for end in ends.groups()))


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
