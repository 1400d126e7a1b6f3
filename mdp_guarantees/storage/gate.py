"""Files of gates. Their own arrays are `chance/` and `familiarity/`."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from mdp_guarantees.storage.archive import Format
from mdp_guarantees.storage.card import CardKeys, GoalKeys, Probability, card_to_2

Share = Annotated[float, Meta(ge=0, le=1)]


class FamiliarityKeys(TypedDict):
    threshold: float | Literal["-Infinity"]
    false_alarm_rate: Probability | None
    promise: str


class GateKeys(TypedDict):
    risk: Probability
    confidence: Probability
    threshold: Share | Literal["Infinity"]
    accept_rate: Share
    horizon: Annotated[int, Meta(ge=1)]
    goal: GoalKeys
    familiarity: FamiliarityKeys
    card: CardKeys


GATE = Format(
    "gate",
    GateKeys,
    [card_to_2],
    maker="decide --env ENV (or --data LOG) --at-least GOAL --save FILE",
)
