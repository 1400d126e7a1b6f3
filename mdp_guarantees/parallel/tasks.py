"""Tasks and their results, wherever they run, and a progress bar over them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from mdp_guarantees.parallel.cluster import Scheduler, on_cluster
from mdp_guarantees.parallel.local import on_this_machine, worker_count

Task = TypeVar("Task")
Result = TypeVar("Result")


def finish_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    n_jobs: int,
    scheduler: Scheduler = None,
) -> Generator[tuple[int, Result], None, None]:
    """Yield each task's index and `function(task)` as soon as it is done.

    Tasks begin in order. On a cluster `n_jobs` has no effect, and a task may run again if its
    worker dies.
    """
    workers = worker_count(n_jobs)
    if scheduler is not None and tasks:
        return on_cluster(function, tasks, scheduler)
    return on_this_machine(function, tasks, workers)


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    n_jobs: int,
    scheduler: Scheduler = None,
) -> Iterator[Result]:
    """Yield `function(task)` for each task, in order."""
    early: dict[int, Result] = {}
    turn = 0
    with closing(finish_tasks(function, tasks, n_jobs=n_jobs, scheduler=scheduler)) as finished:
        for index, result in finished:
            early[index] = result
            while turn in early:
                yield early.pop(turn)
                turn += 1


def with_progress(items: Iterable[Result], total: int, label: str) -> Iterator[Result]:
    """Yield `items` while a bar on standard error counts them, if that is a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        items = track(items, label, total=total, console=console, transient=True)
    yield from items
