"""What only a real process shows: what it imports, and what it leaves when it is stopped."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mdp_guarantees.cli.app import COMMANDS

HEAVY = {"sklearn", "pandas", "matplotlib", "pysc2", "numba", "torch"}


def loaded_by(code):
    code += "\nimport sys; print(*sys.modules, file=sys.stderr)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    return set(result.stderr.split())


@pytest.mark.slow
def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    assert not loaded_by("import mdp_guarantees") & (HEAVY | {"mdp_guarantees.run"})
    helps = "".join(f"\nmain([{command!r}, '--help'])" for command in COMMANDS)
    modules = loaded_by(f"from mdp_guarantees.cli.app import main\nmain(['--help']){helps}")
    assert "mdp_guarantees.cli.study" in modules and not modules & HEAVY


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(cli, command):
    text = " ".join(cli(command, "--help").out.split())
    assert f"mdp-guarantees {command}" in text.partition("Example")[2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["ctrl-c", "ctrl-c again and again", "terminate", "kill"])
def test_stopping_a_run_leaves_no_process_and_no_file(tmp_path, stop):
    (tmp_path / "slow.py").write_text(
        "import multiprocessing, os, pathlib, time\n"
        "def act(observation):\n"
        "    if multiprocessing.parent_process() is None: return 0  # The env's audit.\n"
        "    pathlib.Path(f'busy-{os.getpid()}').touch()\n"
        "    time.sleep(60)\n"
    )
    arguments = "--env CartPole-v1 --policy slow.py:act --jobs 2 --out run"
    process = subprocess.Popen(
        [sys.executable, "-m", "mdp_guarantees.run", *arguments.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    deadline = time.monotonic() + 120
    while len(list(tmp_path.glob("busy-*"))) < 2:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    if stop == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif stop.startswith("ctrl-c"):
        for _ in range(20):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.005)
    else:
        getattr(process, stop)()
    messages = process.communicate(timeout=30)[1]  # Ends only once no child holds the pipe.
    _, left = psutil.wait_procs(children, timeout=2)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert all(path.stat().st_size == 0 for path in tmp_path.glob("run/*"))
    if stop != "kill":
        # A late Ctrl-C can end the interpreter's own exit, which a shell also reports as 130.
        assert process.returncode == 130 or ("again" in stop and process.returncode == -2)
        assert "Traceback" not in messages
        assert "Interrupted." in messages
        assert not (tmp_path / "run").exists()
