"""Weighting the spreads so that the band, once calibrated, is narrow.

Calibration multiplies every reach by the 1 - delta quantile of the scores. So the loss is

    log(mean reach) + log(that quantile, smoothed) + a penalty on the log weights,

minimised by Adam. A log weight is the sum of a constant for its spread, a curve over time for
its side and a curve of its own. The penalty holds the more detailed parts more firmly, and
fades as the misses that there are to learn from grow in number.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from mdp_guarantees.bands.envelope import Side

_KNOTS = 12
_ITERATIONS = 100
_RATE = 0.2
_PENALTIES = (0.1, 0.3, 1.0)
_PEN = 0.5
_BLUR = 0.07
_STEP_BLUR = 0.05
_LEAST_SCORE = 1e-3
_GAM = 0.5
_WIDE = 0.1


def tune_weights(
    errors: np.ndarray,
    spreads: np.ndarray,
    floor: np.ndarray,
    cost: np.ndarray,
    *,
    delta: float,
    side: Side,
) -> np.ndarray:
    """Return the weights of the spreads, then of the floor, shape (2, n_spreads + 1, horizon).

    Args:
        errors: Held-out values less their centre, shape (n, horizon).
        spreads: For the sides below and above, shape (2, n_spreads, n, horizon).
        floor: A spread that is the same for all episodes, shape (2, horizon).
        cost: What a unit of width costs at each step, shape (horizon,).
        delta: The chance of a miss.
        side: Which edges the band has. The other keeps weights of 1.
    """
    n, horizon = errors.shape
    sides = {"both": [0, 1], "lower": [0], "upper": [1]}[side]
    excess = np.stack([-errors, errors]).astype(np.float32)[sides]
    floors = np.broadcast_to(floor[:, None, None], (2, 1, n, horizon))
    terms = np.concatenate([spreads, floors], axis=1, dtype=np.float32)[sides]
    loss = _Loss(excess, terms, cost, float(delta))

    time = np.sqrt(np.arange(horizon))
    knots = np.linspace(0, time[-1], min(_KNOTS, horizon))
    curves = np.array([np.interp(time, knots, height) for height in np.eye(len(knots))])
    n_terms = terms.shape[1]
    shapes = (n_terms, 1), (1, len(knots)), (n_terms, len(knots))
    parts = [np.zeros((len(sides), *shape)) for shape in shapes]
    momenta, squares = [np.zeros_like(part) for part in parts], np.zeros(len(parts))
    for iteration in range(_ITERATIONS):
        slope = loss.gradient(np.exp(sum(parts) @ curves)) @ curves.T
        slopes = slope.sum(axis=2, keepdims=True), slope.sum(axis=1, keepdims=True), slope
        rate = _RATE * (1 - iteration / _ITERATIONS)
        for k, part in enumerate(parts):
            gradient = slopes[k] + _PEN * _PENALTIES[k] / max(n * delta, 0.1) * part
            momenta[k] += 0.3 * (gradient - momenta[k])
            squares[k] += 0.05 * (np.mean(gradient**2) - squares[k])
            size = np.sqrt(squares[k] / (1 - 0.95 ** (iteration + 1))) + 1e-9
            part -= rate * (1, 0.5, 0.5)[k] * momenta[k] / size

    weights = np.ones((2, n_terms, horizon), dtype=np.float32)
    weights[sides] = np.exp(sum(parts) @ curves)
    return weights


class _Loss:
    """The log of the calibrated band's mean width, as a function of the weights."""

    def __init__(
        self, excess: np.ndarray, terms: np.ndarray, cost: np.ndarray, delta: float
    ) -> None:
        n = excess.shape[1]
        self._excess, self._terms, self._delta = excess, terms, delta
        self._prices = terms.mean(axis=2, dtype=np.float64) * cost
        self._blur = _BLUR * (2000 / n) ** 0.2
        # Giving up the hard starts is the cheapest way to be narrow, so their misses count more.
        importance = (terms.sum(axis=(0, 1)) @ cost) ** _GAM
        self._importance = importance / importance.sum()

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return the slope in each log weight, shape (n_sides, n_terms, horizon)."""
        reach = np.einsum("skt,sknt->snt", weights.astype(np.float32), self._terms)
        ratios = self._excess / reach
        scores = np.log(np.maximum(ratios.max(axis=0).max(axis=1), _LEAST_SCORE))
        say = (1 - _WIDE) * self._say(scores, self._delta) + _WIDE * self._say(
            scores, self._delta / 10
        )
        rows = np.flatnonzero(say > 1e-2 * np.median(say[say >= say.mean()]))
        logs = np.log(np.maximum(ratios[:, rows], _LEAST_SCORE))
        blame = np.exp(np.maximum((logs - scores[rows, None]) / _STEP_BLUR, -30))
        blame *= (say[rows] / say[rows].sum() / blame.sum(axis=(0, 2)))[:, None].astype(np.float32)
        relief = np.einsum("snt,sknt->skt", blame / reach[:, rows], self._terms[:, :, rows])
        return weights * (self._prices / (weights * self._prices).sum() - relief)

    def _say(self, scores: np.ndarray, delta: float) -> np.ndarray:
        """Return the slope, in each log score, of their smoothed 1 - delta quantile."""
        blurred = scores.astype(np.float64) / self._blur
        delta = min(max(delta, 0.5 / len(scores)), 0.99)

        def surplus(edge: float) -> float:
            return expit(blurred - edge) @ self._importance - delta

        missed = expit(blurred - brentq(surplus, blurred.min() - 20, blurred.max() + 20, xtol=0.01))
        say = missed * (1 - missed) * self._importance + 1e-300
        return say / say.sum()
