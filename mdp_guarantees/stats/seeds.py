"""From scikit-learn's `random_state` to a generator, and back to seeds."""

import numpy as np

from mdp_guarantees.errors import check_count

Seed = int | np.random.Generator | np.random.RandomState | None


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a generator for any seed that scikit-learn takes. None never uses the global one."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    if not isinstance(random_state, np.random.Generator | None):
        check_count("random_state", random_state, least=0)
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed for a scikit-learn estimator."""
    return int(rng.integers(2**31))
