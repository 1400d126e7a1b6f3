"""Fitting a forest: which steps need trees, and on which core they grow."""

import warnings

import numpy as np

from mdp_guarantees.errors import check_choice
from mdp_guarantees.trees.arrays import distinct_rows
from mdp_guarantees.trees.flat import join_trees
from mdp_guarantees.trees.forests.forest import (
    KINDS,
    MAX_PER_STEP_VALUES,
    Forest,
    Kind,
    served_columns,
)
from mdp_guarantees.trees.threads import in_threads


def fit_forest(
    starts: np.ndarray, behaviors: np.ndarray, *, kind: Kind, seed: int, n_jobs: int
) -> Forest:
    """Fit quantile regression forests (Meinshausen, 2006) of 100 trees with leaves of 20.

    Args:
        starts: Finite, shape (n_episodes, n_features).
        behaviors: Finite, shape (n_episodes, horizon).
        kind: "per-step" grows a forest for each step. "shared" grows one on all the
            standardised steps.
        seed: Fixes the result, whatever `n_jobs` is.
        n_jobs: Threads to use; -1 is all cores.
    """
    check_choice("forest", kind, KINDS)
    starts = np.array(starts, dtype=np.float64, order="C")
    first, steps = distinct_rows(behaviors.T)
    columns = np.ascontiguousarray(behaviors[:, first], dtype=np.float64)
    check_forest_size(kind, columns)
    from mdp_guarantees.trees.forests.growing import Grower

    grower = Grower(starts, seed)
    served = served_columns(kind, columns)
    inner_jobs = n_jobs if len(served) == 1 else 1
    # scikit-learn swaps the global warning filters around each tree. In threads it can leave
    # them swapped.
    with warnings.catch_warnings(record=True):
        parts = in_threads(lambda part: grower.grow(columns[:, part], inner_jobs), served, n_jobs)
    trees, draws = join_trees(parts), grower.draws
    return Forest(kind, trees, draws, starts, columns, steps.astype(np.int64), n_jobs=n_jobs)


def check_forest_size(kind: Kind, behaviors: np.ndarray) -> None:
    """Refuse training values (n, horizon) that are too many. A step that repeats counts once."""
    if kind != "per-step" or behaviors.size <= MAX_PER_STEP_VALUES:
        return
    n_episodes, n_steps = len(behaviors), len(distinct_rows(behaviors.T)[0])
    if n_episodes * n_steps > MAX_PER_STEP_VALUES:
        raise ValueError(
            f"{n_episodes:,} training episodes of {n_steps:,} distinct steps are past the "
            f"limit of {MAX_PER_STEP_VALUES:,} values for per-step forests. "
            "Use the shared forest or the tight method."
        )
