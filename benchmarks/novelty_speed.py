"""The threshold on a million scores of each kind, against sorting them. Takes seconds."""

import sys
import time
from functools import partial

import numpy as np

from mdp_guarantees.novelty import missed_alarm_threshold

N, LIMIT = 1_000_000, 5


def seconds(work) -> float:
    """Return the least CPU time of seven calls."""
    times = []
    for _ in range(7):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main() -> int:
    clean, mixture = np.random.default_rng(0).normal(size=(2, N))
    mixture[::5] += 3
    ratios = []
    for name, scores in {
        "distinct": (clean, mixture),
        "tied": (clean.round(4), mixture.round(4)),
    }.items():
        sorting = seconds(lambda scores=scores: [np.sort(sample) for sample in scores])
        for isotonic in (False, True):
            taken = seconds(
                partial(missed_alarm_threshold, *scores, alien_fraction=0.2, isotonic=isotonic)
            )
            ratios.append(taken / sorting)
            print(f"{name} scores, {isotonic=}: {taken:.3f} s, {ratios[-1]:.2f} times sorting")
    return max(ratios) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
