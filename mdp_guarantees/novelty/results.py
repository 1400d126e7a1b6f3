"""What a threshold aims at, what it certifies, and how to say so."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.stats.levels import percent


@dataclass(frozen=True, kw_only=True)
class FractionEstimate:
    """An estimate of the alien fraction. It is no upper bound, so it certifies nothing."""

    value: float
    method: str

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, kw_only=True)
class AlarmThreshold:
    """A threshold on scores, with its promise. `print` gives the promise in words.

    Attributes:
        threshold: Scores strictly above it raise an alarm. Minus infinity alarms on everything.
        false_alarm_rate: The share of the clean scores that raise an alarm, as measured.
        n_clean: How many clean scores set the threshold.
        confidence: The probability, over those samples, that what is certified holds. None
            means that the false-alarm bound holds on average over them.
        n_mixture: How many mixture scores set the threshold.
        alien_fraction: The share of aliens in the mixture that was given or estimated.
        fraction_estimator: The method that estimated it, or None if it was given.
        target_recall: The share of aliens that the threshold aims to catch, if any.
        target_false_alarm_rate: The false-alarm rate that it aims to stay under, if any.
        certified_recall: The share of aliens it is certified to catch; 0 if nothing is certified.
        certified_false_alarm_rate: The bound on false alarms; 1 if nothing is certified.
        why_uncertified: Why no recall is certified, or None if some is.
    """

    threshold: float
    false_alarm_rate: float
    n_clean: int
    confidence: float | None
    n_mixture: int = 0
    alien_fraction: float | None = None
    fraction_estimator: str | None = None
    target_recall: float | None = None
    target_false_alarm_rate: float | None = None
    certified_recall: float = 0.0
    certified_false_alarm_rate: float = 1.0
    why_uncertified: str | None = None

    def alarms(self, scores: ArrayLike) -> np.ndarray:
        """Return whether each score raises an alarm. A NaN does: it is nothing familiar."""
        return ~(np.asarray(scores, dtype=float) <= self.threshold)

    def __str__(self) -> str:
        rule = "on every row" if self.threshold == -math.inf else f"above {self.threshold:.6g}"
        return "\n".join(
            [
                f"Threshold: alarm {rule}.",
                f"Aimed at: {self._aim()}.",
                f"Certified: {self._certificate()}",
                f"False alarms: {self.false_alarm_rate:.1%} of {self.n_clean:,} clean rows.",
                "Rates are averages over rows, never a promise about one row.",
            ]
        )

    def _aim(self) -> str:
        if self.target_recall is None:
            return f"false alarms on at most {percent(self.target_false_alarm_rate or 0)} of rows"
        source = f"estimated by {self.fraction_estimator}" if self.fraction_estimator else "given"
        return (
            f"catching {percent(self.target_recall)} of aliens, with an alien fraction of "
            f"{self.alien_fraction:g} ({source})"
        )

    def _certificate(self) -> str:
        over = (
            "on average over samples"
            if self.confidence is None
            else f"with {percent(self.confidence)} confidence over the samples"
        )
        if self.certified_recall:
            floored = math.floor(1000 * self.certified_recall) / 1000
            return (
                f"at least {percent(floored)} of aliens are caught, {over}. This assumes that "
                "the fraction is right, or is too high while aliens score above known rows. "
                "False alarms are not bounded."
            )
        if self.certified_false_alarm_rate < 1:
            return (
                f"at most {percent(self.certified_false_alarm_rate)} of known rows raise an "
                f"alarm, {over}. Recall is not certified: {self.why_uncertified}"
            )
        return f"nothing. The result is not certified: {self.why_uncertified}"
