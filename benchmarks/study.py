"""The three ratios of a study: against one run, on two workers, and with ten times the episodes.

Name `speed` or `scale` to run only that half. They take two and four minutes on two quiet cores.
Every command runs in a new process. Needs a Unix, and psutil.
"""

import contextlib
import io
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import psutil

MOST_RUNS, LEAST_SPEEDUP, MOST_TIME, MOST_MEMORY = 5, 1.6, 13, 10
TINY = "study --env tamarisk --jobs 1 --horizon 2 --sizes 50 --n-test 50 --deltas 0.2"


class Cost(NamedTuple):
    """Seconds by the clock, CPU seconds of the parent plus its busiest worker, and peak bytes."""

    seconds: float
    cpu: float
    peak: float


def perform(command, warm):
    began, cpu_began = time.perf_counter(), time.process_time()
    from joblib.externals.loky import get_reusable_executor

    from mdp_guarantees.cli.app import main

    def run(words):
        quiet = io.StringIO()
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            if main([*words.split(), "--out", folder]):
                raise RuntimeError(quiet.getvalue())

    if warm:
        run(TINY)
        began, cpu_began = time.perf_counter(), time.process_time()
    run(command)
    busiest = max((sum(one.cpu_times()[:2]) for one in psutil.Process().children()), default=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    cost = Cost(time.perf_counter() - began, time.process_time() - cpu_began + busiest, peak)
    get_reusable_executor(reuse=True).shutdown()
    return cost


def measure(command, *, warm=False, show=True):
    """With `warm`, imports are left out of the time, so that they do not flatter a ratio."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        cost = pool.submit(perform, command, warm).result()
    if show:
        print(
            f"{command}: {cost.seconds:.1f} s ({cost.cpu:.1f} s of CPU on the longest path), "
            f"peak {cost.peak / 1e9:.2f} GB",
            flush=True,
        )
    return cost


def ratio(label, above, below):
    clock = above.seconds / below.seconds
    print(f"{label}: {clock:.2f} by the clock, {above.cpu / below.cpu:.2f} by CPU", flush=True)
    return clock


def speed():
    run = measure("run --env tamarisk --jobs 1")
    one, two = (measure(f"study --env tamarisk --jobs {jobs}") for jobs in (1, 2))
    runs = ratio(f"study over run (at most {MOST_RUNS})", one, run)
    speedup = ratio(f"one worker over two (at least {LEAST_SPEEDUP})", one, two)
    return runs <= MOST_RUNS and speedup >= LEAST_SPEEDUP


def scale():
    command = "study --env tamarisk --jobs 1"
    small, large = (
        measure(f"{command} --sizes {2000 * times} --n-test {5000 * times}", warm=True)
        for times in (1, 10)
    )
    growth = ratio(f"time for ten times the episodes (at most {MOST_TIME})", large, small)
    print(f"memory (at most {MOST_MEMORY}): {large.peak / small.peak:.2f}")
    return growth <= MOST_TIME and large.peak / small.peak <= MOST_MEMORY


def main() -> int:
    parts = {"speed": speed, "scale": scale}
    chosen = sys.argv[1:] or ["speed", "scale"]
    if not set(chosen) <= set(parts):
        sys.exit(__doc__)
    measure(TINY, show=False)  # Compiles whatever numba has not yet cached.
    return int(not all([parts[name]() for name in chosen]))


if __name__ == "__main__":
    sys.exit(main())
