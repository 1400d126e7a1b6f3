"""Reading plain arrays from npz and HDF5 files: within the size limit, and never a pickle."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from mdp_guarantees.errors import import_extra
from mdp_guarantees.files.unpacking import check_bytes

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def as_damage(path: str, form: str) -> Iterator[None]:
    """Name the file in whatever a library raises on it. Messages that name it already pass."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, ImportError) or (type(error) is ValueError and path in str(error)):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged, or is not {form}: {cause}. Copy or create it again."
        ) from error


class Store:
    """The arrays of one file, by name. What is read counts towards one size limit."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._spent = 0

    def spend(self, size: int) -> None:
        """Count bytes that are about to be read."""
        self._spent += size
        check_bytes(self.path, self._spent)

    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Return the shape of each array of numbers."""
        raise NotImplementedError

    def read(self, name: str) -> np.ndarray:
        """Return one of the arrays in `shapes`."""
        raise NotImplementedError


class NpzStore(Store):
    """An npz file. Members that are pickles are never opened past their header."""

    def __init__(self, path: str, archive: zipfile.ZipFile) -> None:
        super().__init__(path)
        self._archive = archive
        self._headers = {}
        formats = np.lib.format
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    old = formats.read_magic(file) == (1, 0)
                    read = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
                    shape, _, dtype = read(file)
                if dtype.kind in "biuf":
                    self._headers[member.removesuffix(".npy")] = shape, dtype

    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: shape for name, (shape, _) in self._headers.items()}

    def read(self, name: str) -> np.ndarray:
        shape, dtype = self._headers[name]
        self.spend(math.prod(shape) * dtype.itemsize)
        with self._archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)


class Hdf5Store(Store):
    """An HDF5 file. Links and data sets that point to other files are not followed."""

    def __init__(self, path: str, file: Any) -> None:
        super().__init__(path)
        self.file = file

    def datasets(self, group: Any) -> dict[str, Any]:
        """Return the data sets under a group, by their path from it."""
        found = {}

        def keep(name: str, item: Any) -> None:
            if hasattr(item, "dtype") and not (item.is_virtual or item.external):
                found[name] = item

        group.visititems(keep)  # Visits hard links only.
        return found

    def load(self, dataset: Any) -> np.ndarray:
        """Return all of a data set."""
        self.spend(math.prod(dataset.shape) * dataset.dtype.itemsize)
        return dataset[()]

    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        found = self.datasets(self.file).items()
        return {name: item.shape for name, item in found if item.dtype.kind in "biuf"}

    def read(self, name: str) -> np.ndarray:
        return self.load(self.file[name])


@contextmanager
def open_npz(path: str) -> Iterator[NpzStore]:
    """Open an npz file."""
    with as_damage(path, "an npz file"), zipfile.ZipFile(path) as archive:
        yield NpzStore(path, archive)


@contextmanager
def open_hdf5(path: str) -> Iterator[Hdf5Store]:
    """Open an HDF5 file."""
    h5py = import_extra("h5py", extra="minari", purpose="Reading HDF5")
    with as_damage(path, "a log in HDF5"), h5py.File(path, "r") as file:
        yield Hdf5Store(path, file)
