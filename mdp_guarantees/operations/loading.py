"""Opening whatever a fit has saved."""

from typing import Any

from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.model_file import unpack_model
from mdp_guarantees.files.archive import Arrays, Header, read_archive
from mdp_guarantees.files.output import PathLike


def load(path: PathLike, *, features: Any = None, behavior: Any = None, groups: Any = None) -> Any:
    """Read a saved model. Nothing that the file names is imported or run.

    Files record a user's own functions by name only. Give them again here; a step that needs a
    missing one is refused with its name.
    """
    return load_model(path, features=features, behavior=behavior, groups=groups)


def load_model(path: PathLike, **functions: Any) -> Model:
    """Read a file that must hold a model."""

    def build(header: Header, arrays: Arrays) -> Model:
        return Model(unpack_model(header, arrays, **functions))

    return read_archive(path, {"model": build})
