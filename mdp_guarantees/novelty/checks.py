"""Signs that known rows are not scored alike in the two samples, which voids a certificate."""

import numpy as np

from mdp_guarantees.novelty.scorers import Scorer
from mdp_guarantees.stats.binomial import lower_bound, upper_bound

_SURE = 0.9999


def batch_dependence(scorer: Scorer, rows: np.ndarray, scores: np.ndarray) -> str | None:
    """Say so if rows score differently alone than they did together, as under PyOD's ECOD."""
    some = np.unique(np.linspace(0, len(rows) - 1, 3).astype(int))
    alone = np.concatenate([scorer.score(rows[[index]]) for index in some])
    if np.allclose(alone, scores[some], rtol=1e-4, atol=1e-6 * np.median(np.abs(scores))):
        return None
    return (
        "the scorer gives a row different scores in different calls. Use one that is "
        "deterministic and scores each row on its own."
    )


def shared_rows(train: np.ndarray, held_out: np.ndarray, mixture: np.ndarray) -> str | None:
    """Say so if the mixture repeats training rows more often than held-out clean rows do.

    Discrete data repeats rows honestly, and does so in the held-out rows as well.
    """
    seen = {row.tobytes() for row in train}
    in_held_out, in_mixture = (
        sum(row.tobytes() in seen for row in rows) for rows in (held_out, mixture)
    )
    if lower_bound(in_mixture, len(mixture), _SURE) <= upper_bound(
        in_held_out, len(held_out), _SURE
    ):
        return None
    return (
        f"{in_mixture:,} mixture rows are copies of clean rows that trained the scorer, more than "
        "chance explains. Take the clean rows out of the mixture."
    )
