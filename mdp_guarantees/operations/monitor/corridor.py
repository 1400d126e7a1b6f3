"""One start's band, the narrower one inside it, and the scores that say how rare an exit is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp_guarantees.bands.parts import Parts
from mdp_guarantees.conformal.envelope import Band, Envelope, is_inside
from mdp_guarantees.conformal.shapes.shape import in_chunks
from mdp_guarantees.operations.monitor.status import Alarm
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.stats.ranks import conformal_p_values


@dataclass(frozen=True, eq=False)
class Corridor:
    """What one episode is compared with. Every array is over steps, shape (horizon,).

    Attributes:
        edges: The band's lower and upper edge, then the narrower band's, shape (4, horizon).
        envelope: With `scale`, it scores values just as calibration did.
        reference: The sorted calibration scores of the start's group.
    """

    edges: np.ndarray
    median: np.ndarray
    envelope: Envelope
    scale: np.ndarray
    reference: np.ndarray

    @property
    def band(self) -> Band:
        """The band, as `Model.predict` gives it for this one start."""
        return Band(*(row[None].copy() for row in (*self.edges[:2], self.median)))

    def score(self, values: np.ndarray, known: int) -> float:
        """Return the largest score of the first `known` values; infinite if one is not a number."""
        worst = float((self.envelope.step_scores(values) / self.scale)[:known].max())
        return math.inf if math.isnan(worst) else worst

    def judge(self, values: np.ndarray, first: int, stop: int) -> tuple[int | None, bool, float]:
        """Return the first exit, any near miss and the least margin in columns first:stop."""
        edges, part = self.edges[:, first:stop], values[first:stop]
        lower, upper = edges[::2], edges[1::2]
        margin, near_margin = np.minimum(part - lower, upper - part).min(axis=1).tolist()
        if margin >= 0 and near_margin >= 0:
            return None, False, margin
        inside = np.asarray(is_inside(lower, part, upper))
        held, held_closely = np.asarray(inside.all(axis=1)).tolist()
        return None if held else first + int(inside[0].argmin()), not held_closely, margin

    def alarm(self, values: np.ndarray, column: int, length: int) -> Alarm:
        """Explain a first exit at `column`, in an episode of `length` steps so far."""
        value, (lower, upper) = float(values[column]), self.edges[:2, column].tolist()
        limit = upper if value > upper else lower
        return Alarm(
            step=column + 1,
            side="above" if value > upper else "below" if value < lower else "unknown",
            value=value,
            limit=limit,
            excess=abs(value - limit),
            rarity=float(conformal_p_values(self.reference, self.score(values, column + 1))),
            n_calibration=len(self.reference),
            after_end=column >= length,
        )


class Corridors:
    """Makes a model's corridors, with the same arithmetic as `Model.predict`.

    Attributes:
        near_delta: The narrower band's delta, or None if the model has no narrower band.
    """

    def __init__(self, model: Parts, near_delta: float | None) -> None:
        own = model.spec.delta
        if near_delta is None:
            wider = [d for d, v in model.levels.items() if d > own and not isinstance(v, int)]
            near_delta = min(wider, default=None)
        elif check_probability("near_delta", near_delta) <= own:
            raise ValueError(
                f"near_delta={near_delta:g} must be above the model's delta of {own:g}, so that "
                "its band is the narrower. Give 0.5, 0.2 or 0.1."
            )
        self.near_delta, self._model = near_delta, model
        deltas = own, near_delta or own
        self._levels = [model.level(delta) for delta in deltas]
        self._deltas = [model.shape_delta(d) for d in deltas]
        scores = self._levels[0].scores
        groups = model.strata.index[-len(scores) :]
        self._references = [np.sort(scores[groups == k]) for k in range(len(model.strata.names))]

    def of(self, starts: np.ndarray, groups: Any) -> Iterator[Corridor]:
        """Yield a corridor for each row of features."""
        model = self._model
        index = model.group_index(starts, groups)
        for rows, envelopes in in_chunks(model.shape, starts, self._deltas, 1):
            band, near = (
                envelope.widen(level.margins[index[rows]], model.bounds)
                for envelope, level in zip(envelopes, self._levels, strict=True)
            )
            edges = np.stack([band.lower, band.upper, near.lower, near.upper], axis=1)
            parts = np.broadcast_arrays(*vars(envelopes[0]).values())
            for row, group in enumerate(index[rows]):
                envelope = Envelope(*(part[row] for part in parts))
                scale, reference = self._levels[0].scale, self._references[group]
                yield Corridor(edges[row], band.median[row], envelope, scale, reference)
