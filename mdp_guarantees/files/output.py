"""Writing results: whole files or none, in folders that never replace an earlier run."""

import itertools
import json
import math
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only once it is complete."""
    path = Path(path)
    staged = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _staging(staged) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            staged.unlink()


@contextmanager
def _staging(staged: Path) -> Iterator[BinaryIO]:
    """Where the system can, the file has no name while it is written, so a kill leaves nothing."""
    try:
        descriptor = os.open(staged.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    except (AttributeError, OSError):
        with staged.open("xb") as named:
            yield named
        return
    with os.fdopen(descriptor, "wb") as file:
        yield file
        # Any src_dir_fd selects linkat(), the only call that follows the /proc link.
        os.link(f"/proc/self/fd/{descriptor}", staged, src_dir_fd=descriptor)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path) as file:
        file.write(text.encode())


def to_json(value: Any) -> str:
    """Return strict JSON. Infinities become "Infinity" and "-Infinity", which float() reads."""
    return json.dumps(_plain(value), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if isinstance(value, Path) else value


def check_new_file(path: PathLike) -> Path:
    """Refuse, before any work is done, a file that exists or could not be written."""
    path = Path(path)
    if path.exists():
        raise ValueError(f"{path} already exists. Choose another name, or remove it first.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error
    return path


@contextmanager
def new_folder(out: PathLike | None, name: str) -> Iterator[Path]:
    """Claim `out`, which must be new or empty, or else a new runs/DATE-name folder.

    Enter this before the work. Of two commands that want one folder, only one gets it. A
    folder that was made here and is still empty at the end is removed.
    """
    try:
        folder, made = (_dated_folder(name), True) if out is None else _given_folder(Path(out))
        claim = folder / ".in-use"
        claim.touch(exist_ok=False)
    except FileExistsError:
        raise ValueError(
            f"{out} already exists and is not an empty folder. Results are never overwritten: "
            "choose another --out."
        ) from None
    except OSError as error:
        raise _unwritable(Path(out or "runs"), error) from error
    try:
        yield folder
    finally:
        claim.unlink(missing_ok=True)
        if made:
            with suppress(OSError):
                folder.rmdir()


def _given_folder(folder: Path) -> tuple[Path, bool]:
    if folder.is_dir() and not any(folder.iterdir()):
        return folder, False
    folder.mkdir(parents=True)
    return folder, True


def _dated_folder(name: str) -> Path:
    safe = "".join(letter if letter.isalnum() else "-" for letter in name)[-60:].strip("-")
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{safe}"
    for attempt in itertools.count(1):
        folder = Path("runs") / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def _unwritable(path: Path, error: OSError) -> ValueError:
    return ValueError(
        f"Cannot write {path}: {error.strerror or error}. Choose a folder that exists and that "
        "you may write to."
    )
