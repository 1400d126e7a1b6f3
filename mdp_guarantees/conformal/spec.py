"""What is asked of a band, and the promise that goes with it."""

from dataclasses import dataclass

from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.errors import check_choice
from mdp_guarantees.files.settings import check_number
from mdp_guarantees.stats.levels import check_probability, percent

METHODS = ("raw-qr", "strict", "scaled-sd", "bonferroni", "tight")
AVERAGE_OVER_STARTS = (
    "Coverage is an average over starts drawn like the calibration episodes, never a promise "
    "about one start."
)


@dataclass(frozen=True, kw_only=True)
class BandSpec:
    """A checked request. `confidence` becomes None for a method that does not use it."""

    method: str = "scaled-sd"
    delta: float = 0.1
    confidence: float | None = 0.95
    side: Side = "both"
    sigma_floor: float = 0.2

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("side", self.side, ("both", "lower", "upper"))
        check_number("sigma_floor", self.sigma_floor, 0)
        object.__setattr__(self, "delta", check_probability("delta", self.delta))
        if self.confidence is not None:
            confidence = check_probability("confidence", self.confidence)
            used = self.method in ("scaled-sd", "tight")
            object.__setattr__(self, "confidence", confidence if used else None)

    def shape_delta(self, horizon: int) -> float:
        """Return the share of values that the forest's quantiles should leave out at each step."""
        return self.delta / horizon if self.method == "bonferroni" else self.delta

    def promise(self, what: str, horizon: int, *, grouped: bool) -> str:
        """State the guarantee on `what`, and what its probability is over."""
        if self.method == "raw-qr":
            return "raw-qr gives the forest's own quantiles, with no guarantee."
        where = {
            "both": "inside the band",
            "lower": "above the floor",
            "upper": "under the ceiling",
        }
        claim = (
            f"{what} stays {where[self.side]} for all {horizon} steps in at least "
            f"{percent(1 - self.delta)} of episodes{' of any one group' if grouped else ''}."
        )
        if self.confidence is None:
            return f"On average over calibration sets, {claim}"
        return f"With {percent(self.confidence)} confidence over the calibration set, {claim}"
