"""What a study is asked to do, from arguments and from a TOML file."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.conformal.methods import METHODS
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.tight import LEAST_TRAINING
from mdp_guarantees.episodes.agents.sb3 import SAVED_AGENT
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import check_choice, check_count
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.files.settings import known_keys, read_toml
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.trees.forests import KINDS, Kind

MAX_CASES = 100
MAX_LEVELS = 20
MAX_REPEATS = 10_000
_PLURALS = {"envs": "env", "policies": "policy", "behaviors": "behavior"}
_OF_AN_ENV = ("env", "policy", "env_options", "wrappers", "deterministic")
_OF_A_LOG = ("data", "columns", "keep")


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The checked settings that all cases share. Sizes left as None are chosen for each case."""

    deltas: tuple[float, ...] = (0.2, 0.1, 0.05, 0.01)
    sizes: tuple[int, ...] | None = None
    methods: tuple[str, ...] = tuple(METHODS)
    repeats: int = 20
    n_test: int | None = None
    confidence: float | None = 0.95
    side: Side = "both"
    forest: Kind = "per-step"
    sigma_floor: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        deltas = _distinct("deltas", self.deltas, lambda one: check_probability("delta", one))
        methods = _distinct("methods", self.methods, lambda m: check_choice("method", m, METHODS))
        checked: dict[str, Any] = {
            "deltas": tuple(sorted(deltas, reverse=True)),
            "methods": tuple(sorted(methods, key=list(METHODS).index)),
            "repeats": check_count("repeats", self.repeats, most=MAX_REPEATS),
            "seed": check_count("seed", self.seed, least=0),
        }
        if self.sizes is not None:
            sizes = _distinct(
                "sizes", self.sizes, lambda size: check_count("size", size, least=LEAST_TRAINING)
            )
            checked["sizes"] = tuple(sorted(sizes))
        if self.n_test is not None:
            checked["n_test"] = check_count("n_test", self.n_test)
        if str(self.confidence).lower() == "none":  # TOML has no null.
            checked["confidence"] = None
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        check_choice("forest", self.forest, KINDS)
        self.specs()

    def specs(self) -> list[BandSpec]:
        """Return the band of every method and delta."""
        shared: dict[str, Any] = {
            name: getattr(self, name) for name in ("confidence", "side", "sigma_floor")
        }
        return [
            BandSpec(method=method, delta=delta, **shared)
            for method in self.methods
            for delta in self.deltas
        ]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where episodes come from: the arguments of `collect`, or else of `read_episodes`."""

    env: Any = None
    policy: Any = None
    env_options: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    deterministic: bool = True
    data: Episodes | PathLike | None = None
    columns: Mapping[str, Any] | None = None
    keep: Any = None
    horizon: int | None = None
    features: Any = None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One case, as it was asked for. `name` replaces the env's in the results."""

    origin: Origin
    name: str | None = None
    behavior: Any = "cumulative_reward"
    bounds: Any = None
    groups: Any = None


_GRID_KEYS = [item.name for item in fields(Grid)]
_ORIGIN_KEYS = [item.name for item in fields(Origin)]
_CASE_KEYS = [*_ORIGIN_KEYS, "name", "behavior", "bounds", "groups", *_PLURALS]
_KINDS: dict[str, tuple[Any, str]] = {
    "name": (str, "text"),
    "env_options": (Mapping, "a table"),
    "columns": (Mapping, "a table"),
    "wrappers": (list | tuple, "a list"),
    "deterministic": (bool, "true or false"),
    "data": (str | os.PathLike | Episodes, "a path, or episodes"),
}


def read_settings(given: Mapping[str, Any], config: PathLike | None) -> tuple[Grid, list[Recipe]]:
    """Combine the arguments that were `given` with a file's settings, over which they win."""
    table, cases = ({}, [{}]) if config is None else _read_file(Path(config))
    given = dict(given)
    if "env" in given or "data" in given:
        cases = [{}]
        for key in ("env", "data", "name", *(_OF_AN_ENV if "data" in given else _OF_A_LOG)):
            table.pop(key, None)
    grid = Grid(**{key: value for key, value in (table | given).items() if key in _GRID_KEYS})
    recipes = []
    for case in cases:
        unused = _OF_AN_ENV if "data" in case else _OF_A_LOG if "env" in case else ()
        inherited = {key: value for key, value in table.items() if key not in unused}
        merged = inherited | case | given
        recipes += _recipes({key: merged[key] for key in merged if key in _CASE_KEYS})
        _check_cases(len(recipes))
    return grid, recipes


