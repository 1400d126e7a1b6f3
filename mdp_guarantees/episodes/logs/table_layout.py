"""Which column of a table of steps plays which role."""

import fnmatch
import re
from collections.abc import Iterable

import numpy as np

from mdp_guarantees.episodes.logs.roles import SYNONYMS, VECTORS, Named, how_to_name, no_steps
from mdp_guarantees.files.columns import Table, name_key, plain_name

_WITHOUT = {
    "episode": "If the rows are in order and flags or steps mark each episode, give --column "
    "episode= with no name.",
    "step": "If each episode's rows are in order, give --column step= with no name.",
    "reward": "A log needs a row for each step.",
    "obs": "They must hold the observation before each step. If the log has none, give --column "
    "obs= with no name.",
}


def find_layout(table: Table, named: Named) -> dict[str, list[str]]:
    """Return the columns of each role; an optional role that the table lacks has none."""
    if not named and all(map(table.find, "rlt")) and not table.find(*SYNONYMS["episode"]):
        raise no_steps(table.path, "a monitor file")
    layout = {
        role: [column for name in names for column in _named(table, role, name)]
        for role, names in named.items()
    }
    # next_obs comes before obs, or obs_next_0 would count as an observation.
    for role in sorted(SYNONYMS.keys() - named.keys(), key=lambda role: (role == "obs", role)):
        taken = {column for columns in layout.values() for column in columns}
        free = [column for column in table.columns if column not in taken]
        found = (_matches(free, name, role in VECTORS) for name in SYNONYMS[role])
        layout[role] = next(filter(None, found), [])
        if role not in VECTORS and len(layout[role]) > 1:
            raise ValueError(
                f"{table.path} has both {layout[role][0]!r} and {layout[role][1]!r}, and only one "
                f"can be the {role}. {how_to_name(role)}"
            )
    for role, advice in _WITHOUT.items():
        if not layout[role] and (role not in named or role == "reward"):
            table.require("obs_*" if role == "obs" else role, fix=f"{how_to_name(role)} {advice}")
            raise ValueError(f"{table.path} has no column left for {role}. {how_to_name(role)}")
    if "next_obs" not in named:
        layout["next_obs"] = _paired(layout["obs"], layout["next_obs"])
    elif layout["next_obs"] and len(layout["next_obs"]) != len(layout["obs"]):
        raise ValueError(f"{table.path}: next_obs must name as many columns as obs, in its order.")
    return {role: layout[role] for role in SYNONYMS}


def _named(table: Table, role: str, name: str) -> list[str]:
    if role in VECTORS and not table.find(name.replace("*", "x*")):
        pattern = name.lower().replace("[", "[[]")
        matched = [c for c in table.columns if fnmatch.fnmatchcase(c.lower(), pattern)]
        if found := _in_order(matched) or _matches(table.columns, name, True):
            return found
    return [table.require(name)]


def _matches(columns: list[str], name: str, vector: bool) -> list[str]:
    if not vector:
        return [column for column in columns if name_key(column) == name_key(name)]
    prefix = re.compile(plain_name(name).replace("_", "_?") + r"($|_|\d)")
    return _in_order([column for column in columns if prefix.match(_words(column))])


def _words(column: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", column))


def _in_order(columns: list[str]) -> list[str]:
    """Sort columns that differ only by number. Other names stay in the file's order."""
    stems: dict[str, list[str]] = {}
    for column in columns:
        stems.setdefault(re.sub(r"\d+", "#", plain_name(column)), []).append(column)

    def numbers(column: str) -> list[int]:
        return [int(digits[:18]) for digits in re.findall(r"\d+", column)]

    return [column for group in stems.values() for column in sorted(group, key=numbers)]


def _paired(before: list[str], after: list[str]) -> list[str]:
    """Put next_obs_x where obs_x is. Without a partner for each, none is used."""
    partners = {_component(column, "next_obs"): column for column in after}
    wanted = [_component(column, "obs") for column in before]
    return [partners[key] for key in wanted] if set(wanted) <= partners.keys() else []


def _component(column: str, role: str) -> str:
    key = name_key(column)
    prefixes = [name_key(name) for name in SYNONYMS[role] if key.startswith(name_key(name))]
    return key.removeprefix(max(prefixes, key=len, default=""))


def read_vectors(table: Table, columns: Iterable[str]) -> dict[str, np.ndarray]:
    """Return each number of these columns under a name, as (N,) with NaN for an empty cell.

    A cell may hold a whole vector, such as "[0.1 0.2]", as pandas writes arrays.
    """
    values = {}
    for column in columns:
        first = table.frame[column].iloc[0]
        name = re.sub(r"(?<=^obs)(?=\d)", "_", plain_name(column)) or column
        if isinstance(first, str) and first.lstrip().startswith(("[", "(")):
            parts = {f"{name}_{i}": part for i, part in enumerate(_split(table, column).T)}
        else:
            parts = {name: table.numbers(column, missing=True)}
        if twice := parts.keys() & values.keys():
            raise ValueError(f"{table.path} gives {min(twice)} twice. Rename or remove one.")
        values |= parts
    return values


def _split(table: Table, column: str) -> np.ndarray:
    marks = str.maketrans("[](),", "     ")
    rows: list[np.ndarray] = []
    for row, cell in enumerate(table.frame[column]):
        try:
            rows.append(np.array(str(cell).translate(marks).split(), dtype=float))
            if len(rows[-1]) != len(rows[0]) or table.decimal == ",":
                raise ValueError
        except ValueError:
            raise ValueError(
                f"{table.where(row)}: {column} is {str(cell)[:40]!r}, but must be a list of "
                "numbers with decimal points, as long in every row. Give each number a column."
            ) from None
    return np.array(rows)
