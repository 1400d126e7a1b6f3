"""Growing trees with quantile-forest, and freezing them to plain arrays."""

from typing import Any

import numpy as np
import sklearn
from quantile_forest import RandomForestQuantileRegressor

from mdp_guarantees.trees.compiled import compiled
from mdp_guarantees.trees.flat import LEAF, MAX_DEPTH, Trees
from mdp_guarantees.trees.forests.forest import N_TREES

LEAF_SIZE = 20


class _TreesOnly(RandomForestQuantileRegressor):
    """quantile-forest's trees, without two costs that hold the interpreter lock.

    One is its table of leaves, which pads every node to the largest leaf; `Reader` stands in
    for it. The other is cloning each tree by inspecting signatures. If a later release drops
    either hook, fitting is slower and the trees are the same.
    """

    def _make_estimator(self, append: bool = True, random_state: Any = None) -> Any:
        settings = {name: getattr(self, name) for name in self.estimator_params}
        settings["random_state"] = random_state.randint(np.iinfo(np.int32).max)
        tree = type(self.estimator)(**settings)
        if append:
            self.estimators_.append(tree)
        return tree

    def _get_y_train_leaves(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return np.zeros((1, 1, self.n_outputs_, 1), dtype=np.int64)


class Grower:
    """Grows sets of trees on the same starts, all from the same bootstrap draws.

    scikit-learn rounds features to float32, which would merge 1e9 and 1e9 + 1. So trees grow
    on each feature's ranks, and their thresholds are then put back in the feature's units.

    Attributes:
        draws: How often each tree drew each episode; set by the first `grow`.
    """

    def __init__(self, starts: np.ndarray, seed: int) -> None:
        self.draws = np.empty((0, len(starts)), dtype=np.uint8)
        self._starts = starts
        self._seed = seed % 2**32
        self._ranks = np.zeros((len(starts), max(starts.shape[1], 1)), dtype=np.float32)
        for k, feature in enumerate(starts.T):
            self._ranks[:, k] = np.unique(feature, return_inverse=True)[1]

    def grow(self, columns: np.ndarray, n_jobs: int) -> Trees:
        """Return trees for columns that are not constant, shape (n_episodes, n_columns)."""
        targets = standardised(columns)
        forest = _TreesOnly(
            N_TREES,
            min_samples_leaf=LEAF_SIZE,
            max_samples_leaf=None,
            max_depth=MAX_DEPTH,
            random_state=self._seed,
            n_jobs=n_jobs,
        )
        with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
            forest.fit(self._ranks, targets if targets.shape[1] > 1 else targets[:, 0])
        if not len(self.draws):
            counts = [
                np.bincount(rows, minlength=len(targets)) for rows in forest.estimators_samples_
            ]
            self.draws = np.array(counts, dtype=np.uint8)

        grown = [estimator.tree_ for estimator in forest.estimators_]
        right = np.concatenate([tree.children_right - np.arange(tree.node_count) for tree in grown])
        feature = np.concatenate([tree.feature for tree in grown])
        trees = Trees(
            np.cumsum([0, *(tree.node_count for tree in grown)], dtype=np.int64),
            np.maximum(feature, LEAF).astype(np.int32),
            np.concatenate([tree.threshold for tree in grown]),
            np.maximum(right, 0).astype(np.int32),
        )
        below, above = np.full(len(feature), -np.inf), np.full(len(feature), np.inf)
        _find_gaps(*trees, self.draws, self._ranks, self._starts, below, above)
        below[feature < 0] = above[feature < 0] = 0
        middle = below / 2 + above / 2
        return trees._replace(threshold=np.where(middle < above, np.maximum(middle, below), below))


def standardised(columns: np.ndarray) -> np.ndarray:
    """Give each column mean 0 and deviation 1, without overflow. None may be constant."""
    targets = columns - columns[0]
    targets /= np.abs(targets).max(axis=0)
    targets -= targets.mean(axis=0)
    targets /= targets.std(axis=0)
    return targets


@compiled()
def _find_gaps(
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    skip: np.ndarray,
    draws: np.ndarray,
    ranks: np.ndarray,
    starts: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
) -> None:
    """Find, at each fork, the nearest drawn value on either side of its threshold."""
    for tree in range(len(draws)):
        for i in range(len(starts)):
            node = roots[tree]
            while draws[tree, i] and feature[node] != LEAF:
                if ranks[i, feature[node]] <= threshold[node]:
                    below[node] = max(below[node], starts[i, feature[node]])
                    node += 1
                else:
                    above[node] = min(above[node], starts[i, feature[node]])
                    node += skip[node]
