"""`risk_threshold` on few rows: how often it rejects everything, and whether its bound holds.

Scores s are uniform. In the first case a row is wrong with chance 0.15 (1 - s)^2, so the risk above
t is 0.05 (1 - t)^2. In the second, every threshold is just too risky, and any that is found is a
failure. Takes about 80 CPU seconds.
"""

import math
import sys
import warnings

import numpy as np
from scipy.stats import binom

from mdp_guarantees import GuaranteeWarning
from mdp_guarantees.rejection import risk_threshold

RISK, CONFIDENCE, TRIALS = 0.05, 0.95, 2000
TARGET_ROWS, TARGET = 300, 0.35


def thresholds(n, method, chance_of_error):
    rng, found = np.random.default_rng(n), []
    for _ in range(TRIALS):
        scores = rng.random(n)
        correct = rng.random(n) > chance_of_error(scores)
        found.append(
            risk_threshold(scores, correct, risk=RISK, confidence=CONFIDENCE, method=method)
        )
    return np.array(found)


def main() -> int:
    warnings.simplefilter("ignore", GuaranteeWarning)
    print("| Rows | Method | Rejects everything | Accepted | Fails where all is too risky |")
    print("|---|---|---|---|---|")
    missed = False
    for n in (100, TARGET_ROWS, 3000):
        for method in ("binomial", "small-sample"):
            found = thresholds(n, method, lambda scores: 0.15 * (1 - scores) ** 2)
            closed, accepted = np.mean(found == math.inf), np.mean((1 - found).clip(0))
            failures = np.sum(thresholds(n, method, lambda _: 1.001 * RISK) < math.inf)
            print(
                f"| {n:,} | `{method}` | {closed:.1%} | {accepted:.1%} | {failures / TRIALS:.1%} |"
            )
            missed |= failures > binom.ppf(0.999, TRIALS, 1 - CONFIDENCE)
            missed |= (n, method) == (TARGET_ROWS, "small-sample") and closed > TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
