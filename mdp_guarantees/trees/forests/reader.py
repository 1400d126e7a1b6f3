"""Reading quantiles out of one set of trees.

A start's sample pools the bootstrap draws that share a leaf with it, over all trees. Its
quantiles interpolate linearly, as in quantile-forest with `max_samples_leaf=None`. Equal
outcomes in a leaf are kept once with a count, so ties make reading cheaper, not dearer.
"""

import numpy as np

from mdp_guarantees.storage.archive import require
from mdp_guarantees.trees.arrays import distinct_rows
from mdp_guarantees.trees.compiled import compiled
from mdp_guarantees.trees.flat import LEAF, Trees

_MAX_COUNT = 255


class Reader:
    """Trees with the training outcomes that fall in each leaf.

    Args:
        trees: The trees.
        draws: How often each tree drew each training episode, shape (n_trees, n_episodes).
        starts: The training starts.
        columns: The steps that these trees serve, shape (n_episodes, n_columns).
    """

    def __init__(
        self, trees: Trees, draws: np.ndarray, starts: np.ndarray, columns: np.ndarray
    ) -> None:
        self.trees = trees
        first, outcome = distinct_rows(columns)
        outcomes = np.ascontiguousarray(columns[first].T)
        order = np.argsort(outcomes, axis=1, kind="stable")
        self._values = np.take_along_axis(outcomes, order, axis=1)
        self._ranks = np.empty(order.shape, dtype=np.uint32)
        np.put_along_axis(self._ranks, order, np.arange(len(first), dtype=np.uint32), axis=1)

        self._offsets = np.zeros(len(trees.feature) + 1, dtype=np.int64)
        members = np.empty(np.count_nonzero(draws), dtype=np.uint32)
        counts = np.empty(len(members), dtype=np.uint8)
        by_outcome = np.argsort(outcome, kind="stable")
        leaves = trees.leaves(starts)
        _fill_leaves(leaves, draws, by_outcome, outcome, self._offsets, members, counts)
        used = self._offsets[-1]
        self._members, self._counts = members[:used].copy(), counts[:used].copy()
        require(np.diff(self._offsets)[trees.feature == LEAF].all(), "a leaf is empty")

    def quantiles(self, starts: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return shape (n_levels, n_starts, n_columns)."""
        result = np.empty((len(levels), len(starts), len(self._values)))
        contents = self._offsets, self._members, self._counts
        _read(self.trees.leaves(starts), *contents, self._ranks, self._values, levels, result)
        return result


@compiled()
def _fill_leaves(
    leaves: np.ndarray,
    draws: np.ndarray,
    by_outcome: np.ndarray,
    outcome: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
) -> None:
    """List each node's outcomes and their counts, from `offsets[node]` to the next offset."""
    n_nodes = len(offsets) - 1
    ends = np.zeros(n_nodes + 1, np.int64)
    for tree in range(len(leaves)):
        for i in range(len(outcome)):
            ends[leaves[tree, i] + 1] += draws[tree, i] > 0
    for node in range(n_nodes):
        ends[node + 1] += ends[node]
    for tree in range(len(leaves)):
        for i in by_outcome:
            if draws[tree, i]:
                place = ends[leaves[tree, i]]
                members[place], counts[place] = outcome[i], draws[tree, i]
                ends[leaves[tree, i]] += 1
    kept = begin = 0
    for node in range(n_nodes):
        for place in range(begin, ends[node]):
            repeat = place > begin and members[place] == members[kept - 1]
            if repeat and counts[place] <= _MAX_COUNT - counts[kept - 1]:
                counts[kept - 1] += counts[place]
            else:
                members[kept], counts[kept] = members[place], counts[place]
                kept += 1
        begin = ends[node]
        offsets[node + 1] = kept


@compiled()
def _read(
    leaves: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
    ranks: np.ndarray,
    values: np.ndarray,
    levels: np.ndarray,
    result: np.ndarray,
) -> None:
    """Count each start's sample by rank, and by block of ranks so that a search can skip."""
    n_columns, n_outcomes = values.shape
    shift = 0
    while 4 ** (shift + 1) <= n_outcomes:
        shift += 1
    weight = np.zeros(n_outcomes, np.int64)
    by_rank = np.zeros(n_outcomes, np.int64)
    by_block = np.zeros((n_outcomes >> shift) + 1, np.int64)
    met = np.zeros(n_outcomes + 1, np.uint32)
    for i in range(leaves.shape[1]):
        n_met, total = _pool(leaves[:, i], offsets, members, counts, weight, met)
        for column in range(n_columns):
            for outcome in met[:n_met]:
                rank = ranks[column, outcome]
                by_rank[rank] = weight[outcome]
                by_block[rank >> shift] += weight[outcome]
            for level in range(len(levels)):
                position = levels[level] * (total - 1)
                low = values[column, _rank_at(int(position), by_rank, by_block, shift)]
                above = min(int(position) + 1, total - 1)
                high = values[column, _rank_at(above, by_rank, by_block, shift)]
                result[level, i, column] = min(low + (high - low) * (position % 1), high)
            for outcome in met[:n_met]:
                by_rank[ranks[column, outcome]] = 0
            for block in range(len(by_block)):
                by_block[block] = 0
        for outcome in met[:n_met]:
            weight[outcome] = 0


@compiled()
def _pool(
    leaves: np.ndarray,
    offsets: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
    weight: np.ndarray,
    met: np.ndarray,
) -> tuple[int, int]:
    """Add up one start's leaves in `weight`. Return how many outcomes and draws they hold.

    Indices are unsigned, which spares a test for negative ones at every access.
    """
    n_met = total = 0
    for leaf in leaves:
        first, stop = np.uint64(offsets[leaf]), np.uint64(offsets[leaf + 1])
        for place in range(first, stop):
            outcome, count = members[place], counts[place]
            before = weight[outcome]
            met[np.uint64(n_met)] = outcome
            n_met += before == 0
            weight[outcome] = before + count
            total += count
    return n_met, total


@compiled()
def _rank_at(position: int, by_rank: np.ndarray, by_block: np.ndarray, shift: int) -> int:
    """Return the rank of the draw at this position, from 0, of the sorted sample."""
    block = 0
    while by_block[block] <= position:
        position -= by_block[block]
        block += 1
    rank = block << shift
    while by_rank[rank] <= position:
        position -= by_rank[rank]
        rank += 1
    return rank
