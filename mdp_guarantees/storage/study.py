"""A finished study's tables, with an array `TABLE/COLUMN` for each column, and its work files."""

from typing import TypedDict

from mdp_guarantees.storage.archive import Format


class StudyKeys(TypedDict):
    #: For each table and column, the words that a column of text holds places in.
    columns: dict[str, dict[str, list[str] | None]]
    settings: dict[str, object]
    notes: tuple[str, ...]


class PartKeys(TypedDict):
    facts: dict[str, object]


class BlockKeys(TypedDict):
    infos: list[str]
    replays: list[str]


STUDY = Format("study", StudyKeys)
PART = Format("study part", PartKeys)
BLOCK = Format("block of episodes", BlockKeys)
