"""Checks on the arrays that users pass."""

import numpy as np
from numpy.typing import ArrayLike

# Squared distances must not overflow, and trees compute in single precision.
LARGEST_VALUE = 1e30


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a dense array of real numbers ({error}). Encode or drop the rest."
        ) from error


def check_scores(name: str, scores: ArrayLike) -> np.ndarray:
    """Return finite scores of shape (n,), with n at least 1."""
    array = _numbers(name, scores)
    if array.ndim != 1 or not len(array):
        raise ValueError(f"{name} has shape {array.shape}; it must be (n,), with n at least 1.")
    if not np.isfinite(array).all():
        first = np.flatnonzero(~np.isfinite(array))[0]
        raise ValueError(f"{name}[{first}] is {array[first]}. Every score must be finite.")
    return array


def check_rows(name: str, rows: ArrayLike, n_features: int | None = None) -> np.ndarray:
    """Return finite rows of shape (n, n_features); n may be 0."""
    array = _numbers(name, rows)
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(
            f"{name} has shape {array.shape}; it must be (n_rows, n_features). Use "
            "reshape(-1, 1) for one feature, or reshape(1, -1) for one row."
        )
    if n_features is not None and array.shape[1] != n_features:
        raise ValueError(
            f"{name} has {array.shape[1]} features, but the clean rows have {n_features}. "
            "Give the same columns in the same order."
        )
    usable = np.abs(array) <= LARGEST_VALUE
    if not usable.all():
        row, column = np.argwhere(~usable)[0]
        raise ValueError(
            f"{name}[{row}, {column}] is {array[row, column]}. Every value must be a number "
            f"within +-{LARGEST_VALUE:g}: fill it in or remove the row."
        )
    return array
