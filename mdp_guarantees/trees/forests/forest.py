"""The frozen forest, which serves calibration, prediction and the saved file alike."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.storage.archive import Arrays, require
from mdp_guarantees.trees.arrays import as_starts, distinct_rows, stored
from mdp_guarantees.trees.flat import Trees, join_trees, trees_from_arrays
from mdp_guarantees.trees.forests.reader import Reader
from mdp_guarantees.trees.threads import batches, in_threads

Kind = Literal["per-step", "shared"]
KINDS: tuple[Kind, ...] = get_args(Kind)
N_TREES = 100
# A value costs about 300 bytes of memory in a per-step forest.
MAX_PER_STEP_VALUES = 10_000_000
_BATCH = 1024


class Forest:
    """Quantiles of the behaviour at every step, given the start.

    Args:
        kind: Whether each varying column has trees of its own, or all share one set.
        trees: N_TREES trees for each column of `served_columns`.
        draws: How often tree k of every set drew each episode, shape (N_TREES, n_episodes).
        starts: The training starts, shape (n_episodes, n_features).
        columns: The distinct steps of the training behaviours, shape (n_episodes, n_columns).
        steps: The column of each step, shape (horizon,).
        n_jobs: Threads that fill the leaves.
    """

    def __init__(
        self,
        kind: Kind,
        trees: Trees,
        draws: np.ndarray,
        starts: np.ndarray,
        columns: np.ndarray,
        steps: np.ndarray,
        *,
        n_jobs: int = 1,
    ) -> None:
        self.kind = kind
        self.n_features: int = starts.shape[1]
        self.horizon = len(steps)
        self._draws, self._starts, self._columns, self._steps = draws, starts, columns, steps
        self._served = served_columns(kind, columns)
        require(trees.n_trees == N_TREES * len(self._served), "the number of trees is wrong")

        def reader(k: int) -> Reader:
            part = trees.part(k * N_TREES, (k + 1) * N_TREES)
            return Reader(part, draws, starts, columns[:, self._served[k]])

        self._readers = in_threads(reader, range(len(self._served)), n_jobs)

    def quantiles(self, starts: np.ndarray, levels: ArrayLike, *, n_jobs: int = 1) -> np.ndarray:
        """Return shape (n_levels, n_starts, horizon). No start affects another's result."""
        starts = as_starts(starts, self.n_features)
        chances = np.array(levels, dtype=np.float64, ndmin=1)
        if chances.ndim != 1 or not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError(f"levels={levels!r} must be a list of numbers from 0 to 1.")
        first, which = distinct_rows(starts)
        starts = starts[first]
        result = np.empty((len(chances), len(starts), self._columns.shape[1]))
        result[:] = self._columns[0]

        def read(task: tuple[int, slice]) -> None:
            k, rows = task
            result[:, rows, self._served[k]] = self._readers[k].quantiles(starts[rows], chances)

        rows = batches(len(starts), _BATCH)
        in_threads(read, [(k, part) for k in range(len(self._readers)) for part in rows], n_jobs)
        return result[:, which[:, None], self._steps]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what `forest_from_arrays` needs. The leaves are filled again on loading."""
        return {
            "kind": np.array(self.kind),
            "draws": self._draws,
            "starts": self._starts,
            "columns": self._columns,
            "steps": self._steps,
            **join_trees([reader.trees for reader in self._readers]).to_arrays(),
        }


def served_columns(kind: Kind, columns: np.ndarray) -> list[np.ndarray]:
    """Return the columns that each set of trees serves. A constant column needs none."""
    varying = np.flatnonzero((columns != columns[0]).any(axis=0))
    return [varying] if kind == "shared" and len(varying) else list(varying[:, None])


def forest_from_arrays(arrays: Arrays) -> Forest:
    """Rebuild a forest from `Forest.to_arrays`, refusing anything that a fit cannot give."""
    require("kind" in arrays and str(arrays["kind"]) in KINDS, "the kind of forest is unknown")
    kind: Kind = "shared" if str(arrays["kind"]) == "shared" else "per-step"
    starts = stored(arrays, "starts", np.float64, None, None)
    draws = stored(arrays, "draws", np.uint8, N_TREES, len(starts))
    columns = stored(arrays, "columns", np.float64, len(starts), None)
    steps = stored(arrays, "steps", np.int64, None)
    require(columns.size and steps.size, "the forest has no episodes or no steps")
    require(np.array_equal(np.unique(steps), range(columns.shape[1])), "a step has no column")
    require(kind == "shared" or columns.size <= MAX_PER_STEP_VALUES, "the forest is too large")
    trees = trees_from_arrays(arrays, starts.shape[1])
    return Forest(kind, trees, draws, starts, columns, steps)
