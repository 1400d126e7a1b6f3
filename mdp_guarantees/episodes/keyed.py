"""An episode's flat observations, which also give each part of a Dict observation by its key."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mdp_guarantees.envs.domain import Domain
from mdp_guarantees.envs.spaces import SpaceDomain

#: For each array in the observation, the keys that lead to it, and its shape.
_Layout = Sequence[tuple[tuple[str | int, ...], tuple[int, ...]]]


class KeyedRows(np.ndarray):
    """Rows (horizon + 1, k). `rows["x"]` is the part x, with a row for each state."""

    _layout: _Layout = ()

    def __getitem__(self, key: Any) -> Any:
        rows = self.view(np.ndarray)
        if not isinstance(key, str):
            steps = isinstance(key, int | np.integer | slice) and self.ndim == 2
            return _keyed(rows[key], self._layout) if steps else rows[key]
        owners = [path[0] for path, shape in self._layout for _ in range(math.prod(shape))]
        inner = [(path[1:], shape) for path, shape in self._layout if path[0] == key]
        if not inner:
            raise KeyError(f"{key!r} is not among the parts {list(dict.fromkeys(owners))}")
        columns = rows[..., owners.index(key) : owners.index(key) + owners.count(key)]
        path, shape = inner[0]
        return _keyed(columns, inner) if path else columns.reshape(*rows.shape[:-1], *shape)

    def __array_wrap__(self, array: np.ndarray, *_: object, **__: object) -> Any:
        """Arithmetic gives plain arrays and numbers."""
        return array.view(np.ndarray)[()]


def with_keys(rows: np.ndarray, domain: Domain) -> np.ndarray:
    """Let the rows be indexed by key, if the observation is a Dict."""
    parts = domain.parts if isinstance(domain, SpaceDomain) else ()
    return _keyed(rows, [(part.path, part.shape) for part in parts])


def _keyed(rows: np.ndarray, layout: _Layout) -> np.ndarray:
    if not (layout and all(path and isinstance(path[0], str) for path, _ in layout)):
        return rows
    keyed = rows.view(KeyedRows)
    keyed._layout = layout
    return keyed
