"""The parts of a model, and how they make bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mdp_guarantees.bands.groups import GIVEN, Grouping, group_index
from mdp_guarantees.conformal.envelope import Band, Bounds
from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.shapes import Shape, in_chunks, step_scores
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import TooFewError, warn
from mdp_guarantees.files.references import missing_function

#: Every model is also calibrated at these, for the 50, 80, 90 and 99% bands of a fan.
FAN_DELTAS = (0.5, 0.2, 0.1, 0.01)
# A few far starts in a batch are what heavy tails give, and the guarantee allows for them.
_ODD_SHARE = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibrated:
    """A shape and its calibrations, for the rest of this package; users see a `Model`.

    Attributes:
        levels: For each delta, its calibration, or the calibration episodes that it would need.
        behavior: None for a fit on plain arrays.
        start_range: The least and greatest of each feature in the fit, (2, n_features).
    """

    spec: BandSpec
    shape: Shape
    levels: Mapping[float, Calibration | int]
    bounds: Bounds
    grouping: Grouping | None
    strata: Strata
    behavior: Behavior | None
    card: Card
    start_range: np.ndarray | None = None

    @property
    def horizon(self) -> int:
        return self.shape.size[1]

    def promise(self, delta: float) -> str:
        """State the guarantee at one of the model's deltas."""
        what = f"the {self.behavior.title if self.behavior else 'behaviour'}"
        spec = replace(self.spec, delta=delta)
        return spec.promise(what, self.horizon, grouped=self.grouping is not None)

    def check_functions(self) -> None:
        """Refuse, before episodes are collected, a model that lacks a user's function."""
        encoder, behavior, grouping = self.card.encoder, self.behavior, self.grouping
        if encoder and encoder.function_name and not encoder.function:
            raise missing_function("features", encoder.function_name)
        if behavior and behavior.custom and not behavior.function:
            raise missing_function("behavior", behavior.name)
        if grouping and grouping.function_name and not grouping.function:
            raise missing_function("groups", grouping.function_name)

    def warn_if_far(self, starts: np.ndarray) -> None:
        """Warn if many starts have a feature past the fit's range by over half of that range."""
        if self.start_range is None or not len(starts):
            return
        low, high = self.start_range
        margin = high / 2 - low / 2
        far = (starts < low - margin) | (starts > high + margin)
        if far.any(axis=1).mean() > _ODD_SHARE:
            row, feature = np.argwhere(far)[0]
            warn(
                f"Start {row} is unlike any in the fit: its feature {feature} is "
                f"{starts[row, feature]:g}, where the fit saw {low[feature]:g} to "
                f"{high[feature]:g}. The guarantee says nothing about such starts."
            )

    def level(self, delta: float) -> Calibration:
        """Return the calibration at one of the model's deltas."""
        if delta not in self.levels:
            raise ValueError(
                f"delta={delta!r} is not one that this model was calibrated at: "
                f"{', '.join(f'{known:g}' for known in self.levels)}. Fit it with that delta."
            )
        level = self.levels[delta]
        if isinstance(level, int):
            raise TooFewError(
                f"delta={delta:g} needs {level} calibration episodes; this model had "
                f"{self.card.n_calibration}. Fit it on more.",
                level,
            )
        return level

    def group_index(self, starts: np.ndarray, groups: Any = None) -> np.ndarray:
        """Return the row of `Calibration.margins` for each row of features."""
        if groups is not None and (self.grouping is None or self.grouping.rule != GIVEN):
            raise ValueError(
                "groups= is only for a model that was fitted with labels. Leave it out."
            )
        if self.grouping is None:
            return np.zeros(len(starts), dtype=int)
        return group_index(
            self.grouping.labels(starts, self.card.encoder, groups), self.strata.names
        )

    def behaviors(self, episodes: Episodes) -> np.ndarray:
        """Return the model's behaviour on episodes, over the model's horizon."""
        if self.behavior is None:
            raise ValueError(
                "This model was fitted on plain arrays, so it does not know which behavior to "
                "compute from episodes. Use evaluate_arrays, or fit it with fit."
            )
        return self.behavior(self.card.aligned(episodes.shorten(self.horizon)))

    def step_scores(self, starts: np.ndarray, behaviors: np.ndarray) -> np.ndarray:
        """Return scores (n, horizon), whose row maxima compare with `Calibration.scores`."""
        delta = self.spec.shape_delta(self.horizon)
        scores = step_scores(self.shape, starts, behaviors, [delta], 1)[delta]
        return scores / self.level(self.spec.delta).scale

    def fan(self, starts: np.ndarray, groups: Any = None) -> dict[float, Band]:
        """Return the band at every delta that could be calibrated, innermost first.

        They nest because each is widened to hold the one inside it. Clipping the inner one
        would void its guarantee.
        """
        deltas = sorted((d for d, v in self.levels.items() if not isinstance(v, int)), reverse=True)
        bands = predict_together([(self, delta) for delta in deltas], starts, groups, 1)
        for index in range(1, len(bands)):
            inner, outer = bands[index - 1], bands[index]
            lower, upper = (
                np.minimum(inner.lower, outer.lower),
                np.maximum(inner.upper, outer.upper),
            )
            bands[index] = Band(lower, upper, outer.median)
        return dict(zip(deltas, bands, strict=True))


def predict_together(
    requests: Sequence[tuple[Calibrated, float]], starts: np.ndarray, groups: Any, n_jobs: int
) -> list[Band]:
    """Return the band of each (model, delta), reading each shared forest once."""
    bands: dict[int, Band] = {}
    for shape in {id(model.shape): model.shape for model, _ in requests}.values():
        own = {i: request for i, request in enumerate(requests) if request[0].shape is shape}
        margins = {i: model.level(delta).margins for i, (model, delta) in own.items()}
        index = {i: model.group_index(starts, groups) for i, (model, _) in own.items()}
        deltas = [replace(m.spec, delta=delta).shape_delta(m.horizon) for m, delta in own.values()]
        bands |= {i: Band(*np.empty((3, len(starts), shape.size[1]))) for i in own}
        for rows, envelopes in in_chunks(shape, starts, deltas, n_jobs):
            for (i, (model, _)), envelope in zip(own.items(), envelopes, strict=True):
                part = envelope.widen(margins[i][index[i][rows]], model.bounds)
                for name, values in vars(part).items():
                    getattr(bands[i], name)[rows] = values
    return [bands[i] for i in range(len(requests))]
