"""Open-category detection: accuracy, the bound, recall and false alarms, and the estimators.

    python benchmarks/novelty.py --out runs/novelty

Takes about 15 CPU minutes. Reads uci/NAME.csv.gz (features, then `label`) from the folder that
MDP_GUARANTEES_DATA names. Each part's raw runs are kept in --out, and a part found there is not
run again. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from novelty_plots import draw_all

from mdp_guarantees.errors import GuaranteeWarning
from mdp_guarantees.novelty import (
    OpenCategoryDetector,
    classifiers,
    estimate_alien_fraction,
    missed_alarm_threshold,
    patrasen,
    sample_size,
)
from mdp_guarantees.novelty.neighbors import NeighborScorer

# The known classes, and the rows in each sample, of Liu et al.
DATA_SETS = {
    "satellite": ([1, 7], 1600),
    "optdigits": ([1, 3, 4, 5, 7], 1492),
    "shuttle": ([1, 4], 8777),
    "page_blocks": ([1, 5], 1112),
}
FRACTIONS = (0.1, 0.2, 0.4)
EXCESSES = (0, 0.002, 0.004, 0.006, 0.008, 0.01, 0.02, 0.05)
SIZES = (100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000)
LEAST_RECALL = {0.1: 0.85, 0.2: 0.90, 0.4: 0.93}
MOST_FALSE_ALARMS = {"satellite": 0.42, "optdigits": 0.10, "shuttle": 0.01}
BOUND_RUNS = 200  # A 95% claim cannot be checked on 30.
ESTIMATOR_ROWS, ESTIMATOR_TREES = 1000, 100


@cache
def synthetic_scores() -> tuple[np.ndarray, np.ndarray]:
    """Score the slides' normal rows once. Draws from these pools have exactly known recall."""
    rng = np.random.default_rng(0)
    scorer = NeighborScorer(rng.normal(size=(1000, 9)))
    known, aliens = rng.normal(size=(2, 100_000, 9))
    n_shifted = np.where(rng.random((len(aliens), 1)) < 0.4, 3, 4)
    aliens += 3 * (rng.random(aliens.shape).argsort(axis=1) < n_shifted)
    return np.sort(scorer.score(known)), np.sort(scorer.score(aliens))


