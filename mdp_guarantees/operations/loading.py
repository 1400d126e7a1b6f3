"""Opening whatever a fit has saved."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.model_file import unpack_model
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.storage.archive import Arrays, Header, read_archive

if TYPE_CHECKING:
    from mdp_guarantees.operations.gate.gate import Gate


def load(path: PathLike, *, features: Any = None, behavior: Any = None, groups: Any = None) -> Any:
    """Read a saved model, gate or forecaster. Nothing that the file names is imported or run.

    Files record a user's own functions by name only. Give them again here; a step that needs a
    missing one is refused with its name.
    """
    functions = {"features": features, "behavior": behavior, "groups": groups}
    kinds: dict[str, Callable[..., Any]] = {
        "model": _model,
        "gate": _gate,
        "forecaster": _forecaster,
    }
    return read_archive(path, {kind: partial(build, **functions) for kind, build in kinds.items()})


def load_model(path: PathLike, **functions: Any) -> Model:
    """Read a file that must hold a model."""
    return read_archive(path, {"model": partial(_model, **functions)})


def load_gate(path: PathLike, **functions: Any) -> "Gate":
    """Read a file that must hold a gate."""
    return read_archive(path, {"gate": partial(_gate, **functions)})


def _model(header: Header, arrays: Arrays, **functions: Any) -> Model:
    return Model(unpack_model(header, arrays, **functions))


def _gate(header: Header, arrays: Arrays, groups: Any = None, **functions: Any) -> "Gate":
    # Imported here, so that reading a model does not wait for SciPy's spatial trees.
    from mdp_guarantees.operations.gate.gate import unpack_gate

    _refuse_groups(groups, "gate")
    return unpack_gate(header, arrays, **functions)


def _forecaster(header: Header, arrays: Arrays, groups: Any = None, **functions: Any) -> Any:
    from mdp_guarantees.operations.forecast.forecaster import unpack_forecaster

    _refuse_groups(groups, "forecaster")
    return unpack_forecaster(header, arrays, **functions)


def _refuse_groups(groups: Any, kind: str) -> None:
    if groups is not None:
        raise ValueError(f"groups= was given, but a {kind} has no groups. Leave it out.")
