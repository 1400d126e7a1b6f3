"""Width, coverage, worst group and time of every method at delta 0.1, as Markdown tables.

Each figure is a mean over random splits of a fixed set of curves: up to 4,000 episodes to fit
and calibrate, the rest to test. The fast methods get ten times the splits.
Groups are tamarisk's: 0, 1, 2, 3, and 4 or more invaded edges.
Time is wall-clock, to fit and predict on two cores. Takes about 15 minutes; needs MAPIE.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import RandomForestRegressor

import mdp_guarantees as mg

DELTA, N_JOBS = 0.1, 2
SETS = ("tamarisk", "tamarisk_arrivals", "pendulum", "pedestrians")


def invaded(start):
    """The last feature of a tamarisk start counts its invaded edges."""
    return min(int(start[-1]), 4)


def ours(starts, behaviors, new_starts, seed, **options):
    options = {"delta": DELTA, "confidence": None, "n_jobs": N_JOBS, **options}
    band = mg.fit_arrays(starts, behaviors, seed=seed, **options).predict(new_starts, n_jobs=N_JOBS)
    return band.lower, band.upper


def mapie(starts, behaviors, new_starts, seed):
    """MAPIE's split intervals around a random forest for each step, at delta / horizon."""
    train, held_out = np.array_split(np.arange(len(starts)), 2)
    intervals = []
    for column in behaviors.T:
        forest = RandomForestRegressor(100, min_samples_leaf=20, random_state=seed, n_jobs=N_JOBS)
        level = round(1 - DELTA / behaviors.shape[1], 12)
        model = SplitConformalRegressor(forest, confidence_level=level, prefit=False)
        model.fit(starts[train], column[train]).conformalize(starts[held_out], column[held_out])
        intervals.append(model.predict_interval(new_starts)[1][:, :, 0])
    return np.transpose(intervals)


METHODS = {
    "`raw-qr` (no guarantee)": partial(ours, method="raw-qr"),
    "MAPIE, Bonferroni": mapie,
    "`bonferroni`": partial(ours, method="bonferroni"),
    "`scaled-sd`, confidence 0.95": partial(ours, method="scaled-sd", confidence=0.95),
    "`strict`": partial(ours, method="strict"),
    "`strict`, shared forest": partial(ours, method="strict", forest="shared"),
    "`tight`, confidence 0.95": partial(ours, method="tight", confidence=0.95),
    "`tight`": partial(ours, method="tight"),
    "`tight`, groups": partial(ours, method="tight", groups=invaded),
    "`tight`, groups, confidence 0.95": partial(
        ours, method="tight", groups=invaded, confidence=0.95
    ),
    "`tight`, lower side": partial(ours, method="tight", side="lower"),
}


def measure(method, name, splits):
    """Return the means of width, lower edge, coverage, seconds and each group's coverage."""
    with np.load(Path(os.environ["MDP_GUARANTEES_DATA"]) / "curves" / f"{name}.npz") as data:
        starts, behaviors = data["starts"], data["behaviors"]
    groups = np.array([invaded(start) if name == "tamarisk" else 0 for start in starts])
    results = []
    for seed in range(splits):
        order = np.random.default_rng(seed).permutation(len(starts))
        known, test = np.split(order, [min(4000, int(0.75 * len(order)))])
        began = time.perf_counter()
        lower, upper = method(starts[known], behaviors[known], starts[test], seed)
        seconds = time.perf_counter() - began
        covered = ((lower <= behaviors[test]) & (behaviors[test] <= upper)).all(axis=1)
        by_group = np.bincount(groups[test], covered) / np.bincount(groups[test])
        results.append([(upper - lower).mean(), lower.mean(), covered.mean(), seconds, *by_group])
    return np.mean(results, axis=0)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=6)
    parser.add_argument("--only", default="", help="only the rows whose name holds this text")
    arguments = parser.parse_args()
    rows = {label: method for label, method in METHODS.items() if arguments.only in label}
    fast = [label for label in rows if "tight" in label or "shared" in label]
    splits = {label: arguments.splits * (10 if label in fast else 1) for label in rows}

    print_row("Method", "Width", "Mean lower edge", "Coverage", "Worst group", "Seconds")
    print_row(*["---"] * 6)
    for label, method in rows.items():
        width, lower, coverage, seconds, *groups = measure(method, SETS[0], splits[label])
        rates = f"{coverage:.3f}", f"{min(groups):.3f}"
        print_row(label, f"{width:.1f}", f"{lower:.1f}", *rates, f"{seconds:.1f}")

    print()
    print_row("Width (coverage)", *SETS[1:])
    print_row(*["---"] * len(SETS))
    for label in ("`strict`, shared forest", "`tight`"):
        if label in rows:
            results = [measure(rows[label], name, splits[label]) for name in SETS[1:]]
            print_row(label, *(f"{result[0]:.4g} ({result[2]:.3f})" for result in results))


if __name__ == "__main__":
    main()
