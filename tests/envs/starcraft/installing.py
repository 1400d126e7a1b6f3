"""Installing the stand-in game where PySC2 will find it, and watching what becomes of it."""

import json
import sys
import time
from pathlib import Path

import psutil
import pytest

import mdp_guarantees as mg


class Installed:
    def __init__(self, folder, monkeypatch):
        pytest.importorskip("pysc2")
        if sys.platform != "linux":
            pytest.skip("The stand-in is laid out as the Linux game is")
        self.folder = folder
        self.program = folder / "Versions/Base75689/SC2_x64"
        self.program.parent.mkdir(parents=True)
        self.program.write_text(
            f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(Path(__file__).parent)!r})\n"
            "import stand_in\nstand_in.main()\n"
        )
        self.program.chmod(0o755)
        self.map_file = folder / "Maps/SMAC_Maps/32x32_flat.SC2Map"
        self.map_file.parent.mkdir(parents=True)
        self.map_file.write_bytes(b"a map")
        (folder / "launches.txt").touch()
        self.plan()
        monkeypatch.setenv("SC2PATH", str(folder))
        mg.collect("starcraft-sim", 1, horizon=1)  # Compiled here, the game need not time out.

    def plan(self, *faults, origin=(0, 0)):
        """Give the fault of each launch in turn. Later launches behave."""
        (self.folder / "plan.json").write_text(json.dumps({"faults": faults, "origin": origin}))

    @property
    def launches(self):
        """The process id, its parent's, and the temporary folder of each launch."""
        return [json.loads(line) for line in self._lines("launches.txt")]

    @property
    def seeds(self):
        return self._lines("seeds.txt")

    def leftovers(self):
        """The games, their watchdogs and their temporary folders that are still there."""
        folders = [Path(folder).parent for _, _, folder in self.launches]
        games = [pid for pid, _, _ in self.launches]
        watchdogs = [
            process.pid
            for process in psutil.process_iter(["cmdline"])
            if set(map(str, folders)) & set(process.info["cmdline"] or ())
        ]
        return [*filter(is_running, games + watchdogs), *filter(Path.exists, folders)]

    def _lines(self, name):
        return (self.folder / name).read_text().splitlines()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
