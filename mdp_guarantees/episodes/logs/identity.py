"""Ids by which a logged episode is known again in another file.

A copy of a log must share ids with it even if it was renumbered, reordered, saved in another
format or cut short. An independent log must share none, although in a small discrete env it
holds many of the same episodes by chance. So an id hashes the least that chance would not repeat:

- the start and first reward, where starts are real numbers that the log does not repeat;
- otherwise, for half of the episodes, the run of episodes that follows, which survives cutting;
- for the rest, the whole episode if it is eventful, or else the log as an unordered whole. Both
  survive reordering.

Values are hashed in single precision and without regard to the order of the columns.
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from mdp_guarantees.episodes.logs.log import Log

# A run of 16 with 12 different episodes has a chance of at most about 12**-16.
_RUN, _DISTINCT_IN_RUN = 16, 12
_EVENTS = 24


def episode_ids(log: Log, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return distinct ids (n,), and keys (n,) that are equal only for copies within the log.

    Args:
        starts: (n, k), the first observations, or their features where the log keeps none.
    """
    opening = _join(_hash_rows(starts), _hash_rows(log.rewards[log.firsts, None]))
    real = _is_fine(starts).any(axis=1)
    distinctive = real & _never_by_chance(opening[real])
    ids = opening
    if not distinctive.all():
        ids = np.where(distinctive, opening, _in_context(log, opening))
    distinct = _join(ids, _occurrence(ids))
    return distinct, np.where(distinctive, ids, distinct)


def _in_context(log: Log, opening: np.ndarray) -> np.ndarray:
    steps = _hash_rows(log.rewards[:, None])
    if log.domain is not None:
        steps = _join(steps, _hash_rows(log.observations))
    places = (np.arange(len(steps)) - np.repeat(log.firsts, log.lengths)).astype(np.uint64)
    content = _join(opening, np.add.reduceat(_join(steps, places), log.firsts))
    changes = np.concatenate([[False], steps[1:] != steps[:-1]]) & (places > 0)
    eventful = np.add.reduceat(changes.astype(np.int64), log.firsts) >= _EVENTS
    eventful &= _never_by_chance(content[eventful])

    # With few different episodes, two logs could hold the same ones, though not in one order.
    varied = len(np.unique(content)) >= _DISTINCT_IN_RUN
    whole = content if varied else _join(content, np.arange(len(content), dtype=np.uint64))
    ids = np.where(eventful, content, _join(content, _mix(whole).sum(keepdims=True)))
    if len(content) >= _RUN:
        runs = sliding_window_view(content, _RUN)
        distinct = 1 + np.count_nonzero(np.diff(np.sort(runs, axis=1), axis=1), axis=1)
        chosen = np.flatnonzero((distinct >= _DISTINCT_IN_RUN) & (runs[:, 0] % 2 == 0))
        ids[chosen] = _join(runs[chosen], np.arange(_RUN, dtype=np.uint64)).sum(axis=1)
    return ids


def _never_by_chance(keys: np.ndarray) -> bool:
    """Whether keys repeat only in stretches, as where one export was pasted after another."""
    repeated = pd.Series(keys).duplicated(keep=False).to_numpy()
    pairs = pd.Series(_join(keys[:-1], keys[1:])).duplicated(keep=False).to_numpy()
    in_stretch = np.append(pairs, False) | np.insert(pairs, 0, False)
    return not (repeated & ~in_stretch).any() and 4 * len(np.unique(keys)) > len(keys)


def _is_fine(values: np.ndarray) -> np.ndarray:
    """Mark numbers that take more than three significant digits and are not whole."""
    values = np.abs(values.astype(float))
    with np.errstate(all="ignore"):
        digits = values / 10 ** (np.floor(np.log10(values)) - 2)
        return (np.abs(digits - np.round(digits)) > 1e-3) & (values % 1 > 0)


def _occurrence(keys: np.ndarray) -> np.ndarray:
    return pd.Series(keys).groupby(keys).cumcount().to_numpy(dtype=np.uint64)


def _hash_rows(values: np.ndarray) -> np.ndarray:
    total = np.zeros(len(values), dtype=np.uint64)
    with np.errstate(over="ignore", invalid="ignore"):
        for column in values.T:
            single = column.astype(np.float32) + np.float32(0)  # -0 becomes 0.
            total += _mix(single.view(np.uint32).astype(np.uint64))
    return total


def _join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _mix(_mix(first) + second)


def _mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's output function. Models store these ids, so it must never change."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
