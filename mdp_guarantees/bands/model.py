"""The model, as users see it."""

from dataclasses import dataclass
from typing import Any

from mdp_guarantees.bands.calibrated import Calibrated, predict_together
from mdp_guarantees.bands.model_file import save_model
from mdp_guarantees.conformal.envelope import Band
from mdp_guarantees.episodes.record import Episode, Episodes, as_episodes
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.parallel import worker_count


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A finished band predictor, from `fit`, `fit_arrays` or `load`."""

    _parts: Calibrated

    @property
    def method(self) -> str:
        """The conformal method."""
        return self._parts.spec.method

    @property
    def delta(self) -> float:
        """The chance that a trajectory leaves its band."""
        return self._parts.spec.delta

    @property
    def confidence(self) -> float | None:
        """The chance over calibration sets that delta holds; None if it holds on average."""
        return self._parts.spec.confidence

    @property
    def side(self) -> str:
        """Which edges are calibrated: "both", "lower" or "upper"."""
        return self._parts.spec.side

    @property
    def horizon(self) -> int:
        """The number of steps that a band covers."""
        return self._parts.horizon

    @property
    def promise(self) -> str:
        """The guarantee in plain words."""
        return self._parts.promise(self.delta)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of this model's results should know."""
        card = self._parts.card
        return tuple(filter(None, (card.source.note if card.source else "", *card.notes)))

    @property
    def card(self) -> dict[str, Any]:
        """The model card as plain data: settings, env, policy, counts, date, versions and seed."""
        parts = self._parts
        return {
            **vars(parts.spec),
            "horizon": self.horizon,
            "behavior": parts.behavior and parts.behavior.name,
            "groups": parts.grouping and parts.grouping.rule,
            **parts.card.describe(),
        }

    def __repr__(self) -> str:
        return f"<{self.method} model. {' '.join((self.promise, *self.notes))}>"

    def predict(
        self, starts: Any, *, delta: float | None = None, groups: Any = None, n_jobs: int = 1
    ) -> Band:
        """Return the band from each start.

        Args:
            starts: An array like `episodes.starts`, a list of raw observations or of starts as
                text ("EEENENI"), or episodes.
            delta: The model's own by default; also 0.5, 0.2, 0.1 or 0.01.
            groups: A label for each start, if the model was fitted with labels.
        """
        request = (self._parts, self.delta if delta is None else delta)
        card = self._parts.card
        if card.source and isinstance(starts, Episode | Episodes):
            card.source.warn_if_other_env(as_episodes(starts).source)
        starts = card.starts(starts)
        self._parts.warn_if_far(starts)
        return predict_together([request], starts, groups, worker_count(n_jobs))[0]

    def save(self, path: PathLike) -> None:
        """Write an npz file that holds no pickle; `load` reads it back."""
        save_model(self._parts, path)


def parts_of(model: Model) -> Calibrated:
    """Return a model's parts; refuse anything that is not a model."""
    if not isinstance(model, Model):
        raise ValueError(
            f"model must come from fit, fit_arrays or load; got a {type(model).__name__}."
        )
    return model._parts