def _recipes(case: dict[str, Any]) -> list[Recipe]:
    """Return one recipe for each combination of env or log, policy and behaviour."""
    if isinstance(case.get("env"), Episodes):
        case["data"] = case.pop("env")
    if "data" not in case and "env" not in case:
        raise ValueError(
            "Say where episodes come from: an env (for example --env tamarisk), logged episodes "
            "(--data), or a study file (--config) that names one for every case. To resume a "
            "study, repeat its whole command."
        )
    unused = [key for key in (_OF_AN_ENV if "data" in case else _OF_A_LOG) if key in case]
    if unused:
        raise ValueError(
            f"{unused[0]} has no use with {'data' if 'data' in case else 'env'}: logged episodes "
            "take the place of an env and a policy. Give one or the other."
        )
    listed = {
        key: _listed(key, case[key]) for key in ("env", "data", "policy", "behavior") if key in case
    }
    _check_cases(int(np.prod([len(values) for values in listed.values()], dtype=float)))
    recipes = []
    for values in itertools.product(*listed.values()):
        one = case | dict(zip(listed, values, strict=True))
        for key, (kind, wanted) in _KINDS.items():
            if key in one and not isinstance(one[key], kind):
                raise ValueError(f"{key}={one[key]!r:.80} must be {wanted}.")
        origin = Origin(**{key: one.pop(key) for key in _ORIGIN_KEYS if key in one})
        recipes.append(Recipe(origin=origin, **one))
    return recipes


def _check_cases(count: int) -> None:
    check_count("The number of envs times policies times behaviors", count, most=MAX_CASES)


def _read_file(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    table = _table(read_toml(path), [*_GRID_KEYS, *_CASE_KEYS, "case"], str(path), path.parent)
    cases = table.pop("case", [{}])
    if not (cases and isinstance(cases, list) and all(isinstance(one, dict) for one in cases)):
        raise ValueError(f"{path}: each case must begin with [[case]]. See envs/study.toml.")
    return table, [
        _table(case, _CASE_KEYS, f"Case {number} of {path}", path.parent)
        for number, case in enumerate(cases, 1)
    ]


def _table(typed: Mapping[str, Any], keys: list[str], where: str, folder: Path) -> dict[str, Any]:
    """Check the keys, and make the files that they name relative to the study file."""
    table = known_keys(typed, keys, where)
    for plural, key in _PLURALS.items():
        if plural in table:
            if key in table:
                raise ValueError(f"{where} sets both {key} and {plural}. Keep one.")
            table[key] = table.pop(plural)
    for key in table.keys() & {"env", "data", "policy", "behavior", "features", "groups"}:
        table[key] = _beside(folder, table[key], is_path=key == "data")
    if "wrappers" in table:
        table["wrappers"] = _beside(folder, table["wrappers"], is_path=False)
    return table


def _beside(folder: Path, value: Any, *, is_path: bool) -> Any:
    if isinstance(value, list):
        return [_beside(folder, item, is_path=is_path) for item in value]
    if isinstance(value, dict) and "wrapper" in value:
        return value | {"wrapper": _beside(folder, value["wrapper"], is_path=False)}
    if not isinstance(value, str):
        return value
    if not is_path and (saved := SAVED_AGENT.fullmatch(value)):
        agent, statistics = saved.groups()
        if statistics and statistics.lower() != "none":
            statistics = _beside(folder, statistics, is_path=True)
        return ":".join(filter(None, (_beside(folder, agent, is_path=True), statistics)))
    if is_path or ".py:" in value or value.lower().endswith(".toml"):
        return str(folder / Path(value).expanduser())
    return value


def _listed(name: str, value: Any) -> list[Any]:
    """Return a list as it is, and anything else as a list of one."""
    several = isinstance(value, list | tuple | range | np.ndarray)
    if several and len(value) == 0:
        raise ValueError(f"{name} is empty. Give at least one, or leave it out.")
    return list(value) if several else [value]


def _distinct(name: str, value: Any, check: Callable[[Any], Any]) -> set[Any]:
    values = {check(item) for item in _listed(name, value)}
    check_count(f"The number of {name}", len(values), most=MAX_LEVELS)
    return values
