"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

# An old PyTorch is a CUDA build of several GB, so its bound is not checked on every run.
UNCHECKED = {"torch"}

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
listed = " ".join(sum(project["optional-dependencies"].values(), project["dependencies"]))
for name, version in dict(re.findall(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", listed)).items():
    if name not in UNCHECKED:
        print(f"{name}=={version}")
