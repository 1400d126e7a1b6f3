"""Episodes to a verdict beside the fixed-size test, the error on the threshold, and the time.

python benchmarks/signoff.py [RUNS]
"""

import sys
import time
import warnings
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

import mdp_guarantees as mg
from mdp_guarantees.stats.binomial import interval, lower_bound, upper_bound
from mdp_guarantees.stats.difference import independent_lower, paired_lower

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
CONFIDENCE = 0.95


class Case(NamedTuple):
    """A check of `new` against the rate `level`, or a comparison with `old` at that margin."""

    new: float
    old: float | None
    level: float
    budget: int = 200
    paired: bool = False  # Four pairs in five then share their luck.
    target: int | None = None

    def __str__(self):
        if self.old is None:
            return f"check {self.new} against {self.level}"
        margin = f", margin {self.level}" * bool(self.level)
        return f"compare {self.new} with {self.old}{margin}{', paired' * self.paired}"

    def draw(self, runs, n):
        own, other, coin = np.random.default_rng(list(str(self).encode())).random((3, runs, n))
        return own < self.new, np.where(coin < 0.8 * self.paired, own, other) < (self.old or 0)

    def verdict(self, new, old, budget):
        if self.old is None:
            return mg.check(new, success_rate=self.level, max_episodes=budget)
        return mg.compare(new, old, margin=self.level, paired=self.paired, max_episodes=budget)

    def verdicts(self):
        pairs = zip(*self.draw(RUNS, self.budget), strict=True)
        return (self.verdict(new, old, self.budget) for new, old in pairs)


CASES = [
    Case(0.97, None, 0.9, target=87),
    Case(0.99, None, 0.9, target=51),
    Case(0.8, None, 0.9, target=72),
    Case(0.85, 0.7, 0, target=96),
    Case(0.85, 0.7, 0, paired=True, target=57),
    Case(0.9, 0.8, 0, target=128),
    Case(0.9, 0.8, 0, paired=True, target=82),
    Case(0.9, 0.5, 0, budget=50, target=20),
    Case(0.9, 0.9, 0.1, target=116),
    Case(0.9, 0.9, 0.1, paired=True, target=54),
    Case(0.75, None, 0.5, budget=60),
    Case(0.997, None, 0.99, budget=2000),
    Case(0.5, 0.2, 0, budget=60),
]
ON_THE_THRESHOLD = [
    Case(0.9, None, 0.9),
    Case(0.5, None, 0.5, budget=60),
    Case(0.8, 0.8, 0),
    Case(0.8, 0.9, 0.1, budget=60),
    Case(0.8, 0.9, 0.1, paired=True),
]


def one_look_power(case, n):
    """Return the share of right verdicts from one exact look at n episodes."""
    new, old = case.draw(10_000, n)
    if case.old is None:
        if case.new < case.level:
            return np.mean(upper_bound(new.sum(axis=1), n, CONFIDENCE) <= case.level)
        return np.mean(lower_bound(new.sum(axis=1), n, CONFIDENCE) >= case.level)
    ups, downs = np.sum([new > old, new < old] if case.paired else [new, old], axis=2)
    least, passed = ups.min(), 0
    for down in np.unique(downs):  # The least count that passes never falls as `down` rises.
        own = ups[downs == down]
        while least <= own.max() and lower(case, least, down, n) < -case.level:
            least += 1
        passed += (own >= least).sum()
    return passed / len(ups)


def lower(case, up, down, n):
    if case.paired:
        return paired_lower(up, down, n, CONFIDENCE)
    return independent_lower(up, n, down, n, CONFIDENCE)


def fixed_size(case, power):
    """Return about the least size at which one look has this power. It is not quite monotone."""
    sizes = range(case.budget // 4, case.budget + case.budget // 4, case.budget // 50)
    place = bisect_left(sizes, True, key=lambda n: one_look_power(case, n) >= power)
    return sizes[place] if place < len(sizes) else f">{sizes[-1]}"


def main():
    warnings.simplefilter("ignore", mg.GuaranteeWarning)  # A few of so many runs look streaky.
    print("CPU seconds for a verdict on 1,000 trials that stay on the threshold (target: under 1)")
    for case in (Case(0.9, None, 0.9), Case(0.5, 0.5, 0), Case(0.5, 0.5, 0, paired=True)):
        for budget in (None, 1000):
            began = time.process_time()
            read = case.verdict(*(side[0] for side in case.draw(1, 1000)), budget).n_episodes
            how = "sequential" if budget else "one look"
            print(f"{case!s:46}{how:12}{read:6}{time.process_time() - began:7.2f}")

    print(f"\n{f'{RUNS:,} runs':46}budget  mean episodes  target  power  fixed size")
    for case in CASES:
        right = "fail" if case.old is None and case.new < case.level else "pass"
        counts, hits = np.array([(v.n_episodes, v.result == right) for v in case.verdicts()]).T
        fixed = fixed_size(case, min(hits.mean(), 0.99))
        print(
            f"{case!s:46}{case.budget:6}{counts.mean():9.1f} ± {counts.std() / RUNS**0.5:3.1f}"
            f"{case.target or '':>8}{hits.mean():7.3f}{fixed:>12}"
        )

    print(f"\nWrong verdicts on the threshold, with 95% intervals (at most {1 - CONFIDENCE:.0%})")
    for case in ON_THE_THRESHOLD:
        results = [verdict.result for verdict in case.verdicts()]
        cells = []
        for wrong in ("pass", "fail"):
            low, high = interval(results.count(wrong), RUNS)
            cells.append(f"{wrong} {results.count(wrong) / RUNS:.1%} ({low:.1%} to {high:.1%})")
        print(f"{case!s:46}{case.budget:6}  {'   '.join(cells)}")


if __name__ == "__main__":
    main()
