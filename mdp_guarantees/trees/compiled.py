"""The one way in which the package compiles a function."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled(
    **options: bool | str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return `numba.njit` without the interpreter lock, cached if any folder can be written to."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return numba.njit(nogil=True, **options)(function)

    return decorate
