"""Estimates of the alien fraction from the Patra-Sen distance.

For a trial fraction gamma, the implied alien distribution should be a distribution function.
The distance is gamma times how far it lies from the nearest one, in root mean square over the
mixture's scores. It falls as gamma rises, and levels off at the smallest fraction that fits.
"""

import math

import numpy as np
from scipy.optimize import isotonic_regression

_SIMULATIONS = 100
_ACCEPTED_QUANTILE = 2 / 3
# A trial is dropped early if its distance exceeds each of the first so many simulated ones by
# this factor. Under 0.1% of the trials that would have passed exceed the first 20.
_GIVE_UP = {5: 2.0, 20: 1.0}


def distance(
    mixture_cdf: np.ndarray, clean_cdf: np.ndarray, gamma: float, weights: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Return the distance and the fitted alien distribution, both at sorted mixture scores."""
    implied = (mixture_cdf - (1 - gamma) * clean_cdf) / gamma
    fitted = isotonic_regression(implied, weights=weights).x.clip(0, 1)
    squares = (implied - fitted) ** 2
    mean = squares.sum() / len(squares) if weights is None else squares @ weights / weights.sum()
    return gamma * math.sqrt(mean), fitted


def elbow_estimate(clean: np.ndarray, mixture: np.ndarray) -> float:
    """Return the trial fraction, in steps of 0.001, at which the distance bends most."""
    values, counts = np.unique(mixture, return_counts=True)
    mixture_cdf = np.cumsum(counts) / len(mixture)
    clean_cdf = np.searchsorted(np.sort(clean), values, side="right") / len(clean)
    trials = np.arange(1, 1001) / 1000
    curve = [distance(mixture_cdf, clean_cdf, gamma, counts)[0] for gamma in trials]
    return float(trials[np.argmax(np.diff([curve[0], *curve, 0.0], n=2))])


def bootstrap_estimate(clean: np.ndarray, mixture: np.ndarray, rng: np.random.Generator) -> float:
    """Return the first trial fraction, in steps of 0.005, whose distance chance could explain.

    That is a distance no greater than two thirds of the way up 100 simulated from the fit. The
    published rule differs twice. It holds the clean sample fixed in the simulations, which
    overestimates badly when that is the smaller sample; here it is redrawn too. And it asks for
    a distance between the quartiles, so it returns 1 if the distance starts below that window
    or steps over it.
    """
    clean, mixture = _ranks(clean, mixture, rng)
    mixture_cdf = np.arange(1, len(mixture) + 1) / len(mixture)
    clean_cdf = np.searchsorted(clean, mixture, side="right") / len(clean)
    for gamma in np.arange(1, 200) / 200:
        observed, fitted = distance(mixture_cdf, clean_cdf, gamma)
        simulated = []
        for count in range(1, _SIMULATIONS + 1):
            simulated.append(_simulate(clean, mixture, fitted, gamma, rng))
            if count in _GIVE_UP and observed > _GIVE_UP[count] * max(simulated):
                break
        if observed <= np.quantile(simulated, _ACCEPTED_QUANTILE):
            return float(gamma)
    return 1.0


def _ranks(
    clean: np.ndarray, mixture: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's sorted ranks in the pool, scaled into (0, 1), ties broken at random.

    Simulated aliens are spread evenly between neighbouring scores, which on raw scores makes
    the estimate depend on their scale.
    """
    pooled = np.concatenate([clean, mixture])
    is_clean = np.lexsort((rng.random(len(pooled)), pooled)) < len(clean)
    ranks = np.arange(1, len(pooled) + 1) / (len(pooled) + 1)
    return ranks[is_clean], ranks[~is_clean]


def _simulate(
    clean: np.ndarray,
    mixture: np.ndarray,
    alien_cdf: np.ndarray,
    gamma: float,
    rng: np.random.Generator,
) -> float:
    """Return the distance of two samples drawn from the clean scores and the fitted aliens."""
    n = len(mixture)
    n_aliens = max(1, round(gamma * n))
    edges = np.concatenate([[0.0], mixture, [1.0]])
    gaps = np.searchsorted(alien_cdf, np.sort(rng.random(n_aliens)))
    aliens = edges[gaps] + rng.random(n_aliens) * (edges[gaps + 1] - edges[gaps])
    # The distance sees a score only through how many clean scores are at or below it.
    known_counts = rng.integers(1, len(clean) + 1, n - n_aliens)
    alien_counts = np.searchsorted(clean, aliens, side="right")
    places = np.sort(np.concatenate([2 * known_counts, 2 * alien_counts + 1]))
    # Known scores that were drawn more than once tie; aliens never do.
    tied_until = np.cumsum(np.bincount(places))[places]
    at_or_below = np.where(places & 1, np.arange(1, n + 1), tied_until)
    redrawn = np.bincount(rng.integers(1, len(clean) + 1, len(clean)), minlength=len(clean) + 1)
    return distance(at_or_below / n, np.cumsum(redrawn)[places >> 1] / len(clean), gamma)[0]
