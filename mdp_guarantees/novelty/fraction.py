"""One entry to the five estimators of the alien fraction."""

from collections.abc import Callable
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.errors import TooFewError, check_choice, check_count
from mdp_guarantees.novelty import classifiers, patrasen
from mdp_guarantees.novelty.inputs import check_rows, check_scores
from mdp_guarantees.novelty.results import FractionEstimate
from mdp_guarantees.stats.seeds import Seed, make_rng

FEWEST_ROWS = 20
MOST_ROWS = 20_000

#: What an estimator reads: any scores, a forest's votes for "mixture", or the rows themselves.
Reads = Enum("Reads", ["SCORES", "VOTES", "ROWS"])
#: Each takes the clean sample, the mixture, the size of a forest and a generator.
_Estimate = Callable[[np.ndarray, np.ndarray, int, np.random.Generator], float]
METHODS: dict[str, tuple[Reads, _Estimate]] = {
    "bt_patrasen": (Reads.SCORES, lambda c, m, _, rng: patrasen.bootstrap_estimate(c, m, rng)),
    "c_patrasen": (Reads.VOTES, lambda c, m, *_: patrasen.elbow_estimate(1 - c, 1 - m)),
    "c_roc": (Reads.VOTES, lambda c, m, *_: classifiers.roc_estimate(c, m)),
    "roc": (Reads.ROWS, lambda c, m, _, rng: classifiers.kernel_estimate(c, m, rng)),
    "spy": (Reads.ROWS, classifiers.spy_estimate),
}


def estimate_alien_fraction(
    clean: ArrayLike,
    mixture: ArrayLike,
    *,
    method: str = "bt_patrasen",
    n_trees: int = 200,
    random_state: Seed = None,
) -> FractionEstimate:
    """Estimate the share of the mixture that is of no known kind (Liu et al. 2022).

    Only a lower bound on that share can be learnt from data: aliens that look just like known
    rows leave no trace. The guarantee on recall needs an upper bound, so a threshold that is
    given this result says that it is not certified.

    Args:
        clean: Out-of-sample scores of shape (n,), or rows of shape (n, n_features).
        mixture: Likewise. Past 20,000 rows of either, a random 20,000 are used.
        method: "bt_patrasen" works on scores, and given rows it takes a random forest's votes as
            scores. "c_patrasen", "c_roc" and "spy" train forests, and "roc" a kernel logistic
            regression; they treat scores as rows with one feature.
        n_trees: The size of each forest.
    """
    reads, estimate = METHODS[check_choice("method", method, METHODS)]
    n_trees = check_count("n_trees", n_trees, least=50, most=10_000)
    rng = make_rng(random_state)
    given_scores = np.ndim(clean) == 1
    if given_scores:
        clean = check_scores("clean", clean)[:, None]
        mixture = check_scores("mixture", mixture)[:, None]
    else:
        clean = check_rows("clean", clean)
        mixture = check_rows("mixture", mixture, clean.shape[1])
    if min(len(clean), len(mixture)) < FEWEST_ROWS:
        raise TooFewError(
            f"{method} needs at least {FEWEST_ROWS} clean and {FEWEST_ROWS} mixture rows; got "
            f"{len(clean)} and {len(mixture)}. Collect more, or give the alien fraction.",
            FEWEST_ROWS,
        )
    clean, mixture = (rows[rng.permutation(len(rows))[:MOST_ROWS]] for rows in (clean, mixture))
    if reads is Reads.SCORES and given_scores:
        clean, mixture = clean[:, 0], mixture[:, 0]
    elif reads is not Reads.ROWS:
        clean, mixture = classifiers.mixture_probabilities(clean, mixture, n_trees, rng)
    return FractionEstimate(value=estimate(clean, mixture, n_trees, rng), method=method)
