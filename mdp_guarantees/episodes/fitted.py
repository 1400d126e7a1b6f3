"""What a model, a gate, a forecaster and an early warning have in common, as users see them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from mdp_guarantees.episodes.card import Card
from mdp_guarantees.files.output import PathLike


class Fitted(ABC):
    """Something that was fitted on episodes, promises something, and can be saved."""

    _card: Card

    @property
    @abstractmethod
    def promise(self) -> str:
        """The guarantee in plain words."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of its results should know."""
        card = self._card
        return tuple(filter(None, (card.source.note if card.source else "", *card.notes)))

    @property
    def card(self) -> dict[str, Any]:
        """The card as plain data: settings, env, policy, counts, date, versions and seed."""
        names = [behavior.name for behavior in self._card.behaviors]
        followed = names if len(names) > 1 else next(iter(names), None)
        return {"behavior": followed, **self._settings(), **self._card.describe()}

    @abstractmethod
    def save(self, path: PathLike) -> None:
        """Write an npz file that holds no pickle; `load` reads it back."""

    def __repr__(self) -> str:
        return f"<{self._title()}. {' '.join((self.promise, *self.notes))}>"

    def _title(self) -> str:
        return type(self).__name__

    @abstractmethod
    def _settings(self) -> Mapping[str, object]:
        """What was asked of it, for the card."""
