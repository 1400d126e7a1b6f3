"""A finished study's tables, with an array `TABLE/COLUMN` for each column, and its work files."""

from typing import Literal, NotRequired, TypedDict

from mdp_guarantees.storage.archive import Format, RawHeader
from mdp_guarantees.storage.card import source_to_2

#: The version of study.json, by which a study is resumed.
SETTINGS_VERSION = 2


class CaseSourceKeys(TypedDict):
    """The part of a source that every version has, or that can be done without."""

    env: str
    env_id: str | None
    options: dict[str, object]
    wrappers: list[str]
    logged: bool
    policy: str
    policy_fingerprint: str | None
    deterministic: bool | None
    note: str
    features: str | None
    reset_options: NotRequired[dict[str, object]]


class CaseKeys(TypedDict):
    env: str
    policy: str
    behavior: str
    horizon: int
    sizes: list[int]
    n_test: int
    n_episodes: int
    groups: str | None
    source: CaseSourceKeys
    joint: NotRequired[list[str]]
    n_simulated: NotRequired[int]


class SettingsKeys(TypedDict):
    """What is read back from a study's settings. A finished study keeps them as they were."""

    repeats: int
    confidence: float | None
    side: Literal["both", "lower", "upper"]
    forest: str
    sigma_floor: float
    seed: int
    cases: list[CaseKeys]
    versions: dict[str, str]
    cut: NotRequired[str | None]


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


def settings_to_2(settings: RawHeader, now: RawHeader) -> None:
    """Version 1 knew a log only by its fingerprint, so how it was read is taken from `now`."""
    settings |= {"format_version": 2, "cut": None}
    for case in settings["cases"]:
        case |= {"joint": [], "n_simulated": 0}
        source_to_2(case["source"])
    for case, other in zip(settings["cases"], now.get("cases", ()), strict=False):
        case["source"] |= {key: other["source"][key] for key in ("columns", "step_seconds", "note")}


STUDY = Format("study", StudyKeys)
PART = Format("study part", PartKeys)
BLOCK = Format("block of episodes", BlockKeys)
