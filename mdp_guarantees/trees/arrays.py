"""Finding repeats in arrays, and checking arrays before compiled code reads them."""

import numpy as np

from mdp_guarantees.storage.archive import Arrays, require


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `first` and `which` such that `table[first][which]` is `table`, without repeats."""
    if len(table) < 2 or table.shape[1] == 0:
        return np.arange(min(len(table), 1)), np.zeros(len(table), dtype=np.intp)
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    _, first, which = np.unique(rows, return_index=True, return_inverse=True)
    return first, which


def as_starts(starts: np.ndarray, n_features: int) -> np.ndarray:
    """Return starts as compiled code needs them; it does not check its own indices."""
    starts = np.require(starts, np.float64, ["C", "W"])
    if starts.ndim != 2 or starts.shape[1] != n_features:
        raise ValueError(f"starts has shape {starts.shape}; (n_starts, {n_features}) is needed.")
    return starts


def stored(arrays: Arrays, name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """Return a stored array, if it is finite and of this type and shape (None is any length)."""
    require(name in arrays, f"{name} is missing")
    array = arrays[name]
    require(array.dtype == dtype, f"{name} is not of type {np.dtype(dtype)}")
    fits = all(want in (None, got) for want, got in zip(shape, array.shape, strict=False))
    require(array.ndim == len(shape) and fits, f"{name} has the wrong shape")
    require(np.isfinite(array).all(), f"{name} is not finite")
    return np.require(array, requirements=["C", "W"])
