"""JSON Lines and Parquet, whose cells may hold lists and records: each value gets a column."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mdp_guarantees.errors import import_extra
from mdp_guarantees.files.columns import MAX_COLUMNS, Table, check_shape
from mdp_guarantees.files.unpacking import check_bytes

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


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    flat: list[tuple[str, Any]] = []
    for name, value in pairs:
        _spread(name.strip(), value, flat)
    record = dict(flat)
    if len(record) < len(flat):
        seen = pd.Index([name for name, _ in flat])
        raise ValueError(f"{seen[seen.duplicated()][0]!r} is given twice")
    return record


def _spread(name: str, value: Any, flat: list[tuple[str, Any]]) -> None:
    if isinstance(value, list | dict):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            _spread(f"{name}_{key}", item, flat)
    else:
        flat.append((name, value))


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, dtype=object)
    try:
        return frame.infer_objects()
    except OverflowError:
        return frame


def read_parquet(path: str, data: bytes) -> Table:
    """Read a Parquet file."""
    arrow = import_extra("pyarrow", extra="parquet", purpose="Reading Parquet")
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet")
    try:
        about = parquet.read_metadata(arrow.BufferReader(data))
        check_shape(path, about.num_rows, about.num_columns)
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        check_bytes(path, sum(group.total_byte_size for group in groups))
        # pyarrow aborts the process on a column's damaged metadata, unless a reader meets it first.
        file = parquet.ParquetFile(arrow.BufferReader(data))
        for index in range(len(groups)):
            next(file.iter_batches(1, row_groups=[index]), None)
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        check_bytes(path, sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks))
        texts = [c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"]
        # As dictionaries, texts that repeat take no more room than they do in the file.
        table = parquet.ParquetFile(arrow.BufferReader(data), read_dictionary=texts).read()
        columns = [
            leaf
            for name, column in zip(table.column_names, table.columns, strict=True)
            for leaf in arrow_leaves(name.strip(), column.combine_chunks())
        ]
        frame = pd.DataFrame({name: column.to_pandas() for name, column in columns})
    except (arrow.ArrowException, KeyError, OSError, UnicodeError) as error:
        raise ValueError(f"{path} is a damaged Parquet file: {error}. Copy it again.") from error
    if len(frame.columns) < len(columns):
        raise ValueError(f"{path} has two columns of one name. Rename one.")
    return Table(path, frame, np.arange(1, len(frame) + 1), "Parquet", unit="row")


def arrow_leaves(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    """Spread an Arrow array of records or of equally long lists. Other lists are left out."""
    import pyarrow as arrow
    import pyarrow.compute as compute

    if isinstance(column, arrow.ExtensionArray):
        yield from arrow_leaves(name, column.storage)
    elif arrow.types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from arrow_leaves(f"{name}_{field.name}", part)
    elif isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        if isinstance(column, arrow.MapArray):
            return
        sizes = compute.list_value_length(column).drop_null().unique().to_pylist()
        for index in range(sizes[0] if len(sizes) == 1 and sizes[0] <= MAX_COLUMNS else 0):
            yield from arrow_leaves(f"{name}_{index}", compute.list_element(column, index))
    elif not arrow.types.is_nested(column.type):
        yield name, column
