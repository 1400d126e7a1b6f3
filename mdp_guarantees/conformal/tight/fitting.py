"""Fitting the shape of a tight band.

1. A trend predicts the mean curve from the start.
2. Trees gather starts that behave alike. Each leaf keeps quantiles, at every step, both of its
   curves and of their residuals from the trend.
3. The centre mixes the two medians. Each side's reach mixes the distances from median to
   quantile, with weights tuned to make the calibrated band narrow.

Both mixtures are judged on episodes as predicted by the trees that did not see them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.conformal.tight.shape import TightShape
from mdp_guarantees.conformal.tight.trend import fences, fit_trend, principal_axes
from mdp_guarantees.conformal.tight.tuning import tune_weights
from mdp_guarantees.trees.extra import N_TARGETS, N_TREES, draw_subsamples, grow_trees
from mdp_guarantees.trees.tables import LeafIndex, average, leaf_quantiles

_LEVELS = (0.02, 0.2, 0.5, 0.8, 0.98)
_TREND_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_MAX_TABLE_VALUES = 50_000_000
_MAX_TUNING_VALUES = 2_000_000
_MAX_UNITS = 1e9
_LEAF_SIZE = 45


def fit_tight(
    starts: np.ndarray,
    behaviors: np.ndarray,
    *,
    deltas: Sequence[float],
    side: Side,
    seed: int,
    n_jobs: int,
    simulated: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[TightShape, ...]:
    """Return one shape for each delta. Only the last, cheap step is done once for each.

    Args:
        starts: Finite, shape (n_episodes, n_features), with at least two episodes. None of
            them may be used for calibration.
        behaviors: Finite, shape (n_episodes, horizon).
        deltas: The chances of a miss at which the bands should be narrow.
        side: Which edges the bands have.
        seed: Fixes the result, whatever `n_jobs` is.
        n_jobs: Threads to use; -1 is all cores.
        simulated: Starts and behaviours from a simulator, in the same form.
    """
    rng = np.random.default_rng(seed)
    starts = np.asarray(starts, dtype=np.float64)
    n, horizon = behaviors.shape
    origin, unit = step_units(behaviors)
    with np.errstate(over="ignore"):
        curves = np.clip((behaviors - origin) / unit, -_MAX_UNITS, _MAX_UNITS)
    # Squared errors would chase the few wildest episodes.
    tamed = np.clip(curves, *fences(curves))
    trend, features, expected = fit_trend(starts, tamed, rng=rng, n_jobs=n_jobs)

    seen = draw_subsamples(n, rng)
    targets = _leaf_targets(tamed, expected, rng)
    leaf_size = _leaf_size(tamed, expected)
    trees = grow_trees(features, targets, seen, leaf_size=leaf_size, rng=rng, n_jobs=n_jobs)
    index = LeafIndex(trees)
    leaves = index.leaves(features)
    kinds = curves, curves - expected
    tables = [leaf_quantiles(index, leaves, seen, values, _LEVELS, n_jobs) for values in kinds]

    rows = rng.permutation(n)[: max(_MAX_TUNING_VALUES // max(horizon, 200), 300)]
    unseen = np.ascontiguousarray(np.where(seen, -1, leaves)[:, rows])
    quantiles = [
        average(table.reshape(len(table), -1), unseen).reshape(len(rows), -1, horizon)
        for table in tables
    ]
    errors = [values[rows] - _median(q) for values, q in zip(kinds, quantiles, strict=True)]
    cost = unit / unit.max()
    share = min(_TREND_SHARES, key=lambda share: (np.abs(_mix(errors, share)) @ cost).sum())
    trend = replace(trend, basis=trend.basis * share)
    centre = _mix([_median(table) for table in tables], share)

    spreads, leaf_spreads = _spreads(quantiles), _spreads(tables)
    floor = _floor(spreads)
    shapes = []
    for delta in deltas:
        weights = tune_weights(_mix(errors, share), spreads, floor, cost, delta=delta, side=side)
        reach = np.einsum("skt,sknt->nst", weights[:, :-1], leaf_spreads) + weights[:, -1] * floor
        table = np.concatenate([centre[:, None], reach], axis=1, dtype=np.float32)
        shapes.append(TightShape(side, origin, unit, trend, index, np.ascontiguousarray(table)))
    return tuple(shapes)


def step_units(behaviors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's median, and the usual distance from it of the values that differ.

    Unlike a standard deviation, that is neither shrunk by ties nor blown up by heavy tails.
    A constant step takes its unit from the nearest steps that vary.
    """
    origin = np.quantile(behaviors, 0.5, axis=0, method="lower").astype(np.float64)
    unit = np.zeros(len(origin))
    for step, column in enumerate(behaviors.T):
        distances = np.abs(column - origin[step])
        beyond_rounding = distances[distances > 1e-14 * abs(origin[step])]
        if len(beyond_rounding):
            unit[step] = np.quantile(beyond_rounding, 0.75, method="lower")
    varying = np.flatnonzero(unit)
    if not len(varying):
        return origin, np.ones(len(origin))
    return origin, np.where(unit > 0, unit, np.interp(range(len(unit)), varying, unit[varying]))


def _leaf_targets(curves: np.ndarray, expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sum up the curves and the sizes of their residuals, with equal say in the splits."""
    parts = []
    for values in (curves, np.abs(curves - expected)):
        centred = values - values.mean(axis=0)
        scores = centred @ principal_axes(centred, N_TARGETS // 2, rng).T
        parts.append(scores / (np.sqrt(scores.var(axis=0).sum()) + 1e-6))
    return np.hstack(parts)


def _leaf_size(curves: np.ndarray, expected: np.ndarray) -> int:
    """Pool more episodes when there are more, and when the start explains less of them.

    Leaves grow further if their tables would not fit in memory.
    """
    n = len(curves)
    unexplained = min(np.abs(curves - expected).sum() / (np.abs(curves).sum() + 1e-12), 1)
    wanted = round(_LEAF_SIZE * (n / 3000) ** 0.3 * unexplained**0.5)
    return max(5, wanted, curves.size * N_TREES * len(_LEVELS) // _MAX_TABLE_VALUES)


def _median(quantiles: np.ndarray) -> np.ndarray:
    return quantiles[:, len(_LEVELS) // 2]


def _mix(pair: Sequence[np.ndarray], share: float) -> np.ndarray:
    return (1 - share) * pair[0] + share * pair[1]


def _spreads(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return distances from median to quantile, shape (2 sides, n_spreads, n, horizon)."""
    half = len(_LEVELS) // 2
    spreads = np.empty((2, len(tables) * half, *_median(tables[0]).shape), dtype=np.float32)
    for k, (kind, level) in enumerate(np.ndindex(len(tables), half)):
        table = tables[kind]
        spreads[0, k] = _median(table) - table[:, level]
        spreads[1, k] = table[:, -1 - level] - _median(table)
    return np.maximum(spreads, 0, out=spreads)


def _floor(spreads: np.ndarray) -> np.ndarray:
    """Return a spread that is the same for all starts and above zero, shape (2, horizon)."""
    usual = np.quantile(spreads.mean(axis=1), 0.75, axis=1)
    return 0.3 * np.maximum(usual, 0.1 * usual.mean() + 1e-3)
