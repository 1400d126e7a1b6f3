"""The gate, as users see it, and its file."""

import math
from dataclasses import dataclass

import numpy as np

from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.fitted import Fitted
from mdp_guarantees.episodes.goal import Goal
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.operations.gate.chance import ChanceModel
from mdp_guarantees.operations.gate.familiarity import Familiarity
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.levels import percent
from mdp_guarantees.storage.archive import (
    Arrays,
    as_damage,
    nest,
    require,
    unnest,
)
from mdp_guarantees.storage.gate import GATE, GateKeys


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A gate's answer for one start. It is true if the answer is go.

    Attributes:
        go: Whether to let the policy run.
        chance: The estimated chance of reaching the goal. It carries no guarantee.
        unfamiliar: The start is unlike those that the gate was fitted on.
        reason: Why, in plain words.
    """

    go: bool
    chance: float
    unfamiliar: bool
    reason: str

    def __bool__(self) -> bool:
        return self.go

    def __str__(self) -> str:
        return f"{'Go' if self.go else 'Reject'}: {self.reason}."


@dataclass(frozen=True, kw_only=True)
class GateRecord:
    """A gate's record on held-out episodes.

    Attributes:
        accept_rate: The share of starts that got go.
        risk: The share of those that failed; None if there were none.
        interval: The exact two-sided 95% binomial interval on that share.
        unfamiliar_rate: The share of starts that were flagged as unfamiliar.
        ungated_risk: The share of all starts that failed.
    """

    accept_rate: float
    risk: float | None
    interval: tuple[float, float]
    unfamiliar_rate: float
    ungated_risk: float
    n_episodes: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Gate(Fitted):
    """Says go or reject before a run. From `fit_gate` or `load`.

    Wherever starts are taken, they may be an array like `episodes.starts`, a list of raw
    observations or of starts as text ("EEENENI"), or episodes.

    Attributes:
        risk: The bound on the share of accepted starts that fail.
        confidence: The chance, over the calibration episodes, that the bound holds.
        threshold: The least estimated chance that gets go; infinite if nothing does.
        accept_rate: The share of the calibration starts that got go.
        horizon: The steps over which the goal is judged.
    """

    risk: float
    confidence: float
    threshold: float
    accept_rate: float
    horizon: int
    _goal: Goal
    _chance: ChanceModel
    _familiarity: Familiarity
    _card: Card

    @property
    def goal(self) -> str:
        """What counts as success, in plain words."""
        return self._goal.words(self.horizon)

    @property
    def false_alarm_rate(self) -> float | None:
        """The most ordinary starts that are flagged; None if missed alarms are bounded instead."""
        return self._familiarity.false_alarm_rate

    @property
    def promise(self) -> str:
        """The guarantee in plain words."""
        if self.threshold == math.inf:
            return f"This gate rejects every start, so it promises nothing about: {self.goal}."
        return (
            f"With {percent(self.confidence)} confidence over the calibration set, at most "
            f"{percent(self.risk)} of the starts that get go miss the goal: {self.goal}. That is "
            "an average over starts drawn like the calibration episodes, never a promise about "
            f"one start. {self._familiarity.promise}"
        )

    def accepts(self, starts: object) -> np.ndarray:
        """Say which starts get go, shape (n,)."""
        features = self._card.starts(starts)
        return (self._chance.predict(features) >= self.threshold) & ~self.is_unfamiliar(features)

    def chance(self, starts: object) -> np.ndarray:
        """Estimate each start's chance of reaching the goal, shape (n,), with no guarantee."""
        return self._chance.predict(self._card.starts(starts))

    def is_unfamiliar(self, starts: object) -> np.ndarray:
        """Say which starts are unlike those of the fit, shape (n,). They are always rejected."""
        return self._familiarity.flags(self._card.starts(starts))

    def decide(self, starts: object) -> list[Decision]:
        """Answer for each start, with the reason and the estimated chance."""
        features = self._card.starts(starts)
        rows = zip(self.chance(features).tolist(), self.is_unfamiliar(features), strict=True)
        return [self._decision(chance, bool(unfamiliar)) for chance, unfamiliar in rows]

    def evaluate(self, episodes: Episodes) -> GateRecord:
        """Measure the gate on episodes that its fit did not see; any that it saw are refused."""
        episodes = as_episodes(episodes)
        self._card.check_held_out(episodes)
        judged = self._goal.judge(self._card.aligned(episodes.shorten(self.horizon)))
        failed, accepted = ~judged.success, self.accepts(episodes)
        failures, n = int(failed[accepted].sum()), int(accepted.sum())
        return GateRecord(
            accept_rate=n / len(episodes),
            risk=failures / n if n else None,
            interval=binomial.interval(failures, n),
            unfamiliar_rate=float(self.is_unfamiliar(episodes).mean()),
            ungated_risk=float(failed.mean()),
            n_episodes=len(episodes),
        )

    def save(self, path: PathLike) -> None:
        """Write an npz file that holds no pickle; `load` reads it back."""
        header: GateKeys = {
            "risk": self.risk,
            "confidence": self.confidence,
            "threshold": self.threshold,
            "accept_rate": self.accept_rate,
            "horizon": self.horizon,
            "goal": self._goal.describe(),
            "familiarity": self._familiarity.describe(),
            "card": self._card.describe(),
        }
        arrays = {
            **self._card.to_arrays(),
            **nest("chance", self._chance.to_arrays()),
            **nest("familiarity", self._familiarity.scorer.to_arrays()),
        }
        GATE.write(path, header, arrays)

    def _settings(self) -> dict[str, object]:
        names = ("risk", "confidence", "threshold", "accept_rate", "horizon", "false_alarm_rate")
        return {name: getattr(self, name) for name in names} | dict(self._goal.describe())

    def _decision(self, chance: float, unfamiliar: bool) -> Decision:
        go = chance >= self.threshold and not unfamiliar
        if unfamiliar:
            reason = "the start is unfamiliar, so its estimated chance cannot be trusted"
        elif self.threshold == math.inf:
            reason = f"no set of starts could be shown to keep the risk under {percent(self.risk)}"
        else:
            # Enough digits that a rejected chance never reads as equal to the threshold.
            digits = 1
            while (
                not go and digits < 16 and f"{chance:.{digits}%}" == f"{self.threshold:.{digits}%}"
            ):
                digits += 1
            reason = (
                f"the estimated chance of success, {chance:.{digits}%}, "
                f"{'reaches' if go else 'is under'} the gate's {self.threshold:.{digits}%}"
            )
        return Decision(go=go, chance=chance, unfamiliar=unfamiliar, reason=reason)


def unpack_gate(header: GateKeys, arrays: Arrays, card: Card) -> Gate:
    """Undo `Gate.save`."""
    with as_damage():
        goal = Goal.rebuild(header["goal"], card.behaviors)
    require(goal.behaviors == card.behaviors, "its goal is another's")
    return Gate(
        risk=header["risk"],
        confidence=header["confidence"],
        threshold=float(header["threshold"]),
        accept_rate=header["accept_rate"],
        horizon=header["horizon"],
        _goal=goal,
        _chance=ChanceModel.from_arrays(unnest("chance", arrays), card.n_features),
        _familiarity=Familiarity.rebuild(
            header["familiarity"], unnest("familiarity", arrays), card.n_features
        ),
        _card=card,
    )
