"""JSON Lines, whose cells may hold lists and records: each value gets a column."""

import io
import json
import re

import numpy as np
import pandas as pd

from mdp_guarantees.files.columns import Table, check_shape

_BATCH = 50_000


def read_json_lines(path: str, data: bytes) -> Table:
    """Read one JSON object from each line."""
    check_shape(path, data.count(b"\n"), 1)
    if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", data):
        raise ValueError(
            f"{path} is one JSON array, not JSON Lines. Write an object on each line, as pandas "
            'does with to_json(orient="records", lines=True).'
        )
    decode = json.JSONDecoder(object_pairs_hook=_record).decode
    lines: list[int] = []
    frames, rows, names = [], [], set[str]()
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"), 1):
        if text.isspace():
            continue
        try:
            row = decode(text)
            if not isinstance(row, dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path}, line {line}: {getattr(error, 'msg', error)}. Each line must be one "
                'JSON object, such as {"name": 1.5}.'
            ) from error
        lines.append(line)
        rows.append(row)
        if not names.issuperset(row) or len(rows) == _BATCH:
            names.update(row)
            check_shape(path, len(lines), len(names))
        if len(rows) == _BATCH:
            frames.append(_frame(rows))
            rows = []
    frame = pd.concat([*frames, _frame(rows)] if rows or not frames else frames, ignore_index=True)
    return Table(path, frame, np.array(lines), "JSON Lines")


def _record(pairs: list[tuple[str, object]]) -> dict[str, object]:
    flat: list[tuple[str, object]] = []
    for name, value in pairs:
        _spread(name.strip(), value, flat)
    record = dict(flat)
    if len(record) < len(flat):
        seen = pd.Index([name for name, _ in flat])
        raise ValueError(f"{seen[seen.duplicated()][0]!r} is given twice")
    return record


def _spread(name: str, value: object, flat: list[tuple[str, object]]) -> None:
    if isinstance(value, list | dict):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            _spread(f"{name}_{key}", item, flat)
    else:
        flat.append((name, value))


def _frame(rows: list[dict[str, object]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, dtype=object)
    try:
        return frame.infer_objects()
    except OverflowError:
        return frame
