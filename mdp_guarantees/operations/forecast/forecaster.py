"""Bands that are issued again as an episode goes, as users see them, and their file."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mdp_guarantees.conformal.envelope import Band, Bounds
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.tight import tight_from_arrays
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.fitted import Fitted
from mdp_guarantees.episodes.record import Episode, Episodes, as_episodes
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.operations.forecast.stages import Situation, Stage
from mdp_guarantees.stats import binomial
from mdp_guarantees.stats.levels import percent
from mdp_guarantees.storage.archive import (
    Arrays,
    as_damage,
    nest,
    require,
    unnest,
)
from mdp_guarantees.storage.forecaster import FORECASTER, ForecasterKeys, SpecKeys


@dataclass(frozen=True, kw_only=True)
class ForecastRecord:
    """A forecaster's record on held-out episodes.

    Attributes:
        rate: The share of episodes that stayed inside every band issued for them.
        interval: The exact two-sided 95% binomial interval on that share.
        final_widths: For each step of issue, the mean width of the band at the horizon.
    """

    rate: float
    interval: tuple[float, float]
    final_widths: dict[int, float]
    n_episodes: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecaster(Fitted):
    """Issues a band at the start and again at chosen steps. From `fit_forecaster` or `load`."""

    _spec: BandSpec
    _stages: dict[int, Stage]
    _beta: float
    _bounds: Bounds
    _card: Card

    @property
    def _behavior(self) -> Behavior:
        return self._card.behaviors[0]

    @property
    def steps(self) -> tuple[int, ...]:
        """The numbers of steps after which a band is issued. The first is 0."""
        return tuple(self._stages)

    @property
    def horizon(self) -> int:
        """The step up to which every band reaches."""
        return len(self._bounds[0])

    @property
    def delta(self) -> float:
        """The chance that a trajectory leaves any of its bands."""
        return self._spec.delta

    @property
    def confidence(self) -> float | None:
        """The chance over calibration sets that delta holds; None if it holds on average."""
        return self._spec.confidence

    @property
    def promise(self) -> str:
        """The guarantee in plain words."""
        over = "On average over calibration sets"
        if self.confidence is not None:
            over = f"With {percent(self.confidence)} confidence over the calibration set"
        return (
            f"{over}, in at least {percent(1 - self.delta)} of episodes the "
            f"{self._behavior.title} stays inside all of the bands issued at steps "
            f"{', '.join(map(str, self.steps))}, each up to step {self.horizon}."
        )

    def predict(self, episodes: Any, *, step: int = 0) -> Band:
        """Return the band issued after `step` steps, shape (n, horizon), using no later step.

        What is already known has width 0: the steps taken, and all of an episode that has ended.

        Args:
            episodes: Episodes of at least `step` steps. At step 0, starts will do.
        """
        if isinstance(step, bool) or step not in self.steps:
            raise ValueError(
                f"step={step!r} is not one that the guarantee covers: "
                f"{', '.join(map(str, self.steps))}. Fit the forecaster with that step."
            )
        stage = self._stages[step]
        if step == 0:
            situation = Situation.at_start(self._card.starts(episodes), self.horizon)
        elif isinstance(episodes, Episode | Episodes):
            seen = self._card.aligned(as_episodes(episodes))
            situation = Situation.after(stage.step, seen, self._behavior, self.horizon)
        else:
            raise ValueError(
                f"A forecast at step {step} needs episodes, not starts. During a live episode, "
                "give the forecaster to Monitor or Watcher and read its .forecast."
            )
        band = Band(*(situation.values.copy() for _ in range(3)))
        if situation.running.any():
            bounds = self._bounds[0][stage.step :], self._bounds[1][stage.step :]
            rest = stage.envelope(situation).widen(np.array(self._beta), bounds)
            for name, values in vars(rest).items():
                getattr(band, name)[situation.running, stage.step :] = values
        return band

    def evaluate(self, episodes: Episodes) -> ForecastRecord:
        """Measure it on episodes that its fit did not see; any that it saw are refused."""
        episodes = as_episodes(episodes)
        self._card.check_held_out(episodes)
        behaviors = self._behaviors(episodes)
        covered, widths = np.ones(len(episodes), dtype=bool), {}
        for step in self.steps:
            band = self.predict(episodes, step=step)
            covered &= band.contains(behaviors).all(axis=1)
            widths[step] = float((band.upper - band.lower)[:, -1].mean())
        return ForecastRecord(
            rate=float(covered.mean()),
            interval=binomial.interval(int(covered.sum()), len(covered)),
            final_widths=widths,
            n_episodes=len(covered),
        )

    def save(self, path: PathLike) -> None:
        """Write an npz file that holds no pickle; `load` reads it back."""
        stages = self._stages.values()
        header: ForecasterKeys = {
            "spec": self._level(),
            "beta": self._beta,
            "stages": [{"step": s.step, "relative": s.relative, "scale": s.scale} for s in stages],
            "card": self._card.describe(),
        }
        arrays = {"bounds": np.array(self._bounds), **self._card.to_arrays()}
        for stage in stages:
            arrays |= nest(f"stages/{stage.step}", stage.shape.to_arrays())
        FORECASTER.write(path, header, arrays)

    def _behaviors(self, episodes: Episodes) -> np.ndarray:
        return self._behavior(self._card.aligned(episodes.shorten(self.horizon)))

    def _settings(self) -> dict[str, object]:
        return {**self._level(), "steps": list(self.steps), "horizon": self.horizon}

    def _level(self) -> SpecKeys:
        return {"delta": self.delta, "confidence": self.confidence, "side": self._spec.side}


def unpack_forecaster(header: ForecasterKeys, arrays: Arrays, card: Card) -> Forecaster:
    """Undo `Forecaster.save`."""
    with as_damage():
        spec = BandSpec(method="tight", **header["spec"])
        lower, upper = arrays["bounds"]
    require(lower.ndim == 1 and lower.dtype == float, "its bounds are misshapen")
    require((lower <= upper).all(), "its bounds are out of order")
    require(math.isfinite(header["beta"]), "it is not calibrated")
    steps = [entry["step"] for entry in header["stages"]]
    require(steps[0] == 0 and all(a < b for a, b in pairwise(steps)), "its steps are out of order")
    stages = {}
    for step, entry in zip(steps, header["stages"], strict=True):
        shape = tight_from_arrays(unnest(f"stages/{step}", arrays))
        require(
            (shape.horizon, shape.side) == (len(lower) - step, spec.side)
            and 0 < entry["scale"] < math.inf
            and entry["relative"] in (False, step > 0),
            f"its band for step {step} does not fit the rest",
        )
        stages[step] = Stage(step, shape, bool(entry["relative"]), float(entry["scale"]))
    fitted = len(card.behaviors), card.n_features
    require(fitted == (1, stages[0].shape.n_features), "its card is another's")
    return Forecaster(
        _spec=spec,
        _stages=stages,
        _beta=float(header["beta"]),
        _bounds=(lower, upper),
        _card=card,
    )
