"""Observations and actions in a table of steps, as columns of numbers."""

import re
from collections.abc import Iterable

import numpy as np

from mdp_guarantees.envs.words import plain_word
from mdp_guarantees.files.columns import Table, plain_name

MAX_CATEGORIES = 64


def read_vectors(
    table: Table, columns: Iterable[str], *, words: bool = True
) -> dict[str, np.ndarray]:
    """Return each number of these columns under a name, as (N,) with NaN for an empty cell.

    A cell may hold a whole vector, such as "[0.1 0.2]", as pandas writes arrays. With `words`, a
    column of words gives an indicator for each, such as "region=north".
    """
    values: dict[str, np.ndarray] = {}
    for column in columns:
        first = table.frame[column].iloc[0]
        name = re.sub(r"(?<=^obs)(?=\d)", "_", plain_name(column)) or column
        if isinstance(first, str) and first.lstrip().startswith(("[", "(")):
            parts = {f"{name}_{i}": part for i, part in enumerate(_split(table, column).T)}
        elif words and table.is_words(column):
            parts = _indicators(table, column, name)
        else:
            parts = {name: table.numbers(column, missing=True)}
        if twice := parts.keys() & values.keys():
            raise ValueError(f"{table.path} gives {min(twice)} twice. Rename or remove one.")
        values |= parts
    return values


def _indicators(table: Table, column: str, name: str) -> dict[str, np.ndarray]:
    codes, texts = table.codes(column)
    words, merged = np.unique(list(map(plain_word, texts)), return_inverse=True)
    if len(words) > MAX_CATEGORIES:
        raise ValueError(
            f"{table.path}: {column} holds {len(words):,} different words, past the limit of "
            f"{MAX_CATEGORIES} for an observation. Group them, or leave it out of --column obs=."
        )
    codes = merged[codes]
    return {f"{name}={word}": (codes == index).astype(float) for index, word in enumerate(words)}


def _split(table: Table, column: str) -> np.ndarray:
    marks = str.maketrans("[](),", "     ")
    rows: list[np.ndarray] = []
    for row, cell in enumerate(table.frame[column]):
        try:
            rows.append(np.array(str(cell).translate(marks).split(), dtype=float))
            if len(rows[-1]) != len(rows[0]) or table.decimal == ",":
                raise ValueError
        except ValueError:
            raise ValueError(
                f"{table.where(row)}: {column} is {str(cell)[:40]!r}, but must be a list of "
                "numbers with decimal points, as long in every row. Give each number a column."
            ) from None
    return np.array(rows)
