"""What a watcher was given, and what is known to void its guarantees before an episode runs."""

from dataclasses import dataclass

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.bands.parts import Parts
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import warn
from mdp_guarantees.operations.gate.gate import Gate
from mdp_guarantees.operations.monitor.identity import warn_if_other_policy
from mdp_guarantees.operations.unfinished import as_of, check_knowable, check_knowable_unseen

FOREIGN = "the env or the policy is not the fit's"
DRIFTED = "episodes have drifted, so refit"
REJECTED = "the gate rejects this start"
FAR = "the start is unlike any in the fit"
OTHER_RESET = "the options of the reset are not the fit's"
OVER = "this is past the horizon or the episode's end"
UNGATED = "the fit's starts were not those that the gate accepts"
UNCALIBRATED = "the method has none"


@dataclass(frozen=True)
class Guards:
    """A band, and perhaps the gate whose starts it is for."""

    model: Parts | None
    gate: Gate | None

    @classmethod
    def of(cls, model: Model, gate: Gate | None) -> "Guards":
        """Check a user's arguments."""
        if not isinstance(gate, Gate | None):
            raise ValueError(f"gate must come from fit_gate or load; got a {type(gate).__name__}.")
        return cls(parts_of(model), gate)

    @property
    def cards(self) -> list[Card]:
        """The cards of those that follow an episode."""
        return [self.model.card] if self.model else []

    @property
    def horizon(self) -> int:
        """The last step that any of them follows."""
        assert self.model
        return self.model.horizon

    def check_functions(self) -> None:
        """Refuse, before an episode runs, any that lacks a user's function."""
        if self.model:
            self.model.check_functions()

    def check_live(self, policy: object) -> str:
        """Refuse what cannot be followed live. Warn of what voids every guarantee, and name it."""
        caveat = ""
        if model := self.model:
            if any(behavior.custom for behavior in model.card.behaviors):
                model.check_functions()
            for behavior in model.card.behaviors:
                assert model.card.source
                check_knowable_unseen(behavior, model.card.source, model.horizon)
            if not model.spec.record.guaranteed:
                name, caveat = model.spec.method, UNCALIBRATED
                warn(f"{name} has no guarantee, so false alarms are not bounded. Fit another.")
        if self.gate and sum(_warn_if_ungated(card, self.gate) for card in self.cards):
            caveat = UNGATED
        sources = [card.source for card in self.cards if card.source]
        return FOREIGN if sum(warn_if_other_policy(one, policy) for one in sources) else caveat

    def check_knowable(self, episodes: Episodes) -> None:
        """Refuse a behaviour that looks ahead on these episodes."""
        if model := self.model:
            samples = model.card.aligned(episodes[:20])
            samples = as_of(samples, min(samples.horizon, model.horizon), model.horizon)
            for behavior in model.card.behaviors:
                check_knowable(behavior, samples)

    def admit(self, starts: object, features: list[np.ndarray]) -> tuple[list[bool], list[str]]:
        """Say whether the gate accepts each start, and why no guarantee covers it, if none does.

        Args:
            features: The starts as each of `cards` reads them.
        """
        each = [card.far(rows).any(axis=1) for card, rows in zip(self.cards, features, strict=True)]
        far = np.any(each, axis=0).tolist()
        accepted = self.gate.accepts(starts).tolist() if self.gate else [True] * len(far)
        pairs = zip(accepted, far, strict=True)
        return accepted, [FAR * is_far if go else REJECTED for go, is_far in pairs]


def _warn_if_ungated(card: Card, gate: Gate) -> bool:
    """Warn, and say so, if a fit saw starts that the gate rejects."""
    own, other = card.source, gate._card.source
    if card.some_starts is None or own is None or other is None:
        return False
    if other.warn_if_other(own):
        return True
    kinds = [
        (one.encoder.function_name, one.encoder.domain.observation_names) for one in (own, other)
    ]
    if kinds[0] != kinds[1] or card.n_features != gate._card.n_features:
        return False
    if rejected := int((~gate.accepts(card.some_starts)).sum()):
        warn(
            f"The gate rejects {rejected} of {len(card.some_starts)} starts of the fit, so the fit "
            "is not about the starts that will run: its guarantee does not carry over, and drift "
            "may be declared. Fit on episodes[gate.accepts(episodes)], of others than the gate's."
        )
    return bool(rejected)
