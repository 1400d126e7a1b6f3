"""Measure a gate's risk and power, and its check for unfamiliar starts. About 4 minutes of CPU.

python benchmarks/gate.py [power] [simulator] [unfamiliar]

Every repeat fits on episodes of its own.
"""

import functools
import itertools
import sys
import time
import warnings
from dataclasses import replace

import numpy as np
from printing import header, row

import mdp_guarantees as mg

GOAL = {"at_least": -150, "risk": 0.1}
COLUMNS = ("Risk at most 10%", "Mean risk", "Starts accepted", "Gates that accept none")


@functools.cache
def truth():
    """Each of the river's starts and its rate of failure, from 400,000 episodes."""
    starts, counts, failed = np.zeros((3**7, 24)), np.zeros(3**7), np.zeros(3**7)
    for seed in range(8):
        episodes = mg.collect("tamarisk", 50_000, seed=seed)
        index = episodes.observations[:, 0] @ 3 ** np.arange(7)
        starts[index] = episodes.starts
        np.add.at(counts, index, 1)
        np.add.at(failed, index, episodes.rewards.sum(axis=1) < GOAL["at_least"])
    return starts, failed / counts


def figures(n, repeats, seeds, simulated=None):
    """Fit on n rivers again and again, and return the cells of COLUMNS."""
    starts, chances = truth()
    accepted = []
    while len(accepted) < repeats:
        pool = mg.collect("tamarisk", max(4000, n), seed=next(seeds))
        for first in range(0, len(pool), n)[: repeats - len(accepted)]:
            gate = mg.fit_gate(pool[first : first + n], **GOAL, simulated=simulated, seed=first)
            accepted.append(gate.accepts(starts))
    accepted = np.array(accepted)
    risks, opened = accepted @ chances / accepted.sum(axis=1).clip(1), accepted.any(axis=1)
    kept = f"{(risks <= 0.1).sum()} of {repeats}"
    return kept, f"{risks[opened].mean():.1%}", f"{accepted.mean():.1%}", f"{1 - opened.mean():.1%}"


def power(seeds):
    """The goal at 400 episodes: at most 12% accept none, and at least 48% of starts get go."""
    print(f"Of all starts, {truth()[1].mean():.1%} fail.")
    header("Episodes", *COLUMNS)
    for n, repeats in ((100, 200), (400, 300), (1000, 60), (4000, 60)):
        row(f"{n:,}", *figures(n, repeats, seeds))


def simulator(seeds):
    """2,000 simulated rivers beside 200 real ones."""
    kinder = mg.collect("tamarisk", 2000, env_options={"eradication_success": 0.99}, seed=99)
    shuffled = np.random.default_rng(0).permutation(kinder.rewards)
    useless = replace(kinder, rewards=shuffled)
    header("Simulator", *COLUMNS)
    first = next(seeds)
    for name, simulated in (("None", None), ("Too kind", kinder), ("Useless", useless)):
        row(name, *figures(200, 100, itertools.count(first), simulated))


def unfamiliar(seeds):
    """Gates from 4,000 battles of 5 to 20 Blue units."""
    ordinary = mg.collect("starcraft-sim", 50_000, horizon=1, seed=next(seeds)).starts
    large = mg.collect("starcraft-sim", 1000, horizon=1, env_options={"blue": 40}, seed=next(seeds))
    gates = [
        mg.fit_gate(mg.collect("starcraft-sim", 4000, horizon=1, seed=seed), at_least=-1e9)
        for seed in itertools.islice(seeds, 20)
    ]
    rates = np.array([gate.is_unfamiliar(ordinary).mean() for gate in gates])
    caught = np.mean([gate.is_unfamiliar(large) for gate in gates])
    promised = gates[0].false_alarm_rate
    header("Promised", "Ordinary starts flagged", "Promise kept", "Armies of 40 flagged")
    kept = f"{(rates <= promised).sum()} of {len(gates)}"
    row(f"{promised:.2%}", f"{rates.mean():.3%}", kept, f"{caught:.1%}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The gate rejects every start")
    for number, part in enumerate((power, simulator, unfamiliar), 1):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(itertools.count(10_000 * number))
    print(f"\n{time.process_time():.0f} s of CPU")
