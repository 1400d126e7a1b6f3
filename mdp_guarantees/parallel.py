"""Running independent tasks on several processes, with a progress bar."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from mdp_guarantees.errors import check_count

Task = TypeVar("Task")
Result = TypeVar("Result")


def worker_count(n_jobs: int) -> int:
    """Return how many workers `n_jobs` means; -1 is one for each core."""
    from joblib import cpu_count

    if n_jobs == -1:
        return cpu_count()
    try:
        return check_count("n_jobs", n_jobs, most=1024)
    except ValueError as error:
        raise ValueError(f"{error} Use -1 for every core.") from None


def run_tasks(
    function: Callable[[Task], Result], tasks: Sequence[Task], *, n_jobs: int
) -> Iterator[Result]:
    """Yield `function(task)` for each task, in order."""
    from joblib import Parallel, delayed, parallel_config

    workers = worker_count(n_jobs)
    if workers == 1 or len(tasks) == 1:
        yield from map(function, tasks)
        return
    # joblib keeps its workers while these arguments stay the same, and replaces them otherwise.
    surroundings = (os.getpid(), os.path.realpath("."), tuple(sys.path))
    with parallel_config("loky", initializer=_follow_parent, initargs=surroundings):
        results = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)(
            map(delayed(function), tasks)
        )
    try:
        for result in results:  # noqa: UP028 (`yield from` would close it outside the filter)
            yield result
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # joblib warns of the tasks that an error cancels
            results.close()


def _follow_parent(parent: int, *_: object) -> None:
    """Leave Ctrl-C to the parent, and end this worker if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def with_progress(items: Iterable[Result], total: int, label: str) -> Iterator[Result]:
    """Yield `items` while a bar on standard error counts them, if that is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        items = track(items, label, total=total, console=console, transient=True)
    yield from items
