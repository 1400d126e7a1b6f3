"""Users' own code, named on the command line as `file.py:name` or `module:name`."""

import functools
import hashlib
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from mdp_guarantees.errors import suggestion


@dataclass(frozen=True)
class Reference:
    """A name that any worker can resolve for itself. Calling it calls what it names."""

    text: str
    folder: Path

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> "Reference":
        """Check that `text`, relative to `folder` or the current one, names something."""
        reference = cls(text, (folder or Path()).resolve())
        _ = reference.target
        return reference

    @functools.cached_property
    def target(self) -> Any:
        """The object that is named. Finding it runs its module."""
        place, _, name = self.text.rpartition(":")
        if not place or not name:
            raise ValueError(f"{self.text!r} must have the form file.py:name or module:name.")
        path = self.folder / Path(place).expanduser()
        if place.endswith(".py") and not path.is_file():
            raise ValueError(f"{self.text!r} names the file {path}, which does not exist.")
        try:
            if place.endswith(".py"):
                module = _run_file(path, path.read_bytes())
            else:
                _search_too(self.folder)
                module = importlib.import_module(place)
        except Exception as error:
            raise ValueError(
                f"Loading {place} raised {type(error).__name__}: {error}. Fix it, or name another."
            ) from error
        try:
            return functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            raise ValueError(f"{place} has no {name!r}.{suggestion(name, dir(module))}") from None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.target(*arguments, **options)

    def __reduce__(self) -> tuple[type, tuple[str, Path]]:
        return Reference, (self.text, self.folder)


def resolve(thing: Any) -> Any:
    """Return what a `Reference` names, or `thing` itself."""
    return thing.target if isinstance(thing, Reference) else thing


def as_function(name: str, thing: Any) -> Any:
    """Return the argument `name` as something to call, loading it if it is a reference."""
    thing = Reference.parse(thing) if isinstance(thing, str) else thing
    if not callable(resolve(thing)):
        raise ValueError(f"{name}={name_of(thing)} must be a function, or file.py:name of one.")
    return thing


def name_of(thing: Any) -> str:
    """Return the name under which a user's function or object is recorded."""
    if isinstance(thing, Reference):
        return thing.text
    if isinstance(thing, functools.partial):
        return name_of(thing.func)
    return str(getattr(thing, "__name__", type(thing).__name__))


def missing_function(argument: str, name: str | None) -> ValueError:
    """Return the error for a step that needs a user's function which was not given again."""
    return ValueError(
        f"This needs the {argument} function {name!r}, which files record by name only. Give it "
        f"again: {argument}= when loading, or --{argument}."
    )


@functools.cache
def _run_file(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _search_too(path.parent)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _search_too(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
