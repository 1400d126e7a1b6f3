"""The keys that say what was fitted on, which every fitted kind of file has.

Their arrays are `episode_ids`, `simulated_ids` if there are any, and `start_range` and
`some_starts`, which a fit of version 1 or on plain arrays may lack.
"""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from mdp_guarantees.storage.archive import RawHeader

Count = Annotated[int, Meta(ge=0)]
Probability = Annotated[float, Meta(gt=0, lt=1)]
Seconds = Annotated[float, Meta(gt=0)]


class DomainKeys(TypedDict):
    kind: str
    settings: dict[str, object]


class SourceKeys(TypedDict):
    env: str
    env_id: str | None
    options: dict[str, object]
    wrappers: tuple[str, ...]
    rebuildable: bool
    altered: bool
    logged: bool
    policy: str
    policy_fingerprint: str | None
    deterministic: bool | None
    seed: Count | None
    note: str
    doubted: bool
    seeded: bool
    batched: bool
    reset_options: dict[str, object]
    columns: dict[str, tuple[str, ...]]
    time_step: Seconds | None
    step_seconds: Seconds | None
    domain: DomainKeys
    features: str | None
    records_features: bool


class BehaviorKeys(TypedDict):
    name: str
    custom: bool


class GoalKeys(TypedDict):
    at_least: float | None
    at_most: float | None
    when: Literal["end", "throughout"]


class CardKeys(TypedDict):
    source: SourceKeys | None
    behaviors: tuple[BehaviorKeys, ...]
    n_features: Count
    n_train: Count
    n_calibration: Count
    n_simulated: Count
    seed: Count
    rounding: Annotated[float, Meta(ge=0, le=1e-4)]
    blind_end: bool
    notes: tuple[str, ...]
    created: str
    versions: dict[str, str]


def source_to_2(source: RawHeader) -> None:
    """Version 1 played no single start, and kept no log's columns or clock, nor any doubt."""
    source |= {
        "doubted": False,
        "seeded": not source["logged"],
        "batched": False,
        "reset_options": {},
        "columns": {},
        "time_step": None,
        "step_seconds": None,
    }


def card_to_2(header: RawHeader) -> None:
    """Version 1 kept one behaviour beside the card. Its log may have been in single precision."""
    card, behavior = header["card"], header.pop("behavior")
    if card["source"]:
        source_to_2(card["source"])
    logged = card["source"] and card["source"]["logged"]
    card |= {
        "behaviors": [behavior] if behavior else [],
        "n_simulated": 0,
        "rounding": 2**-23 if logged else 0.0,
        "blind_end": False,
    }
