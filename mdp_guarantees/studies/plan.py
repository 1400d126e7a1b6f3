"""A study with everything checked that can be checked before an episode is played."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mdp_guarantees.bands.groups import GIVEN, Grouping
from mdp_guarantees.bands.limits import resolve_bounds
from mdp_guarantees.conformal.tight import LEAST_TRAINING
from mdp_guarantees.envs.scenario import load_scenario
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.card import versions
from mdp_guarantees.episodes.collection.collector import MAX_EPISODES, Collector
from mdp_guarantees.episodes.collection.fingerprint import fingerprint
from mdp_guarantees.episodes.logs.reading import read_file
from mdp_guarantees.episodes.record import Episodes, as_episodes, check_size, truncation
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import GuaranteeWarning, TooFewError, check_count
from mdp_guarantees.files.output import PathLike, to_json
from mdp_guarantees.files.references import resolve
from mdp_guarantees.studies.settings import Grid, Origin, Recipe, read_settings

DEFAULT_SIZES = (250, 500, 1000, 2000)
DEFAULT_HELD_OUT = 5000
MAX_CELLS = 1_000_000
_LEAST_ADAPTED_SIZE = 20


@dataclass(frozen=True, eq=False)
class Supply:
    """The episodes of one env and policy, or of one log, which all their behaviours share."""

    episodes: Episodes | Collector
    n_episodes: int
    sizes: tuple[int, ...]
    n_test: int

    @property
    def source(self) -> Source:
        return self.episodes.source

    @property
    def horizon(self) -> int:
        return self.episodes.horizon

    @property
    def n_pool(self) -> int:
        """The episodes that no forest trains on, from which each repeat draws."""
        return self.n_episodes - self.sizes[-1]


@dataclass(frozen=True, eq=False)
class Case:
    """One env, policy and behaviour. No two cases of a study have the same `names`."""

    env: str
    supply: Supply
    behavior: Behavior
    bounds: Any
    groups: Any

    @property
    def names(self) -> dict[str, str]:
        """The columns by which results know the case."""
        return {
            "env": self.env,
            "policy": self.supply.source.policy,
            "behavior": self.behavior.name,
        }


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked study.

    Attributes:
        settings: All that the numbers depend on, as plain JSON; a resumed study must match it.
        warnings: What reading the logs warned of, for the report to repeat.
    """

    grid: Grid
    cases: tuple[Case, ...]
    settings: Mapping[str, Any]
    warnings: tuple[str, ...]

    @property
    def supplies(self) -> list[Supply]:
        """Each supply once, in the order of the cases."""
        return list(dict.fromkeys(case.supply for case in self.cases))


def make_plan(given: Mapping[str, Any], config: PathLike | None = None) -> Plan:
    """Check the settings that were `given` and those of a file, and read any logs."""
    grid, recipes = read_settings(given, config)
    origins: list[Origin] = []
    supplies: list[Supply] = []
    cases: list[Case] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GuaranteeWarning)
        for recipe in recipes:
            if recipe.origin not in origins:
                origins.append(recipe.origin)
                new = _supply(recipe.origin, grid)
                supplies.append(next((old for old in supplies if _is_same(old, new)), new))
            cases.append(_case(recipe, supplies[origins.index(recipe.origin)], cases))
    for one in caught:
        warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    n_cells = sum(len(case.supply.sizes) for case in cases) * len(grid.specs()) * grid.repeats
    check_count("The number of rows of cells.csv", n_cells, most=MAX_CELLS)
    settings = {**asdict(grid), "cases": [_describe(case) for case in cases]}
    return Plan(
        grid,
        tuple(cases),
        json.loads(to_json(settings | {"versions": versions()})),
        tuple(str(one.message) for one in caught if one.category is GuaranteeWarning),
    )


