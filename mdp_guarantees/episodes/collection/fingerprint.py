"""A short hash of a policy's code and weights, to notice when another is put in its place."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from mdp_guarantees.episodes.collection.randomness import parts_of

_DEPTH = 4


def fingerprint(*things: Any) -> str:
    """Hash the source text, numbers and arrays within a few references of `things`."""
    digest = hashlib.sha256()
    for thing in things:
        for piece in _pieces(thing, _DEPTH):
            digest.update(piece)
    return digest.hexdigest()[:12]


def _pieces(thing: Any, depth: int) -> Iterator[bytes]:
    if isinstance(thing, str | bytes | int | float | np.generic):
        yield repr(thing).encode()
    elif hasattr(type(thing), "detach") and hasattr(type(thing), "numpy"):
        yield thing.detach().cpu().double().numpy().tobytes()
    elif isinstance(thing, np.ndarray):
        yield b"" if thing.dtype.hasobject else thing.tobytes()
    elif isinstance(thing, np.lib.npyio.NpzFile):
        yield from _pieces(dict(thing), 1)
    elif depth:
        yield from _pieces(_code(thing), 0)
        for part in _weights(thing) or parts_of(thing):
            yield from _pieces(part, depth - 1)


def _code(thing: Any) -> str:
    if not inspect.isfunction(thing):
        return type(thing).__name__
    with suppress(OSError):
        return inspect.getsource(thing).strip()
    constants = [value for value in thing.__code__.co_consts if not inspect.iscode(value)]
    return repr((thing.__code__.co_code, thing.__code__.co_names, constants))


def _weights(thing: Any) -> list[Any]:
    """Return the tensors of a torch module, or of an agent whose `policy` is one."""
    # Not getattr on the object: a VecNormalize that has no env forwards that without end.
    for network in (thing, inspect.getattr_static(thing, "policy", None)):
        if inspect.isfunction(getattr(type(network), "state_dict", None)):
            return list(network.state_dict().values())  # type: ignore[union-attr]
    return []
