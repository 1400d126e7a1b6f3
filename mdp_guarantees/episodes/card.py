"""The model card: what something was fitted on, when, and with which versions."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from mdp_guarantees.envs.words import split_name
from mdp_guarantees.episodes.features import Encoder, as_starts
from mdp_guarantees.episodes.record import Episode, Episodes, as_episodes
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import warn
from mdp_guarantees.version import __version__

_LIBRARIES = ("numpy", "scipy", "gymnasium", "scikit-learn", "quantile-forest", "numba")


@cache
def versions() -> dict[str, str]:
    """Return the versions of this package, Python and the libraries that shape results."""
    own = {"mdp-guarantees": __version__, "python": platform.python_version()}
    return own | {library: metadata.version(library) for library in _LIBRARIES}


@dataclass(frozen=True, kw_only=True, eq=False)
class Card:
    """The record of a fit.

    Attributes:
        source: The env and policy, or None for a fit on plain arrays.
        episode_ids: The episodes that the fit saw, which may not be used to check it.
        notes: Things that a reader of the results should know.
    """

    source: Source | None
    n_features: int
    n_train: int
    n_calibration: int
    seed: int
    episode_ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64), repr=False)
    notes: tuple[str, ...] = ()
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: Mapping[str, str] = field(default_factory=lambda: dict(versions()))

    @property
    def encoder(self) -> Encoder | None:
        """The mapping from observation to features, if there is one."""
        return self.source.encoder if self.source else None

    def describe(self) -> dict[str, Any]:
        """Return the stored form of all but `episode_ids`."""
        plain = {name: value for name, value in vars(self).items() if name != "episode_ids"}
        return plain | {"source": self.source and self.source.describe()}

    @classmethod
    def rebuild(
        cls,
        description: Mapping[str, Any],
        episode_ids: np.ndarray,
        features: Callable[[Any], Any] | str | None = None,
    ) -> "Card":
        """Undo `describe`."""
        counts = ("n_features", "n_train", "n_calibration", "seed")
        return cls(
            source=Source.rebuild(description["source"], features)
            if description["source"]
            else None,
            episode_ids=episode_ids.astype(np.uint64, casting="equiv").ravel(),
            notes=tuple(map(str, description["notes"])),
            created=str(description["created"]),
            versions={str(name): str(number) for name, number in description["versions"].items()},
            **{name: description[name].__index__() for name in counts},
        )

    def starts(self, starts: Any) -> np.ndarray:
        """Return this fit's features for features, raw observations, typed starts or episodes."""
        if isinstance(starts, Episode | Episodes):
            starts = self._features_of(as_episodes(starts))
        return as_starts(starts, self.encoder, self.n_features)

    def check_held_out(self, episodes: Episodes) -> bool:
        """Refuse episodes that the fit saw. Warn of another env or policy, and say if it did."""
        shared = int(np.isin(episodes.ids, self.episode_ids).sum())
        if shared:
            raise ValueError(
                f"{shared:,} of these {len(episodes):,} episodes overlap those that the model was "
                "fitted on, so they cannot check it. Use held-out episodes: episodes.split(), "
                "another seed, or another log."
            )
        return self.source is not None and self.source.warn_if_other(episodes.source)

    def _features_of(self, episodes: Episodes) -> np.ndarray:
        own, other = self.encoder, episodes.source.encoder
        if own is None:
            return episodes.starts
        if own.function_name is None and not other.records_features:
            return own.domain.features(self._observations(episodes)[:, 0])
        if own.function_name is None or other.function_name is None:
            raise ValueError(
                f"The model's start features come from {own.function_name or 'the observation'}, "
                f"and these episodes' from {other.function_name or 'the observation'}. Collect or "
                "read them with the model's features= (--features)."
            )
        wanted, given = own.domain.observation_names, other.domain.observation_names
        if wanted != given and own.domain.word_columns and other.domain.word_columns:
            # The function takes indicators, which must be those of the fit.
            return own.starts(list(self._observations(episodes)[:, 0]))
        if wanted != given and sorted(wanted) == sorted(given):
            raise ValueError(
                f"{own.function_name} was given the columns {', '.join(wanted[:20])} in the fit, "
                "and these episodes have them in another order. Name them in that order, with "
                "columns= (--column obs=...)."
            )
        if own.function_name.rpartition(":")[2] != other.function_name.rpartition(":")[2]:
            warn(
                f"The model's start features come from {own.function_name}, and these episodes' "
                f"from {other.function_name}. The guarantee holds only if the two compute the same."
            )
        return episodes.starts

    def aligned(self, episodes: Episodes) -> Episodes:
        """Return the episodes with their observations named and ordered as in this fit."""
        source = replace(episodes.source, encoder=self.encoder or episodes.source.encoder)
        return replace(episodes, observations=self._observations(episodes), source=source)

    def _observations(self, episodes: Episodes) -> np.ndarray:
        if self.source is None:
            return episodes.observations
        own, other = self.source.encoder.domain, episodes.source.encoder.domain
        wanted, given = own.observation_names, other.observation_names
        # A word that these episodes never hold has an indicator of 0.
        absent = [
            name
            for name in wanted
            if name not in given
            and split_name(name)[0] in {*own.word_columns} & {*other.word_columns}
        ]
        if wanted != given and set(wanted) <= {*given, *absent}:
            new = [n for n in given if n not in wanted and split_name(n)[0] in own.word_columns]
            if new:
                warn(
                    f"The fit never saw {', '.join(new[:20])}. If such starts are more than rare, "
                    "the guarantee does not carry over: refit with them."
                )
            places = [0 if name in absent else given.index(name) for name in wanted]
            observations = episodes.observations[:, :, places]
            observations[:, :, np.isin(wanted, absent)] = 0
            return observations
        both_named = self.source.logged and episodes.source.logged
        if len(wanted) != len(given) or (both_named and wanted != given):
            raise ValueError(
                f"The model observes {', '.join(own.start_columns[:20])}, but these episodes hold "
                f"{', '.join(other.start_columns[:20])}. Use episodes of {self.source.env}."
            )
        return episodes.observations
