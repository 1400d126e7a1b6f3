"""Values from users' code, which may be torch tensors, as NumPy sees them."""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import torch


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    """Say whether `value` is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: object) -> np.ndarray:
    """Return numbers, a tensor or a list of tensors as an array, which may share their memory."""
    return value if type(value) is np.ndarray else np.asarray(untensored(value))


def untensored(value: object) -> object:
    """Replace each tensor, on any device and within dicts, lists and tuples, by an array."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        return value
    if is_tensor(value):
        # NumPy has no bfloat16.
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: untensored(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [untensored(part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value


def copied(value: object) -> object:
    """Return a deep copy. Tensors stay tensors, and leave their gradients behind."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    return copy.deepcopy(value, {id(one): one.detach().clone() for one in tensors_in(value)})


def tensors_in(value: object) -> "list[torch.Tensor]":
    """List the tensors within dicts, lists and tuples."""
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [value] if is_tensor(value) else []


def like(values: object, example: object) -> object:
    """Turn arrays into tensors on the device of `example`, if that holds any."""
    if not (tensors := tensors_in(example)):
        return values
    if isinstance(values, Mapping):
        return {key: like(part, example) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(like(part, example) for part in values)
    return sys.modules["torch"].as_tensor(values, device=tensors[0].device)


def stacked(values: Sequence[object]) -> object:
    """Join observations or actions into a new batch, laid out as Gymnasium's vector envs do."""
    first = values[0]
    if type(first) is np.ndarray:
        return np.array(values)
    if isinstance(first, Mapping):
        tables = [value for value in values if isinstance(value, Mapping)]
        return {key: stacked([table[key] for table in tables]) for key in first}
    if isinstance(first, tuple):
        rows = [value for value in values if isinstance(value, tuple)]
        return tuple(stacked(column) for column in zip(*rows, strict=True))
    if is_tensor(first):
        return sys.modules["torch"].stack(list(values))
    return list(values) if isinstance(first, str) else np.array(values)


def unstacked(batch: object) -> Sequence[object]:
    """Undo `stacked`. The rows may share the batch's memory."""
    if isinstance(batch, Mapping):
        columns = map(unstacked, batch.values())
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return list(zip(*map(unstacked, batch), strict=True))
    if isinstance(batch, list | tuple | np.ndarray) or is_tensor(batch):
        return list(batch)
    raise TypeError(f"a {type(batch).__name__} is not a batch")


def rows_of(batch: object, rows: int | np.ndarray) -> object:
    """Return one row of a batch, or a smaller batch."""
    if isinstance(batch, np.ndarray) or is_tensor(batch):
        return batch[rows]
    if isinstance(batch, Mapping):
        return {key: rows_of(part, rows) for key, part in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(rows_of(part, rows) for part in batch)
    every = unstacked(batch)
    return [every[row] for row in rows] if isinstance(rows, np.ndarray) else every[rows]
