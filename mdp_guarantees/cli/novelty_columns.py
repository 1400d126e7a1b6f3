"""Which columns of the `novelty` command's tables are features.

A measurement that is left out hides the aliens that differ in it. A counter that is left in
differs between any two tables, and makes every row look alien. So a doubtful column is refused.
"""

import re

import numpy as np

from mdp_guarantees.files.tables import Table, plain_name

# A number with thousands marks, a currency, a sign such as < or a unit. No date or time fits.
_MARKED_NUMBER = re.compile(
    r"(?:[A-Z]{3} |[A-Z]{1,3}\$|Rs\.?|kr\.? )?\W{0,4}"
    r"\d+(?:,\d\d|[\s,.'\u2019_]\d{3})*(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
    r"(?:\D{1,12}?(?:(?<=[a-z^])[23])?)?"
)
_ID = re.compile(r"(.*_)?id|index|idx|unnamed(_\d+)?")
_CLOCK = re.compile(r"(.*_)?time_?stamp(_.*)?|date(_?time)?")
_FEW_CLASSES, _ROWS_IN_A_CLASS = 30, 10


def label_column(table: Table) -> str | None:
    """Return the column of classes. A "target" that holds measurements is a feature."""
    name = table.find("label", "class", "target")
    if not name or not (table.is_numeric(name) or _holds_marked_numbers(table, name)):
        return name
    if table.frame[name].nunique() > max(_FEW_CLASSES, len(table) / _ROWS_IN_A_CLASS):
        return None
    return (
        None
        if table.is_numeric(name) and (table.numbers(name, missing=True) % 1 > 0).any()
        else name
    )


def choose_features(
    known: Table, mixed: Table, label: str | None, columns: list[str] | None, ignore: list[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the clean table's feature columns, and why any other was left out unasked."""
    ignored = {known.require(name) for name in ignore if known.find(name) or not mixed.find(name)}
    chosen = dict.fromkeys(map(known.require, columns or known.columns))
    features, left_out = [], {}
    for name in (name for name in chosen if name not in ignored):
        if not columns and (reason := _why_no_feature(known, name, label)):
            left_out[name] = reason
        else:
            features.append(name)
    if not features:
        raise ValueError(
            f"{known.path} has no numeric feature columns left. Encode text as numbers, or name "
            "the features with --columns."
        )
    return features, left_out


def _why_no_feature(table: Table, name: str, label: str | None) -> str | None:
    if name == label:
        return "it holds the classes"
    is_id = _ID.fullmatch(plain_name(name))
    if not table.is_numeric(name) and (is_id or not _holds_marked_numbers(table, name)):
        return "it does not hold numbers"
    try:
        values = table.numbers(name)
    except ValueError as error:
        raise ValueError(f"{error} If it is no feature, name it with --ignore.") from None
    if len(values) < 10:
        return None
    steps, gaps = np.diff(values), np.diff(np.sort(values))
    if _CLOCK.fullmatch(plain_name(name)) and gaps.any():
        return "it is a clock (--columns overrides this)"
    if (values % 1).any() or not gaps.all():
        return None
    if is_id or (gaps == 1).all():
        return "it numbers the rows (--columns overrides this)"
    if (steps > 0).all() or {"id", "index"} & set(plain_name(name).split("_")):
        raise ValueError(
            f"{table.path}: {name} is a different whole number in each row, and may be an id or a "
            "time. If so, leave it out with --ignore. If it is a measurement, list it among the "
            "features with --columns."
        )
    return None


def _holds_marked_numbers(table: Table, name: str) -> bool:
    """Count distinct cells, so that a word for "missing" in most rows does not hide the rest."""
    cells = table.frame[name].dropna().astype(str).str.strip().unique()
    return 2 * sum(bool(_MARKED_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
