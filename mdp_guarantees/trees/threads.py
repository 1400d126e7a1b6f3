"""Running compiled code, which releases the interpreter lock, on several cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import effective_n_jobs

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int) -> list[Result]:
    """Return `work` of each task, in order. `n_jobs` counts as in joblib: -1 is all cores."""
    workers = 1 if n_jobs == 1 or len(tasks) < 2 else effective_n_jobs(n_jobs)
    if workers == 1:
        return [work(task) for task in tasks]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, tasks))


def batches(n: int, size: int) -> list[slice]:
    """Cut range(n) into slices of at most `size`."""
    return [slice(first, min(first + size, n)) for first in range(0, n, size)]