def synthetic_run(n: int, fraction: float, run: int) -> dict:
    known, aliens = synthetic_scores()
    rng = np.random.default_rng([run, n, round(100 * fraction)])
    n_aliens = rng.binomial(n, fraction)
    mixture = np.concatenate([rng.choice(known, n - n_aliens), rng.choice(aliens, n_aliens)])
    found = missed_alarm_threshold(rng.choice(known, n), mixture, alien_fraction=fraction)
    return {
        "n": n,
        "fraction": fraction,
        "recall": found.alarms(aliens).mean(),
        "false_alarms": found.alarms(known).mean(),
        "ideal_false_alarms": np.mean(known > aliens[len(aliens) // 20]),
    }


def accuracy(runs: int) -> Iterator[dict]:
    """Questions 1 and 2: thresholds on synthetic data, up to the theorem's sample size."""
    for fraction in FRACTIONS:
        theorem = sample_size(alien_fraction=fraction, slack=0.05)
        for n in (*SIZES, theorem):
            for run in range(runs * BOUND_RUNS // 30):
                yield {**synthetic_run(n, fraction, run), "is_theorem": n == theorem}


@cache
def read_data(name: str) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(Path(os.environ["MDP_GUARANTEES_DATA"]) / "uci" / f"{name}.csv.gz")
    labels = table.pop("label").to_numpy()
    return table.drop(columns="split", errors="ignore").to_numpy(float), labels


def draw(name: str, n: int, n_known: int, n_aliens: int, rng: np.random.Generator) -> tuple:
    """Return n clean rows, their labels, and other known rows followed by aliens."""
    rows, labels = read_data(name)
    is_known = np.isin(labels, DATA_SETS[name][0])
    known, aliens = (rng.permutation(np.flatnonzero(side)) for side in (is_known, ~is_known))
    others = np.concatenate([known[n : n + n_known], aliens[:n_aliens]])
    assert len(others) == n_known + n_aliens, f"{name} has too few rows"
    return rows[known[:n]], labels[known[:n]], rows[others]


def cross_validate(clean, mixture, n_aliens: int, folds: np.ndarray, **options) -> dict:
    """Nine folds of the mixture set the threshold and the tenth is tested. Aliens come last."""
    alarms = np.zeros(len(mixture), dtype=bool)
    for fold in range(10):
        found = missed_alarm_threshold(clean, mixture[folds != fold], **options)
        alarms[folds == fold] = found.alarms(mixture[folds == fold])
    return {"recall": alarms[-n_aliens:].mean(), "false_alarms": alarms[:-n_aliens].mean()}


def real_run(name: str, scorer: str, run: int, *, variants: bool) -> Iterator[dict]:
    """Score one draw once, and build each fraction's mixture from those scores."""
    n = DATA_SETS[name][1]
    rng = np.random.default_rng(run)
    n_known = n - round(min(FRACTIONS) * n)
    clean, labels, others = draw(name, n, n_known, round(max(FRACTIONS) * n), rng)
    detector = OpenCategoryDetector(scorer, alien_fraction=1, random_state=run)
    detector.fit(clean, others, labels=labels)
    known, aliens = np.split(detector.mixture_scores_, [n_known])
    folds = rng.permutation(n) % 10
    for fraction in FRACTIONS:
        n_aliens = round(fraction * n)
        scores = detector.clean_scores_, np.concatenate([known[: n - n_aliens], aliens[:n_aliens]])
        trials = [("true", fraction)]
        if variants:
            trials += [("isotonic", fraction)]
            if fraction == 0.2:
                trials += [("over", fraction + excess) for excess in EXCESSES]
            if fraction > 0.1:
                trials += [("estimated", estimate_alien_fraction(*scores, random_state=run).value)]
        for variant, assumed in trials:
            options = {"alien_fraction": assumed, "isotonic": variant == "isotonic"}
            yield {
                "data": name,
                "scorer": scorer,
                "variant": variant,
                "fraction": fraction,
                "assumed": assumed,
                **cross_validate(*scores, n_aliens, folds, **options),
                "certified": missed_alarm_threshold(*scores, **options).certified_recall,
            }


def real(runs: int) -> Iterator[dict]:
    """Questions 3 and 4, and the default estimate."""
    for name in DATA_SETS:
        for scorer in ("nearest-neighbor", "isolation-forest"):
            for run in range(runs):
                yield from real_run(name, scorer, run, variants=scorer == "nearest-neighbor")


def longer(runs: int) -> Iterator[dict]:
    """Ten times the runs where the targets are close, since a few bad runs sway a mean of 30."""
    for name in ("satellite", "optdigits"):
        for run in range(10 * runs):
            yield from real_run(name, "nearest-neighbor", run, variants=False)


def estimators(runs: int) -> Iterator[dict]:
    """The five estimators at fraction 0.2. c_patrasen and c_roc share one forest."""
    n, n_aliens = ESTIMATOR_ROWS, ESTIMATOR_ROWS // 5
    for name in DATA_SETS:
        for run in range(runs):
            rng = np.random.default_rng(run)
            clean, _, mixture = draw(name, n, n - n_aliens, n_aliens, rng)
            detector = OpenCategoryDetector(random_state=run).fit(clean, mixture)
            votes = classifiers.mixture_probabilities(clean, mixture, ESTIMATOR_TREES, rng)
            estimates = {
                "bt_patrasen": detector.result_.alien_fraction,
                "c_patrasen": patrasen.elbow_estimate(1 - votes[0], 1 - votes[1]),
                "c_roc": classifiers.roc_estimate(*votes),
            }
            for method in ("roc", "spy"):
                estimates[method] = estimate_alien_fraction(
                    clean, mixture, method=method, n_trees=ESTIMATOR_TREES, random_state=run
                ).value
            scores = detector.clean_scores_, detector.mixture_scores_
            folds = rng.permutation(n) % 10
            for method, value in estimates.items():
                # An estimate of 0 sets no threshold; one alien's worth is the nearest that does.
                rates = cross_validate(*scores, n_aliens, folds, alien_fraction=max(value, 1 / n))
                yield {"data": name, "method": method, "estimate": value, **rates}


def show(title: str, runs: pd.DataFrame, by: list[str], **columns: tuple) -> None:
    table = runs.groupby(by, sort=False).agg(**columns)
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}")


def report(
    accuracy: pd.DataFrame, real: pd.DataFrame, longer: pd.DataFrame, estimators: pd.DataFrame
) -> list[str]:
    """Print the tables, and return the targets that were missed."""
    rates = {"recall": ("recall", "mean"), "false_alarms": ("false_alarms", "mean")}
    errors = {"recall_error": ("recall", "sem"), "false_alarm_error": ("false_alarms", "sem")}
    accuracy = accuracy.assign(held=accuracy.recall >= 0.9)
    by_variant = dict(list(real.groupby("variant")))
    show(
        "1 and 2. Synthetic data; `held` is the share of runs with recall of at least 0.90",
        accuracy,
        ["fraction", "n", "is_theorem"],
        **rates,
        ideal=("ideal_false_alarms", "mean"),
        least_recall=("recall", "min"),
        held=("held", "mean"),
    )
    show(
        "3. The true fraction",
        pd.concat([by_variant["true"], by_variant["isotonic"]]),
        ["variant", "scorer", "data", "fraction"],
        **rates,
        **errors,
        certified=("certified", "median"),
    )
    show(
        "3. With ten times the runs",
        longer,
        ["data", "fraction"],
        **rates,
        **errors,
        median_false_alarms=("false_alarms", "median"),
    )
    show("4. Overestimating a fraction of 0.2", by_variant["over"], ["data", "assumed"], **rates)
    spread = {"estimate": ("assumed", "mean"), "sd": ("assumed", "std")}
    show("The default estimate", by_variant["estimated"], ["data", "fraction"], **spread, **rates)
    estimators = estimators.rename(columns={"estimate": "assumed"})
    show("Five estimators of 0.2", estimators, ["method", "data"], **spread, **rates)

    missed = []
    for fraction, held in accuracy[accuracy.is_theorem].groupby("fraction").held.mean().items():
        if held < 0.95:
            missed.append(f"the theorem held in {held:.3f} of runs at {fraction}")
    default = real[real.scorer == "nearest-neighbor"].drop(columns="scorer")
    means = default.groupby(["variant", "data", "fraction"]).mean()
    for (variant, name, fraction), row in means.iterrows():
        if variant == "true" and name in MOST_FALSE_ALARMS:
            if row.recall < LEAST_RECALL[fraction]:
                missed.append(f"recall {row.recall:.3f} on {name} at {fraction}")
            if row.false_alarms > MOST_FALSE_ALARMS[name]:
                missed.append(f"false alarms {row.false_alarms:.3f} on {name} at {fraction}")
        if variant == "estimated" and abs(row.assumed - fraction) > 0.03:
            missed.append(f"estimate {row.assumed:.3f} of {fraction} on {name}")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("runs/novelty"))
    arguments = parser.parse_args()
    if "MDP_GUARANTEES_DATA" not in os.environ:
        parser.error("set MDP_GUARANTEES_DATA to the folder that holds uci/")
    warnings.simplefilter("ignore", GuaranteeWarning)
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for part in (accuracy, real, longer, estimators):
        path = arguments.out / f"{part.__name__}-{arguments.runs}.csv"
        print(f"{'Reusing' if path.exists() else 'Making'} {path}", file=sys.stderr)
        if not path.exists():
            pd.DataFrame(part(arguments.runs)).to_csv(path, index=False)
        results[part.__name__] = pd.read_csv(path)
    missed = report(**results)
    draw_all(arguments.out, results["accuracy"], results["real"], results["estimators"])
    print("\nMissed: " + "; ".join(missed) if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
