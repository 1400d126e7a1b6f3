"""Compiled code in an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mdp_guarantees

FIT = """
import numpy as np, mdp_guarantees as mg
from mdp_guarantees.trees.flat import _walk
starts = np.random.default_rng(0).normal(size=(60, 2))
for method in ("tight", "strict"):
    band = mg.fit_arrays(starts, starts.cumsum(1), method=method).predict(starts)
    assert np.isfinite(band.upper).all()
print(mg.__file__, _walk.stats.cache_path)
"""


@pytest.mark.slow
def test_fitting_works_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "mdp_guarantees"
    source = Path(mdp_guarantees.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", FIT]
    done = subprocess.run(
        command, env=env, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == [str(package / "__init__.py"), "None"], done.stderr
