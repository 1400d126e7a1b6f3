"""Users' own code, named on the command line as `file.py:name` or `module:name`."""

import functools
import hashlib
import importlib
import io
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from mdp_guarantees.errors import suggestion


@dataclass(frozen=True)
class Reference:
    """A name that any worker can resolve for itself. Calling it calls what it names.

    Attributes:
        source: A file's code as it was read here, which is what every worker runs.
    """

    text: str
    folder: Path
    source: bytes | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> "Reference":
        """Check that `text`, relative to `folder` or the current one, names something."""
        place, _, name = text.rpartition(":")
        if not place or not name:
            raise ValueError(f"{text!r} must have the form file.py:name or module:name.")
        folder = (folder or Path()).resolve()
        path = folder / Path(place).expanduser()
        try:
            reference = cls(text, folder, path.read_bytes() if place.endswith(".py") else None)
        except OSError as error:
            state = f"cannot be read: {error.strerror}" if path.exists() else "does not exist"
            raise ValueError(f"{text!r} names the file {path}, which {state}.") from None
        resolve(reference)
        return reference

    @functools.cached_property
    def target(self) -> object:
        """The object that is named. Finding it runs its module."""
        place, _, name = self.text.rpartition(":")
        try:
            if self.source is not None:
                path = self.folder / Path(place).expanduser()
                # Fingerprints and tracebacks then show this code, whatever is on the disk.
                lines = io.StringIO(decode_source(self.source) + "\n").readlines()
                linecache.cache[str(path)] = (len(self.source), None, lines, str(path))
                module = _run_file(path, self.source)
            else:
                _search_too(self.folder)
                module = importlib.import_module(place)
        except SystemExit as error:
            raise ValueError(
                f"Loading {place} raised SystemExit: it calls sys.exit({error.code!r}). Put the "
                'code of a script under if __name__ == "__main__".'
            ) from error
        except Exception as error:
            raise ValueError(
                f"Loading {place} raised {type(error).__name__}: {error}. Fix it, or name another."
            ) from error
        try:
            return functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            raise ValueError(f"{place} has no {name!r}.{suggestion(name, dir(module))}") from None

    def __call__(self, *arguments: object, **options: object) -> object:
        return as_function(self.text, self.target)(*arguments, **options)

    def __reduce__(self) -> tuple[type, tuple[str, Path, bytes | None]]:
        return Reference, (self.text, self.folder, self.source)


def resolve(thing: object) -> object:
    """Return what a `Reference` names, or `thing` itself."""
    return thing.target if isinstance(thing, Reference) else thing


def as_function(name: str, thing: object) -> Callable:
    """Return the argument `name` as something to call, loading it if it is a reference."""
    thing = Reference.parse(thing) if isinstance(thing, str) else thing
    if not (callable(thing) and callable(resolve(thing))):
        raise ValueError(f"{name}={name_of(thing)} must be a function, or file.py:name of one.")
    return thing


def name_of(thing: object) -> str:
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
