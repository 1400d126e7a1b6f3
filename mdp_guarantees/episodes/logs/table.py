"""Logs that are a table with a row for each step."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from mdp_guarantees.envs.spaces import MAX_COLUMNS, SpaceDomain
from mdp_guarantees.envs.words import WordDomain, split_name
from mdp_guarantees.episodes.collection.rollout import MAX_INFO_KEYS
from mdp_guarantees.episodes.logs.endings import FLAGS, read_endings
from mdp_guarantees.episodes.logs.log import Log, listing
from mdp_guarantees.episodes.logs.roles import SYNONYMS, Named
from mdp_guarantees.episodes.logs.table_layout import find_layout
from mdp_guarantees.episodes.logs.table_order import Order, find_order
from mdp_guarantees.episodes.logs.table_values import read_vectors
from mdp_guarantees.files.tables import Table, plain_name, read_table


def read_step_table(path: str, named: Named) -> Log:
    """Read any format of `read_table`."""
    table = read_table(path, text=named.get("episode", SYNONYMS["episode"]))
    layout = find_layout(table, named)
    flags = {role: table.flags(layout[role][0]) for role in FLAGS if layout[role]}
    episode, step = (next(iter(layout[role]), None) for role in ("episode", "step"))
    order = find_order(table, episode, step, flags)
    lasts = np.cumsum(order.lengths) - 1
    firsts = lasts - order.lengths + 1
    flags = {role: flag[order.rows] for role, flag in flags.items()}
    for role, flag in flags.items():
        _check_ends(table, order, layout[role][0], flag, lasts)
    terminated, caveat = read_endings(order.lengths, {k: v[lasts] for k, v in flags.items()})

    rewards = table.numbers(layout["reward"][0], missing=True)[order.rows]
    _check_known(table, order, step, layout["reward"][0], rewards, None)
    values = read_vectors(table, layout["obs"]) or {"obs": np.zeros(len(table))}
    observations = _matrix(values, order)
    for name, column in zip(values, observations[firsts].T, strict=True):
        _check_known(table, order, step, name, column, firsts)
    after = read_vectors(table, layout["next_obs"])
    worded = [[split_name(name)[1] for name in names] for names in (values, after)]
    finals = _matrix(after, order)[lasts] if worded[0] == worded[1] else None

    actions = None
    with suppress(ValueError):  # Actions may be words. No band needs them.
        actions = _matrix(read_vectors(table, layout["action"], words=False), order)
    used = {
        role: names for role, names in layout.items() if role != "action" or actions is not None
    }
    taken = {column for columns in used.values() for column in columns}
    rest = [column for column in table.columns if column not in taken]
    numeric = [name for name in rest if table.frame[name].dtype.kind in "biuf"][:MAX_INFO_KEYS]
    domain = _domain(list(values))
    if domain and domain.word_columns:
        used["obs"] = [c + " (words)" * (c in domain.word_columns) for c in domain.start_columns]
    used |= {"info": numeric, "not used": [name for name in rest if name not in numeric]}
    return Log(
        form=table.form,
        understood={role: listing(columns) for role, columns in used.items() if columns},
        rewards=rewards,
        lengths=order.lengths,
        terminated=terminated,
        domain=domain,
        observations=observations,
        finals=finals,
        raw_start=lambda index: observations[firsts[index]].copy(),
        actions=actions,
        infos={
            plain_name(name).removeprefix("info_"): table.frame[name].to_numpy(
                dtype=float, na_value=np.nan
            )[order.rows]
            for name in numeric
        },
        caveat=caveat,
    )


def _domain(names: list[str]) -> SpaceDomain | None:
    if len(names) > MAX_COLUMNS:
        return None
    worded = WordDomain(names)
    return worded if worded.word_columns else SpaceDomain.of_columns(names)


def _matrix(values: Mapping[str, np.ndarray], order: Order) -> np.ndarray:
    if isinstance(order.rows, slice):
        return np.stack(list(values.values())).T
    return np.column_stack(list(values.values())).take(order.rows, axis=0)


def _check_ends(
    table: Table, order: Order, column: str, flag: np.ndarray, lasts: np.ndarray
) -> None:
    early = flag.copy()
    early[lasts] = False
    if early.any():
        index = int(early.argmax())
        raise ValueError(
            f"{table.where(order.row(index))}: {column} is true, but {order.episode(index)} goes "
            f"on, on {table.unit} {table.lines[order.row(index + 1)]}. Only an episode's last "
            "step may set it: remove the rows after the end, or give them an episode of their own."
        )


def _check_known(
    table: Table,
    order: Order,
    step: str | None,
    name: str,
    values: np.ndarray,
    indices: np.ndarray | None,
) -> None:
    if (unknown := np.isnan(values)).any():
        index = int(unknown.argmax() if indices is None else indices[unknown.argmax()])
        row = order.row(index)
        at = f", step {table.numbers(step)[row]:.0f}" if step else ""
        raise ValueError(
            f"{table.where(row)}: {name} is empty or NaN in {order.episode(index)}{at}. Every "
            "reward, and every value of a start, must be a number: correct it there."
        )
