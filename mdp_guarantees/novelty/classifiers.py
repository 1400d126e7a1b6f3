"""Estimates of the alien fraction from classifiers that tell clean rows from mixture rows."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler

from mdp_guarantees.stats.binomial import upper_bound
from mdp_guarantees.stats.seeds import draw_seed

_SPY_SHARE = 0.15
_BANDWIDTHS = 2.0 ** np.arange(-3, 2)
_PENALTIES = 10.0 ** np.arange(2, -3, -1)
_TUNING_ROWS = 1000


def _pool(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.vstack([first, second]), np.repeat([False, True], [len(first), len(second)])


def _forest(
    first: np.ndarray, second: np.ndarray, n_trees: int, rng: np.random.Generator, *, oob: bool
) -> RandomForestClassifier:
    forest = RandomForestClassifier(n_trees, oob_score=oob, random_state=draw_seed(rng))
    return forest.fit(*_pool(first, second))


def mixture_probabilities(
    clean: np.ndarray, mixture: np.ndarray, n_trees: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a forest's out-of-bag probability of "mixture", for the rows of each sample."""
    votes = _forest(clean, mixture, n_trees, rng, oob=True).oob_decision_function_[:, 1]
    return votes[: len(clean)], votes[len(clean) :]


def roc_estimate(clean: np.ndarray, mixture: np.ndarray) -> float:
    """Return 1 - nu from out-of-sample probabilities of "mixture", or 0 if they never differ.

    Nu is the least ratio, over thresholds, of the mixture's share at or below the threshold to
    the clean share there, each moved to its cautious 90% binomial bound.
    """
    thresholds = np.linspace(0, 1, 200)
    clean_above = len(clean) - np.searchsorted(np.sort(clean), thresholds, side="right")
    mixture_below = np.searchsorted(np.sort(mixture), thresholds, side="right")
    usable = (clean_above > 0) & (clean_above < len(clean))
    ratios = upper_bound(mixture_below[usable], len(mixture), 0.9) / (
        1 - upper_bound(clean_above[usable], len(clean), 0.9)
    )
    return 1 - float(ratios.min(initial=1.0))


def spy_estimate(
    clean: np.ndarray, mixture: np.ndarray, n_trees: int, rng: np.random.Generator
) -> float:
    """Return the share of the mixture that a forest trained on reliable aliens calls alien.

    Reliable aliens are mixture rows that look less clean than 85% of the spies: clean rows
    that were hidden in the mixture.
    """
    spies, rest = np.split(rng.permutation(clean), [round(_SPY_SHARE * len(clean))])
    _, votes = mixture_probabilities(rest, np.vstack([spies, mixture]), n_trees, rng)
    reliable = votes[len(spies) :] > np.quantile(votes[: len(spies)], 1 - _SPY_SHARE)
    if not reliable.any():
        return 0.0
    return float(_forest(clean, mixture[reliable], n_trees, rng, oob=False).predict(mixture).mean())


def kernel_estimate(clean: np.ndarray, mixture: np.ndarray, rng: np.random.Generator) -> float:
    """Return the median `roc_estimate` of five kernel logistic regressions, each on a half.

    Bandwidth and penalty are chosen once, on the first training half, not five times over.
    """
    rows, in_mixture = _pool(clean, mixture)
    rows = StandardScaler().fit_transform(rows).astype(np.float32)
    estimates = []
    with warnings.catch_warnings():
        # A candidate that has not converged simply loses, or gives a more cautious estimate.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for repeat in range(5):
            train, test, train_labels, test_labels = train_test_split(
                rows, in_mixture, test_size=0.5, stratify=in_mixture, random_state=draw_seed(rng)
            )
            if repeat == 0:
                bandwidth, penalty = _tune(train, train_labels, rng)
            features = _fourier_features(bandwidth, rng).fit(train)
            model = _logistic().set_params(C=1 / penalty)
            model.fit(features.transform(train), train_labels)
            votes = model.predict_proba(features.transform(test))[:, 1]
            estimates.append(roc_estimate(votes[~test_labels], votes[test_labels]))
    return float(np.median(estimates))


def _fourier_features(bandwidth: float, rng: np.random.Generator) -> RBFSampler:
    return RBFSampler(gamma=0.5 / bandwidth**2, n_components=500, random_state=draw_seed(rng))


def _logistic() -> LogisticRegression:
    return LogisticRegression(class_weight="balanced", tol=1e-3, warm_start=True)


def _tune(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """Return the bandwidth and penalty with the best five-fold AUC, on shuffled rows."""
    first, second = rows[~labels][:_TUNING_ROWS], rows[labels][:_TUNING_ROWS]
    rows, labels = _pool(first, second)
    bandwidths = _BANDWIDTHS * (float(np.median(cdist(first, second))) or 1.0)
    areas = np.zeros((len(bandwidths), len(_PENALTIES)))
    for index, bandwidth in enumerate(bandwidths):
        features = _fourier_features(bandwidth, rng).fit_transform(rows)
        for train, test in StratifiedKFold(5).split(features, labels):
            model, fold = _logistic(), features[train]
            margins = []
            for penalty in _PENALTIES:  # Strongest first, so that each fit starts from the last.
                model.set_params(C=1 / penalty).fit(fold, labels[train])
                margins.append(model.decision_function(features[test]))
            truth = np.repeat(labels[test, None], len(margins), axis=1)
            areas[index] += roc_auc_score(truth, np.transpose(margins), average=None)
    best_bandwidth, best_penalty = np.unravel_index(np.argmax(areas), areas.shape)
    return float(bandwidths[best_bandwidth]), float(_PENALTIES[best_penalty])
