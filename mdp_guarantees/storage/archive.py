"""The one stored format: an npz of plain arrays with a JSON header, and never a pickle."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np

from mdp_guarantees.files.output import PathLike, atomic_file, to_json
from mdp_guarantees.version import __version__

Arrays = Mapping[str, np.ndarray]
Header = Mapping[str, Any]
Stored = TypeVar("Stored")

FORMAT_VERSION = 1
_GIB = 2**30
_SIZE_LIMITS = {"episodes": 4 * _GIB}
_MAKERS = {"model": "run", "gate": "decide --env ENV (or --data LOG) --at-least GOAL --save FILE"}
_HEADER_LIMIT = 2**24
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedError(ValueError):
    """What was read is not what this package writes. `read_archive` adds the file's name."""


def require(condition: object, problem: str) -> None:
    """Refuse a stored file, naming the problem, unless `condition` holds."""
    if not condition:
        raise DamagedError(problem)


def nest(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Put the arrays of a part under `prefix`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Take out the arrays that `nest` put under `prefix`."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def write_archive(path: PathLike, kind: str, header: Header, arrays: Arrays) -> None:
    """Write a `kind` of file ("model", "episodes", ...) atomically."""
    stamp = {"kind": kind, "format_version": FORMAT_VERSION, "written_by": __version__}
    text = to_json({**stamp, **header}).encode()
    members = {"header": np.frombuffer(text, dtype=np.uint8), **arrays}
    _check_size(path, kind, sum(array.nbytes + 256 for array in members.values()))
    with (
        atomic_file(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(
    path: PathLike, builders: Mapping[str, Callable[[Header, Arrays], Stored]]
) -> Stored:
    """Read a file of one of the kinds in `builders`, and build it from header and arrays.

    A builder checks what it is given with `require`. A missing key or a wrong type inside it
    also counts as damage.
    """
    wanted = " or ".join(builders)
    try:
        with zipfile.ZipFile(path) as archive:
            header = _read_header(archive)
            kind, version = header["kind"], header["format_version"]
            if kind not in builders:
                maker = _MAKERS.get(wanted)
                raise ValueError(
                    f"{path} holds {kind!r}, but a {wanted} file is needed here."
                    + f" Make one with mdp-guarantees {maker}." * bool(maker)
                )
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, and mdp-guarantees {__version__} "
                    f"reads up to {FORMAT_VERSION}. Upgrade mdp-guarantees."
                )
            _check_size(path, kind, sum(member.file_size for member in archive.infolist()))
            arrays = {
                name.removesuffix(".npy"): _read_array(archive, name)
                for name in archive.namelist()
                if name != "header.npy"
            }
        return builders[kind](header, arrays)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. Give a {wanted} file.") from error
    except (DamagedError, *_DAMAGE) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged, or is not a {wanted} file of mdp-guarantees: {cause}. "
            "Copy or create it again."
        ) from error


def stored_kind(path: PathLike) -> str | None:
    """Return the kind of one of our files, or None for any other file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return str(_read_header(archive)["kind"])
    except (DamagedError, *_DAMAGE):
        return None


def _read_header(archive: zipfile.ZipFile) -> Header:
    require("header.npy" in archive.namelist(), "it has no header")
    require(archive.getinfo("header.npy").file_size <= _HEADER_LIMIT, "its header is too large")
    text = _read_array(archive, "header.npy").tobytes()
    try:
        return json.loads(text)
    except ValueError as error:
        raise DamagedError("its header is not JSON") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Read one member, after checking that it holds as much as it claims."""
    try:
        with archive.open(name) as member:
            require(np.lib.format.read_magic(member) == (1, 0), "unknown array layout")
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            require(dtype.kind in "biufU" and dtype.itemsize, "it is neither numbers nor text")
            size = archive.getinfo(name).file_size - member.tell()
            require(math.prod(shape) * dtype.itemsize == size, "its size is not as stated")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)
    except ValueError as error:
        raise DamagedError(f"{name}: {error}") from error


def _check_size(path: PathLike, kind: str, size: int) -> None:
    limit = _SIZE_LIMITS.get(kind, _GIB)
    if size > limit:
        raise ValueError(
            f"{path} unpacks to {size / _GIB:.1f} GiB, past the limit of {limit // _GIB} GiB for "
            f"{kind} files. Use fewer episodes or a shorter horizon, or the shared forest."
        )
