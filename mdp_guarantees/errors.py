"""The errors and the warning that the package raises."""

import difflib
import importlib
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType


class TooFewError(ValueError):
    """The sample is too small for the guarantee that was asked for.

    Attributes:
        needed: The smallest sample that would do.
    """

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class MissingExtraError(ValueError, ImportError):
    """An optional dependency is not installed."""


class GuaranteeWarning(UserWarning):
    """Something weakens a guarantee, or voids it."""


def warn(message: str) -> None:
    """Issue a `GuaranteeWarning` that points at the first caller outside the package."""
    package = str(Path(__file__).parent)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GuaranteeWarning, stacklevel=level)


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional module, or say how to install it. `purpose` opens the message."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f'In the mdp-guarantees folder, run: pip install ".[{extra}]"'
        ) from error


def suggestion(value: object, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(str(value), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def check_choice(name: str, value: object, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise list them and suggest the nearest."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name}={value!r} is not one of: {', '.join(choices)}.{suggestion(value, choices)}"
        )
    return value


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int if it is a whole number within the limits."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{name}={value!r} must be a whole number of at least {least}.")
    count = int(value.__index__())
    if most is not None and count > most:
        raise ValueError(f"{name}={count:,} is past the limit of {most:,}. Lower it.")
    return count
