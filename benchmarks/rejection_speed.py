"""`risk_threshold` on a million scores, as a multiple of the time that `numpy.sort` takes on them.

python benchmarks/rejection_speed.py
"""

import time
from functools import partial

import numpy as np

from mdp_guarantees.rejection import risk_threshold

N = 1_000_000


def ratio_to_sorting(call, scores):
    """Time the two in turn, and compare the best of 15 runs of each."""
    seconds = np.empty((15, 2))
    for repeat, which in np.ndindex(seconds.shape):
        start = time.process_time()
        call() if which else np.sort(scores)
        seconds[repeat, which] = time.process_time() - start
    return seconds[:, 1].min() / seconds[:, 0].min()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    scores = rng.random(N)
    methods = ("binomial", "massart", "bisection")
    print("| Rows wrong | " + " | ".join(f"`{m}`" for m in methods) + " |\n" + "| --- " * 4 + "|")
    for wrong in (0.1, 0.5):
        correct = rng.random(N) > 2 * wrong * (1 - scores)
        calls = [partial(risk_threshold, scores, correct, risk=0.08, method=m) for m in methods]
        ratios = " | ".join(f"{ratio_to_sorting(call, scores):.1f}" for call in calls)
        print(f"| {wrong:.0%} | {ratios} |")
