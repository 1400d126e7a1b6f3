"""Time and peak memory of the tight method on 10,000 and 100,000 episodes of 200 steps.

Each size runs in a new process on two cores: fit, then predict as many new starts. The peak is
the whole process's, with the episodes and the bands. Takes about a minute; needs a Unix.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import mdp_guarantees as mg

SIZES, HORIZON, N_FEATURES, N_JOBS = (10_000, 100_000), 200, 10, 2
MOST_BYTES, MOST_GROWTH = 4e9, 15


def walks(rng, n):
    """Return starts, and random walks whose drift and spread depend on them."""
    starts = rng.uniform(-1, 1, size=(n, N_FEATURES))
    steps = rng.normal(size=(n, HORIZON))
    steps *= np.exp(starts[:, :1])
    steps += np.sin(3 * starts[:, 1:2]) * starts[:, 2:3]
    return starts, steps.cumsum(axis=1, out=steps)


def measure(n):
    rng = np.random.default_rng(0)
    mg.fit_arrays(*walks(rng, 100), method="tight")
    known, (starts, behaviors) = walks(rng, n), walks(rng, n)
    began, cpu_began = time.perf_counter(), time.process_time()
    model = mg.fit_arrays(*known, method="tight", n_jobs=N_JOBS)
    band = model.predict(starts, n_jobs=N_JOBS)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.npz")
        size = path.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    print(
        f"{n:,} episodes: {seconds:.1f} s ({cpu:.1f} s of CPU), peak {peak / 1e9:.2f} GB, file "
        f"{size / 1e6:.0f} MB, coverage {band.contains(behaviors).all(axis=1).mean():.3f}",
        flush=True,
    )
    return seconds, peak


def main() -> int:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (small, _), (large, peak) = pool.map(measure, SIZES)
    print(f"ten times the episodes take {large / small:.1f} times as long")
    return int(peak > MOST_BYTES or large / small > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
