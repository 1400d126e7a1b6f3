"""Width of the tight band against real episodes, with and without a simulator, as a plot.

Each point is a mean over random splits at delta 0.1 with `confidence=None`. The river's real
episodes have outside arrivals, which its simulator lacks; the arm's are heavier and have friction.
The useless simulator's curves are shuffled and reversed in time. Takes about five minutes.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import mdp_guarantees as mg

SIZES = (30, 45, 60, 90, 120, 250, 500, 1000, 2000, 4000)
N_TEST, N_SIMULATED, N_POOL = 500, 1000, 6000
STYLES = {"Real episodes alone": "o-", "With a simulator": "s-", "With a useless simulator": "x:"}


def river(n, *, real):
    """Return tamarisk's starts and returns."""
    env = "tamarisk-arrivals" if real else "tamarisk"
    episodes = mg.collect(env, n, horizon=20, seed=int(real))
    return episodes.starts, episodes.rewards.cumsum(axis=1)


def arm(n, *, real):
    """Return a joint's first angle, speed, target and load, and its angle under a PD controller."""
    rng = np.random.default_rng(int(real))
    starts = rng.uniform(-1, 1, size=(n, 4))
    angle, speed, target, load = starts.T
    angles = []
    for _ in range(30):
        torque = np.clip(12 * (target - angle) - 3 * speed, -5, 5) - 3 * np.sin(angle)
        torque -= 0.4 * real * np.tanh(10 * speed)
        speed = speed + 0.05 * torque / (1 + 0.2 * real + 0.2 * load) + rng.normal(0, 0.02, n)
        angle = angle + 0.05 * speed
        angles.append(angle)
    return starts, np.transpose(angles)


def measure(pool, n, seed, simulated):
    """Return the mean width and the coverage on episodes that the fit did not see."""
    starts, behaviors = pool
    order = np.random.default_rng(seed).permutation(len(starts))
    known, test = order[:n], order[-N_TEST:]
    options = {"method": "tight", "confidence": None, "seed": seed, "simulated": simulated}
    band = mg.fit_arrays(starts[known], behaviors[known], **options).predict(starts[test])
    return (band.upper - band.lower).mean(), band.contains(behaviors[test]).all(axis=1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=60, help="at 30 episodes; fewer with more")
    parser.add_argument("--out", type=Path, default=Path("width-by-episodes.png"))
    arguments = parser.parse_args()
    splits = [max(round(arguments.splits * (SIZES[0] / n) ** 0.7), 2) for n in SIZES]

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = {river: "Tamarisk: return", arm: "Arm: angle (radians)"}
    for axes, (simulate, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        pool, (starts, curves) = simulate(N_POOL, real=True), simulate(N_SIMULATED, real=False)
        useless = np.random.default_rng(0).permutation(curves)[:, ::-1]
        for label, simulated in zip(
            STYLES, (None, (starts, curves), (starts, useless)), strict=True
        ):
            fits = [
                [measure(pool, n, seed, simulated) for seed in range(count)]
                for n, count in zip(SIZES, splits, strict=True)
            ]
            widths = [np.mean(own, axis=0)[0] for own in fits]
            coverage = np.concatenate(fits)[:, 1].mean()
            print(
                f"{title}; {label}: coverage {coverage:.3f}, widths", *(f"{w:.3g}" for w in widths)
            )
            axes.plot(SIZES, widths, STYLES[label], label=label, markersize=4)
        axes.set(title=title, xscale="log", xlabel="Real episodes", ylabel="Mean band width")
        ticks = [30, 60, 120, 250, 500, 1000, 4000]
        axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
