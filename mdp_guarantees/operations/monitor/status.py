"""What a monitor says at each step."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """The first exit from the band. `print` explains it.

    Attributes:
        step: The value after this many steps was outside. If the episode terminated, that may
            be a later step, at which the band expected it to have gone on.
        side: Where the value was; "unknown" if it was not a number.
        value: The behaviour there.
        limit: The edge that it passed.
        excess: By how much.
        rarity: The share of calibration episodes, of the same group, that strayed at least as
            far at some step, with this episode counted among them.
        n_calibration: How many calibration episodes that share is over.
        after_end: The step comes after the episode's termination.
    """

    step: int
    side: Literal["below", "above", "unknown"]
    value: float
    limit: float
    excess: float
    rarity: float
    n_calibration: int
    after_end: bool

    def __str__(self) -> str:
        if math.isnan(self.value):
            return f"Alarm at step {self.step}: the value is not a number."
        count = round(self.rarity * (self.n_calibration + 1)) - 1
        return (
            f"Alarm at step {self.step}{', after the episode ended' * self.after_end}: "
            f"{self.value:.5g} is {self.excess:.3g} {self.side} the band's edge of "
            f"{self.limit:.5g}. {count:,} of {self.n_calibration:,} scored calibration episodes "
            f"({count / self.n_calibration:.1%}) strayed as far."
        )


@dataclass(frozen=True, init=False)
class Status:
    """Where an episode stands against its band. `print` says it in words.

    Attributes:
        step: The steps taken; 0 at reset.
        inside: Whether the whole trajectory so far is inside. Once False it stays False. It is
            None where the band has run out and says nothing.
        margin: The distance from this step's value to the nearer edge, negative outside. At
            termination, the least over the remaining steps too. None where there is no value.
        near_miss: The trajectory has left the narrower band, and has raised no alarm.
        alarm: The first exit, from the step at which it is known on; otherwise None.
        guaranteed: False past the horizon, after termination, for the method raw-qr, and if
            the env or policy is not the one on the model's card.
        drifted: Drift has been declared, on this episode or an earlier one.
    """

    step: int
    inside: bool | None
    margin: float | None
    near_miss: bool
    alarm: Alarm | None
    guaranteed: bool
    drifted: bool

    def __init__(
        self,
        step: int,
        inside: bool | None,
        margin: float | None,
        near_miss: bool,
        alarm: Alarm | None,
        guaranteed: bool,
        drifted: bool,
    ) -> None:
        # One is made at every step, and a frozen class's generated method is much slower.
        own = self.__dict__
        own["step"], own["inside"], own["margin"] = step, inside, margin
        own["near_miss"], own["alarm"] = near_miss, alarm
        own["guaranteed"], own["drifted"] = guaranteed, drifted

    def __str__(self) -> str:
        if self.alarm is not None:
            words = str(self.alarm)
        elif self.inside is None:
            words = f"Step {self.step} is past the band's horizon or the episode's end."
        else:
            margin = "" if self.margin is None else f", with a margin of {self.margin:.3g}"
            words = f"Step {self.step}: inside{margin}{', after a near miss' * self.near_miss}."
        return (
            words
            + " There is no guarantee here." * (not self.guaranteed)
            + " Episodes have drifted: refit the model." * self.drifted
        )
