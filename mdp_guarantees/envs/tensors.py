"""Values from users' code, which may be torch tensors, as NumPy sees them."""

import copy
import sys
from collections.abc import Mapping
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
    return copy.deepcopy(value, {id(one): one.detach().clone() for one in tensors_in(value)})


def tensors_in(value: object) -> "list[torch.Tensor]":
    """List the tensors within dicts, lists and tuples."""
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [value] if is_tensor(value) else []
