"""Estimating the chance of success from a start: logistic regression and trees, then a blend.

Nothing here gives a guarantee. A better estimate only lets a gate accept more starts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logit

from mdp_guarantees.storage.archive import Arrays, require
from mdp_guarantees.trees.arrays import stored
from mdp_guarantees.trees.extra import draw_subsamples, grow_trees
from mdp_guarantees.trees.flat import trees_from_arrays
from mdp_guarantees.trees.tables import LeafIndex, average, leaf_means, product

_FOLDS = 4
_LEAF_SIZE = 10
_MAX_LEAVES = 2000
_INVERSE_PENALTIES = (0.05, 1.0, 20.0)
# Trees whose leaves saw no failure claim 99%, not certainty.
_DOUBT = 0.01


@dataclass(frozen=True, eq=False)
class ChanceModel:
    """A frozen estimator. A start's result is the same in any batch, so equal starts tie.

    Attributes:
        limits: The range to which the linear part clips each feature, shape (2, n_features).
        linear: Intercept, then slopes on features scaled to [0, 1], shape (1 + n_features,).
        index: Trees on the features and the linear part's log odds.
        table: The share of successes in each leaf, shape (n_leaves, 1).
        blend: Intercept, then the weights of the linear and the trees' log odds.
    """

    limits: np.ndarray
    linear: np.ndarray
    index: LeafIndex
    table: np.ndarray
    blend: np.ndarray

    def predict(self, starts: np.ndarray) -> np.ndarray:
        """Return a chance for each row of features."""
        odds = _log_odds(_scaled(starts, self.limits), self.linear)
        shares = average(self.table, self.index.leaves(_with_odds(starts, odds)))
        return expit(_log_odds(_opinions(odds, shares), self.blend))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return what `from_arrays` needs."""
        own = {name: getattr(self, name) for name in ("limits", "linear", "table", "blend")}
        return own | self.index.trees._asdict()

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_features: int) -> "ChanceModel":
        """Undo `to_arrays`, refusing anything that a fit cannot give."""
        limits = stored(arrays, "limits", np.float64, 2, n_features)
        linear = stored(arrays, "linear", np.float64, 1 + n_features)
        blend = stored(arrays, "blend", np.float64, 3)
        index = LeafIndex(trees_from_arrays(arrays, n_features + 1))
        table = stored(arrays, "table", np.float32, index.n_leaves, 1)
        require(index.n_leaves and ((table >= 0) & (table <= 1)).all(), "a leaf holds no share")
        require((limits[0] <= limits[1]).all(), "a feature's limits are out of order")
        require(np.abs([*linear, *blend]).max() < 1e100, "a weight is too large")
        return cls(limits, linear, index, table, blend)


def fit_chance(
    starts: np.ndarray,
    reached: np.ndarray,
    margins: np.ndarray,
    *,
    rng: np.random.Generator,
    n_jobs: int,
) -> tuple[ChanceModel, np.ndarray]:
    """Return the estimator, and each episode's chance as estimated without that episode.

    Args:
        reached: Whether each episode succeeded, shape (n,).
        margins: By how much. That guides the trees where failures are few.
    """
    n = len(starts)
    limits = np.quantile(starts, [0.005, 0.995], axis=0, method="nearest")
    rare = limits[0] == limits[1]
    limits[:, rare] = starts[:, rare].min(axis=0), starts[:, rare].max(axis=0)
    scaled, folds = _scaled(starts, limits), rng.permutation(n) % _FOLDS
    trials = {c: _held_out_odds(scaled, reached, folds, c) for c in _INVERSE_PENALTIES}
    best = max(trials, key=lambda c: log_expit(np.where(reached, trials[c], -trials[c])).sum())
    linear = _logistic(scaled, reached, best)

    features = _with_odds(starts, _log_odds(scaled, linear))
    ranks = np.searchsorted(np.sort(margins), margins) / n
    seen = draw_subsamples(n, rng)
    trees = grow_trees(
        features,
        np.column_stack([reached, ranks]),
        seen,
        leaf_size=max(_LEAF_SIZE, n // _MAX_LEAVES),
        rng=rng,
        n_jobs=n_jobs,
    )
    index = LeafIndex(trees)
    leaves = index.leaves(features)
    table = leaf_means(leaves, seen, reached[:, None].astype(float))

    opinions = _opinions(trials[best], average(table, np.where(seen, -1, leaves)))
    blend = _logistic(opinions, reached, 1.0)
    return ChanceModel(limits, linear, index, table, blend), expit(_log_odds(opinions, blend))


def _scaled(starts: np.ndarray, limits: np.ndarray) -> np.ndarray:
    low, high = limits
    return (np.clip(starts, low, high) - low) / np.where(high > low, high - low, 1)


def _log_odds(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights[0] + product(inputs, weights[1:, None])[:, 0]


def _with_odds(starts: np.ndarray, odds: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.column_stack([starts, odds]))


def _opinions(odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.column_stack([odds, logit(_DOUBT + (1 - 2 * _DOUBT) * shares[:, 0])])


def _held_out_odds(
    inputs: np.ndarray, reached: np.ndarray, folds: np.ndarray, inverse_penalty: float
) -> np.ndarray:
    odds = np.empty(len(inputs))
    for fold in range(_FOLDS):
        held = folds == fold
        weights = _logistic(inputs[~held], reached[~held], inverse_penalty)
        odds[held] = _log_odds(inputs[held], weights)
    return odds


def _logistic(inputs: np.ndarray, reached: np.ndarray, inverse_penalty: float) -> np.ndarray:
    """Return intercept and slopes. Half an episode of each outcome keeps the intercept finite."""
    from sklearn.linear_model import LogisticRegression

    mean, deviation = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.02)
    rows = np.vstack([(inputs - mean) / deviation, np.zeros((2, len(mean)))])
    fitted = LogisticRegression(C=inverse_penalty, max_iter=1000).fit(
        rows, np.append(reached, [False, True]), np.append(np.ones(len(inputs)), [0.5, 0.5])
    )
    slopes = fitted.coef_[0] / deviation
    return np.append(fitted.intercept_[0] - mean @ slopes, slopes)
