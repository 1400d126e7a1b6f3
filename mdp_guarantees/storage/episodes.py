"""Files of episodes. Their arrays are the attributes of `Episodes`, and `infos/0`, `infos/1`..."""

from typing import TypedDict

from mdp_guarantees.storage.archive import Format, RawHeader
from mdp_guarantees.storage.card import SourceKeys, source_to_2


class EpisodesKeys(TypedDict):
    source: SourceKeys
    infos: list[str]
    has_rewards: bool


def _to_2(header: RawHeader) -> None:
    source_to_2(header["source"])
    header["has_rewards"] = True


EPISODES = Format("episodes", EpisodesKeys, [_to_2], most_gib=4)
