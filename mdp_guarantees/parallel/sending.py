"""Work on its way to a worker, which must run the same code as this machine."""

import hashlib
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = sysconfig.get_path("stdlib")
# A file is read once for each import of it, since a later edit does not change what runs.
_FIRST_SEEN: dict[int, tuple[ModuleSpec, str | None]] = {}


@dataclass(frozen=True)
class Sent(Generic[Task, Result]):
    """A function, and a digest of each of the user's own modules that the sender has imported.

    A worker imports such a module by name, from its own disk, and may have done so long ago.
    """

    function: Callable[[Task], Result]
    digests: dict[str, str]

    @classmethod
    def of(cls, function: Callable[[Task], Result]) -> "Sent[Task, Result]":
        """Note the modules as they are here."""
        found = {name: _digest(name) for name in list(sys.modules)}
        return cls(function, {name: digest for name, digest in found.items() if digest})

    def __call__(self, task: Task) -> Result:
        try:
            return self.function(task)
        except SystemExit as error:  # It would end the worker, or the program with its code.
            raise RuntimeError(f"Your code called sys.exit({error.code!r}) on a worker.") from error
        finally:
            for name in self.digests.keys() & sys.modules.keys():
                if _digest(name) not in (self.digests[name], None):
                    raise ValueError(
                        f"A worker runs another version of {sys.modules[name].__file__} (the "
                        f"module {name}) than this program does. Give every machine the same "
                        "file, and after a change restart both the workers and this program."
                    )


def _digest(name: str) -> str | None:
    """Hash a module's file; None for the main script, this package and installed packages."""
    if name.partition(".")[0] in ("__main__", "__mp_main__", "mdp_guarantees"):
        return None
    module = sys.modules.get(name)
    # Not getattr, which would make a lazy module load.
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if module else None
    if not (isinstance(spec, ModuleSpec) and spec.origin and spec.origin.endswith(".py")):
        return None
    if id(spec) not in _FIRST_SEEN:
        _FIRST_SEEN[id(spec)] = spec, _of_file(spec.origin)
    return _FIRST_SEEN[id(spec)][1]


def _of_file(origin: str) -> str | None:
    path = Path(origin)
    if origin.startswith(_STANDARD) or _INSTALLED.intersection(path.parts) or not path.is_file():
        return None
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