def share_out(grid: Grid, available: int) -> tuple[tuple[int, ...], int]:
    """Return the sizes and the held-out count for a log, by thirds where the grid gives none."""
    if grid.sizes is not None:
        sizes = grid.sizes
    else:
        third = available // 3 if grid.n_test is None else (available - grid.n_test) // 2
        largest = max(LEAST_TRAINING, min(DEFAULT_SIZES[-1], third))
        smaller = [largest // part for part in (8, 4, 2)]
        sizes = (*(size for size in smaller if size >= _LEAST_ADAPTED_SIZE), largest)
    spare = available - 2 * sizes[-1]
    if spare < (grid.n_test or 1):
        needed = 2 * sizes[-1] + (grid.n_test or 1)
        advice = "Lower the sizes or n_test, or leave them out."
        raise TooFewError(
            f"{sizes[-1]:,} episodes each to train and to calibrate on, and {grid.n_test or 1:,} "
            f"to hold out, make {needed:,}; there are {available:,}. "
            + (advice if grid.sizes or grid.n_test else "Log more."),
            needed,
        )
    return sizes, grid.n_test or min(DEFAULT_HELD_OUT, spare)


def _supply(origin: Origin, grid: Grid) -> Supply:
    if origin.data is not None:
        episodes = _logged(origin)
        return Supply(episodes, len(episodes), *share_out(grid, len(episodes)))
    collector = Collector.prepare(
        load_scenario(origin.env, origin.env_options, origin.wrappers),
        policy=origin.policy,
        horizon=origin.horizon,
        features=origin.features,
        deterministic=origin.deterministic,
        seed=grid.seed,
    )
    sizes, n_test = grid.sizes or DEFAULT_SIZES, grid.n_test or DEFAULT_HELD_OUT
    total = check_count("2 * size + n_test", 2 * sizes[-1] + n_test, most=MAX_EPISODES)
    check_size(total, collector.horizon)
    return Supply(collector, total, sizes, n_test)


def _is_same(one: Supply, other: Supply) -> bool:
    """Recognise a default that was spelt out. Only what is built in is known by its name."""
    built_in = all(
        isinstance(supply.episodes, Collector)
        and supply.episodes.policy.agent is None
        and supply.source.rebuildable
        and supply.source.encoder.function is None
        for supply in (one, other)
    )
    same_horizon = one.horizon == other.horizon
    return built_in and same_horizon and one.source.describe() == other.source.describe()


def _logged(origin: Origin) -> Episodes:
    if not isinstance(origin.data, Episodes):
        assert origin.data is not None
        reading = read_file(
            origin.data,
            horizon=origin.horizon,
            features=origin.features,
            columns=origin.columns,
            keep=_stretch(origin.keep),
        )
        if reading.truncation:
            hint = " In a study file that is keep = [0, -1]." * ("--keep" in reading.truncation)
            raise ValueError(f"{origin.data}: {reading.truncation}{hint}")
        return reading.episodes
    for name in ("features", "columns", "keep"):
        if getattr(origin, name) is not None:
            raise ValueError(
                f"{name} cannot apply to episodes that are already read. Give it where they are "
                "read: beside --data, to read_episodes, or with their path in the study file."
            )
    episodes = as_episodes(origin.data)
    episodes = episodes if origin.horizon is None else episodes.shorten(origin.horizon)
    if problem := truncation(episodes):
        raise ValueError(problem)
    return episodes


def _stretch(keep: Any) -> slice | None:
    if keep is None:
        return None
    if not (isinstance(keep, list) and len(keep) in (1, 2) and set(map(type, keep)) == {int}):
        raise ValueError(f"keep={keep!r:.80} must be [FIRST] or [FIRST, STOP], such as [0, -1].")
    return slice(*[*keep, None][:2])


def _case(recipe: Recipe, supply: Supply, earlier: Sequence[Case]) -> Case:
    behavior = Behavior.parse(recipe.behavior)
    resolve_bounds(recipe.bounds, (supply.horizon,), supply.source, [behavior])
    grouping = Grouping.parse(recipe.groups)
    if grouping and grouping.rule == GIVEN:
        raise ValueError(
            'In a study, groups must be "scenario", "obs:NAME" or a function of a start.'
        )
    env = recipe.name or supply.source.env
    case = Case(env, supply, behavior, recipe.bounds, recipe.groups)
    for number in range(2, len(earlier) + 2):
        if all(case.names != other.names for other in earlier):
            break
        case = replace(case, env=f"{env} ({number})")
    return case


def _describe(case: Case) -> dict[str, Any]:
    supply, grouping = case.supply, Grouping.parse(case.groups)
    source = supply.source
    functions: dict[str, Any] = {
        "behavior": case.behavior.function,
        "features": source.encoder.function,
        "groups": grouping and grouping.function,
    }
    if isinstance(supply.episodes, Collector):
        scenario = supply.episodes.scenario
        functions["env"] = None if scenario.env_id else scenario.base
        for number, wrapping in enumerate(scenario.wrappers, 1):
            functions[f"wrapper {number}"] = wrapping.wrapper
        fingerprints = {}
    else:
        fingerprints = {"data": _digest(supply.episodes)}
    fingerprints |= {name: fingerprint(resolve(one)) for name, one in functions.items() if one}
    bounds = case.bounds
    return {
        **case.names,
        "horizon": supply.horizon,
        "sizes": supply.sizes,
        "n_test": supply.n_test,
        "n_episodes": supply.n_episodes,
        "bounds": None if bounds is None else [np.asarray(limit).tolist() for limit in bounds],
        "groups": grouping and grouping.rule,
        "fingerprints": fingerprints,
        "source": source.describe(),
    }


def _digest(episodes: Episodes) -> str:
    digest = hashlib.sha256()
    arrays = (episodes.starts, episodes.rewards, episodes.lengths, episodes.observations)
    for array in (*arrays, episodes.terminated, episodes.actions, *episodes.infos.values()):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:12]
