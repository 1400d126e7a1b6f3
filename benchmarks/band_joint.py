"""One joint band against a separate band for each of k behaviours at delta / k. Takes a minute.

Both hold all behaviours at all steps in 90% of episodes. The ratio is the geometric mean, over
behaviours, of the joint band's mean width over the separate band's. Exits with 1 above 0.96.
"""

import sys

import numpy as np

import mdp_guarantees as mg

DELTA, N_TEST, TARGET = 0.1, 1000, 0.96
SPLITS = {60: 30, 3000: 3}


def walks(rng, n):
    """Return three random walks whose steps correlate by 0.8, on scales of 0.001, 1 and 1,000."""
    starts = rng.uniform(-1, 1, size=(n, 2))
    noise = np.sqrt(0.8) * rng.normal(size=(n, 20, 1)) + np.sqrt(0.2) * rng.normal(size=(n, 20, 3))
    steps = starts[:, :1, None] + np.exp(starts[:, 1:, None] / 2) * noise
    return starts, steps.cumsum(axis=1) * [1e-3, 1, 1e3]


def arm(rng, n):
    """Return a joint's angle in radians, speed in degrees a second and torque, with a load."""
    starts = rng.uniform(-1, 1, size=(n, 2))
    angle, speed, mass = starts[:, 0], np.zeros(n), np.exp(0.2 * rng.normal(size=n))
    steps = []
    for _ in range(30):
        torque = 12 * (starts[:, 1] - angle) - 3 * speed
        speed = speed + 0.05 * (torque / mass - 3 * np.sin(angle) + 0.3 * rng.normal(size=n))
        angle = angle + 0.05 * speed
        steps.append([angle, np.degrees(speed), 1000 * torque])
    return starts, np.transpose(steps, (2, 0, 1))


def measure(simulate, n, seed):
    """Return each behaviour's width and the coverage of all, for joint and for separate bands."""
    rng = np.random.default_rng(seed)
    (starts, behaviors), (new_starts, new) = simulate(rng, n), simulate(rng, N_TEST)

    def edges(values, delta):
        options = {"method": "tight", "confidence": None, "seed": seed}
        band = mg.fit_arrays(starts, values, delta=delta, **options).predict(new_starts)
        return band.lower, band.upper

    each = np.moveaxis(behaviors, 2, 0)
    separate = np.stack([edges(values, DELTA / len(each)) for values in each], axis=-1)
    return [
        [*(upper - lower).mean(axis=(0, 1)), ((lower <= new) & (new <= upper)).all((1, 2)).mean()]
        for lower, upper in (edges(behaviors, DELTA), separate)
    ]


def main() -> int:
    print("| Set | Episodes | Width, joint over separate | Coverage, joint | Separate |")
    print("|---|---|---|---|---|")
    ratios = []
    for simulate in (walks, arm):
        for n, splits in SPLITS.items():
            joint, separate = np.mean([measure(simulate, n, seed) for seed in range(splits)], 0)
            ratios.append(np.exp(np.log(joint[:-1] / separate[:-1]).mean()))
            cells = f"{ratios[-1]:.2f} | {joint[-1]:.3f} | {separate[-1]:.3f}"
            print(f"| {simulate.__name__} | {n:,} | {cells} |", flush=True)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
