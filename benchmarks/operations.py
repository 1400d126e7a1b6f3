"""Measure the gate, unfamiliar starts, forecasts and drift. About 8 minutes of CPU.

python benchmarks/operations.py [gate] [unfamiliar] [forecasts] [drift]

Every repeat fits on episodes of its own.
"""

import itertools
import sys
import time
import warnings

import numpy as np

import mdp_guarantees as mg
from mdp_guarantees.stats.binomial import interval


def header(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def share(events):
    """Spell a count with its exact 95% interval."""
    count, n = int(np.sum(events)), len(events)
    low, high = interval(count, n)
    return f"{count} of {n}, {count / n:.1%} ({low:.1%} to {high:.1%})"


def gate(seeds):
    """A gate's true risk comes from the failure rate of each start, in a million episodes."""
    digits, failed, starts = 3 ** np.arange(7), np.zeros(3**7), np.zeros((3**7, 24))
    counts = failed.copy()
    for seed in itertools.islice(seeds, 20):
        episodes = mg.collect("tamarisk", 50_000, seed=seed)
        index = episodes.observations[:, 0] @ digits
        starts[index] = episodes.starts
        np.add.at(counts, index, 1)
        np.add.at(failed, index, episodes.rewards.cumsum(axis=1)[:, -1] < -150)
    chances = failed / counts
    print(f"\nOf all starts, {chances.mean():.1%} fail.")
    header("Episodes", "Risk at most 10%", "Mean risk", "Starts accepted", "Gates that accept none")
    for n, repeats in ((4000, 200), (400, 50)):
        gates = (
            mg.fit_gate(mg.collect("tamarisk", n, seed=seed), at_least=-150, risk=0.1, seed=seed)
            for seed in itertools.islice(seeds, repeats)
        )
        accepted = np.array([fitted.accepts(starts) for fitted in gates])
        risks, opened = accepted @ chances / accepted.sum(axis=1).clip(1), accepted.any(axis=1)
        figures = f"{risks[opened].mean():.1%}", f"{accepted.mean():.1%}", (~opened).sum()
        row(f"{n:,}", share(risks <= 0.1), *figures)


def unfamiliar(seeds):
    """Gates from battles of 5 to 20 Blue units."""
    ordinary = mg.collect("starcraft-sim", 100_000, horizon=1, seed=next(seeds)).starts
    large = mg.collect("starcraft-sim", 1000, horizon=1, env_options={"blue": 40}, seed=next(seeds))
    header(
        "Episodes", "Promised", "Ordinary starts flagged", "Promise kept", "Armies of 40 flagged"
    )
    for n, repeats in ((4000, 20), (9000, 10)):
        gates = [
            mg.fit_gate(mg.collect("starcraft-sim", n, seed=seed), at_least=0, seed=seed)
            for seed in itertools.islice(seeds, repeats)
        ]
        rates = np.array([fitted.is_unfamiliar(ordinary).mean() for fitted in gates])
        caught = np.mean([fitted.is_unfamiliar(large) for fitted in gates])
        promised = gates[0].false_alarm_rate
        kept = f"{(rates <= promised).sum()} of {repeats}"
        row(f"{n:,}", f"{promised:.2%}", f"{rates.mean():.3%}", kept, f"{caught:.1%}")


def forecasts(seeds):
    """Fitted on 4,000 episodes, and checked on 5,000 others."""
    header("Scenario", "Joint coverage", "Lowest of 10 fits", "Final width, by step of issue")
    unsettled = []
    for env, steps in (("tamarisk", [5, 10]), ("starcraft-sim", [15, 25])):
        records = []
        for seed in itertools.islice(seeds, 10):
            train, test = mg.collect(env, 9000, seed=seed).split(n_test=5000)
            forecaster = mg.fit_forecaster(train, steps=steps, seed=seed)
            records.append(forecaster.evaluate(test))
            if env == "tamarisk":
                late = test[test.infos["invaded_edges"][:, 9] > 0]
                band = forecaster.predict(late, step=10)
                unsettled.extend(band.contains(late.rewards.cumsum(axis=1)).all(axis=1))
        rates = [record.rate for record in records]
        widths = np.mean([list(record.final_widths.values()) for record in records], axis=0)
        cells = [
            f"{s}: {w:.1f} ({w / widths[0]:.0%})" for s, w in zip([0, *steps], widths, strict=True)
        ]
        row(f"`{env}`", f"{np.mean(rates):.1%}", f"{min(rates):.1%}", "; ".join(cells))
    print(
        f"\n{len(unsettled) / 50_000:.1%} of rivers are still invaded after step 10. The band "
        f"issued then holds {np.mean(unsettled):.0%} of those."
    )


def drift(seeds):
    """Each model sees 2,000 unchanged episodes. Then arrivals begin."""
    header("Method", "Calibration episodes", "False alarms", "Median delay", "90th percentile")
    for method, n_calibration, repeats in (("scaled-sd", 100, 200), ("tight", 1000, 100)):
        alarms, delays = [], []
        for seed in itertools.islice(seeds, repeats):
            train, stream = mg.collect("tamarisk", 2200 + n_calibration, seed=seed).split(2000)
            options = {"method": method, "n_calibration": n_calibration, "forest": "shared"}
            detector = mg.DriftDetector(mg.fit(train, seed=seed, **options), seed=seed)
            alarms.append(detector.update(stream))
            if not detector.drifted:
                detector.update(mg.collect("tamarisk-arrivals", 100, seed=seed + 10**6))
                delays.append((detector.drifted_at or np.inf) - len(stream))
        median, late = np.quantile(delays, [0.5, 0.9], method="higher")
        row(f"`{method}`", f"{n_calibration:,}", share(alarms), f"{median:g}", f"{late:g}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The gate rejects every start|.* on tamarisk-arrivals")
    for number, part in enumerate((gate, unfamiliar, forecasts, drift), 1):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(itertools.count(10_000 * number))
    print(f"\n{time.process_time():.0f} s of CPU")
