"""Which column of a table of steps plays which role."""

import fnmatch
import re

from mdp_guarantees.episodes.logs.roles import SYNONYMS, VECTORS, Named, how_to_name, no_steps
from mdp_guarantees.files.columns import Table, name_key, plain_name

_NEEDED = {
    "episode": "the run, case or trial that a row belongs to. Give no NAME if the rows are in "
    "order and flags or steps mark each episode.",
    "step": "counts 0, 1, 2 (or from 1) within an episode. Give no NAME if each episode's rows "
    "are in order.",
    "reward": "the gain or loss of that step alone.",
    "obs": "what is known before the step. Give no NAME if the log has none.",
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
        taken -= set(layout.get("obs", ())) if role == "reward" else set()  # Refused below.
        free = [column for column in table.columns if column not in taken]
        found = (_matches(free, name, role in VECTORS) for name in SYNONYMS[role])
        layout[role] = next(filter(None, found), [])
        if role not in VECTORS and len(layout[role]) > 1:
            raise ValueError(
                f"{table.path} has both {layout[role][0]!r} and {layout[role][1]!r}, and only one "
                f"can be the {role}. {how_to_name(role)}"
            )
    missing = [r for r in _NEEDED if not layout[r] and (r not in named or r == "reward")]
    if missing:
        raise _unnamed(table, missing)
    _check_distinct(table, layout)
    if "next_obs" not in named:
        layout["next_obs"] = _paired(layout["obs"], layout["next_obs"])
    elif layout["next_obs"] and len(layout["next_obs"]) != len(layout["obs"]):
        raise ValueError(f"{table.path}: next_obs must name as many columns as obs, in its order.")
    return {role: layout[role] for role in SYNONYMS}


def _unnamed(table: Table, roles: list[str]) -> ValueError:
    """Ask for all the missing columns at once."""
    flags = " ".join(f"--column {role}=NAME{',NAME' * (role in VECTORS)}" for role in roles)
    listed = ", ".join(table.columns[:30]) + (", ..." if len(table.columns) > 30 else "")
    return ValueError(
        f"{table.path} has no column that is recognised as {' or '.join(roles)}. Its columns "
        f"are: {listed:.600}. A log has a row for each step: say which column is which with "
        f'{flags}, or columns={{"{roles[0]}": "NAME"}}.'
        + "".join(f"\n  {role}: {_NEEDED[role]}" for role in roles)
    )


def _check_distinct(table: Table, layout: dict[str, list[str]]) -> None:
    """Refuse a start that holds the first reward, which no one knows before the step."""
    if layout["reward"][0] in layout["obs"]:
        raise ValueError(
            f"{table.path}: {layout['reward'][0]!r} is named both as the reward and in obs, which "
            "must hold only what is known before the step. Leave it out of obs."
        )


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
