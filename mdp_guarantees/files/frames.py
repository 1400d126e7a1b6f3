"""A pandas DataFrame as a table. Cells may hold arrays and records: each value gets a column."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mdp_guarantees.files.columns import Table, check_shape
from mdp_guarantees.files.pictures import Loader, as_picture, is_encoded, is_picture

_NAME = "the DataFrame"


def frame_table(frame: pd.DataFrame) -> Table:
    """Return the table of a DataFrame, which is left as it is. Rows are counted from 0."""
    check_shape(_NAME, *frame.shape)
    if frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    if not any(cells.dtype.kind in "biuf" and not cells.hasnans for _, cells in frame.items()):
        frame = frame.dropna(how="all")
    if frame.empty:
        raise ValueError(f"{_NAME} has no rows of data. Give at least one.")
    lines, frame = frame.index.to_numpy(), frame.reset_index(drop=True)
    pictures: dict[str, Loader] = {}
    columns: dict[str, pd.Series | np.ndarray] = {}
    for label, cells in frame.items():
        parts = label if isinstance(label, tuple) else (label,)
        for name, leaf in _leaves("_".join(map(str, parts)).strip(" _"), cells, pictures):
            if name in columns:
                raise ValueError(f"{_NAME} has two columns named {name!r}. Rename one.")
            columns[name] = leaf
    check_shape(_NAME, len(lines), len(columns))
    flat = pd.DataFrame(columns, index=frame.index, copy=False)
    return Table(_NAME, flat, lines, "pandas", unit="row", pictures=pictures)


def _leaves(
    name: str, cells: pd.Series, pictures: dict[str, Loader]
) -> Iterator[tuple[str, pd.Series | np.ndarray]]:
    first = cells.iloc[cells.first_valid_index() or 0] if cells.dtype.kind == "O" else None
    if is_encoded(first) or hasattr(first, "getpixel") or is_picture(name, shape_of(first)):
        pictures[name] = lambda row: as_picture(cells.iloc[row])
    elif isinstance(first, dict):
        records = pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in cells])
        for key, part in records.items():
            yield from _leaves(f"{name}_{key}", part, pictures)
    elif shape_of(first):
        yield from _spread(name, cells, shape_of(first))
    else:
        yield name, cells.infer_objects()


def _spread(
    name: str, cells: pd.Series, shape: tuple[int, ...]
) -> Iterator[tuple[str, pd.Series | np.ndarray]]:
    """Give each value of equally shaped arrays a column. Any others stay whole, as text."""
    try:
        values = np.array(cells.tolist(), dtype=float).reshape(len(cells), -1)
    except (TypeError, ValueError):
        yield name, cells.map(str)
        return
    for index, column in zip(np.ndindex(shape), values.T, strict=True):
        yield "_".join([name, *map(str, index)]), column


def shape_of(cell: object) -> tuple[int, ...]:
    """Return the shape of an array, or of nested lists by their first items."""
    if isinstance(cell, list | tuple):
        return (len(cell), *(shape_of(cell[0]) if cell else ()))
    if isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim == 1:
        return shape_of(list(cell))
    return tuple(getattr(cell, "shape", ()))
