"""Measure forecasts: fitted on 4,000 episodes, and checked on 5,000 others. About 2 minutes of CPU.

python benchmarks/forecasts.py
"""

import time

import numpy as np

import mdp_guarantees as mg

FITS = 5


def main():
    print("| Scenario | Joint coverage | Lowest fit | Final width, by step of issue |")
    print("| --- | --- | --- | --- |")
    unsettled = []
    for env, steps in (("tamarisk", [5, 10]), ("starcraft-sim", [15, 25])):
        records = []
        for seed in range(FITS):
            train, test = mg.collect(env, 9000, seed=seed).split(n_test=5000)
            forecaster = mg.fit_forecaster(train, steps=steps, seed=seed)
            records.append(forecaster.evaluate(test))
            if env == "tamarisk":
                late = test[test.infos["invaded_edges"][:, 9] > 0]
                band = forecaster.predict(late, step=10)
                unsettled.extend(band.contains(late.rewards.cumsum(axis=1)).all(axis=1))
        rates = [record.rate for record in records]
        cells = [
            f"{step}: {np.mean([record.final_widths[step] for record in records]):.1f} "
            f"({np.mean([record.running[step] for record in records]):.0%} running)"
            for step in (0, *steps)
        ]
        print(f"| `{env}` | {np.mean(rates):.1%} | {min(rates):.1%} | {'; '.join(cells)} |")
    print(
        f"\n{len(unsettled) / (5000 * FITS):.1%} of rivers are still invaded after step 10. The "
        f"band issued then holds {np.mean(unsettled):.0%} of those."
    )
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
