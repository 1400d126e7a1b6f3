import importlib
import os
import subprocess
import sys
import time

import psutil
import pytest

import mdp_guarantees as mg
from mdp_guarantees.parallel import run_tasks, worker_count

pytestmark = pytest.mark.slow

ORPHANS = """
import os, pathlib, time
from mdp_guarantees.parallel import run_tasks

def wait(task):
    pathlib.Path(str(os.getpid())).touch()
    time.sleep(120)

list(run_tasks(wait, range(2), n_jobs=2))
"""


def test_results_come_in_order_from_other_processes():
    def slow_first(task):
        time.sleep(0.3 * (task == 0))
        return task, os.getpid()

    order, processes = zip(*run_tasks(slow_first, range(6), n_jobs=2), strict=True)
    assert order == tuple(range(6)) and os.getpid() not in processes


def test_a_tasks_error_is_raised_as_it_is():
    with pytest.raises(ValueError, match="invalid literal"):
        list(run_tasks(int, ["1", "x"], n_jobs=2))


def test_sys_exit_in_a_task_is_an_error():
    with pytest.raises(RuntimeError, match=r"called sys\.exit\(0\)"):
        list(run_tasks(sys.exit, [0, 0], n_jobs=2))


def test_workers_follow_a_reloaded_module_and_refuse_one_edited_since(tmp_path, monkeypatch):
    file = tmp_path / "edited.py"
    file.write_text("def work(task): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    assert list(run_tasks(module.work, range(4), n_jobs=2)) == [1] * 4
    file.write_text("def work(task): return 22")
    assert list(run_tasks(importlib.reload(module).work, range(4), n_jobs=2)) == [22] * 4
    file.write_text("def work(task): return 333")
    monkeypatch.chdir(tmp_path)  # New workers start, and read the file as it is now.
    with pytest.raises(ValueError, match=r"another version of .*edited\.py"):
        list(run_tasks(module.work, range(4), n_jobs=2))
    del sys.modules["edited"]


@pytest.mark.parametrize("n_jobs", [0, -2, 1.5, "2", 10_000])
def test_a_bad_worker_count_is_refused(n_jobs):
    with pytest.raises(ValueError, match=r"n_jobs=.*-1 for every core"):
        worker_count(n_jobs)


def test_a_study_has_the_same_numbers_on_two_workers():
    settings = {"horizon": 2, "deltas": 0.2, "sizes": [40, 80], "n_test": 100, "repeats": 3}
    one, two = (mg.study("tamarisk", **settings, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.cells.equals(two.cells)


def test_workers_end_when_their_parent_is_killed(tmp_path):
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with subprocess.Popen([sys.executable, "-c", ORPHANS], cwd=tmp_path) as parent:
        try:
            wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
            workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        finally:
            parent.kill()
    wait_for(lambda: all(map(ended, workers)))
