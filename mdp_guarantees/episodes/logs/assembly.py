"""From a `Log` to `Episodes`: features, a horizon, ids, and what a user should be warned of."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mdp_guarantees.envs.spaces import MAX_COLUMNS, NeedsFeaturesError, SpaceDomain
from mdp_guarantees.episodes.features import Encoder, apply_features, check_finite, stack_rows
from mdp_guarantees.episodes.logs.exchangeability import chaining, trend
from mdp_guarantees.episodes.logs.identity import episode_ids
from mdp_guarantees.episodes.logs.log import Log
from mdp_guarantees.episodes.record import Episodes, check_size
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import warn
from mdp_guarantees.files.references import name_of

_KEPT_BYTES = 2**30
_WATCHED_VALUES = 20


@np.errstate(over="ignore")  # Huge values become infinite in single precision.
def assemble(
    path: str, log: Log, kept: range, horizon: int | None, features: Callable[[Any], Any] | None
) -> Episodes:
    """Pad or cut the `kept` episodes to `horizon`, by default the length of the longest."""
    rows = slice(kept.start, kept.stop)
    n, longest = len(kept), int(log.lengths[rows].max())
    horizon = longest if horizon is None else horizon
    check_size(n, horizon)
    _check_rewards(path, log)
    encoder, starts = _encode(path, log, features)
    recorded = starts if log.domain is None else log.observations[log.firsts].astype(float)
    ids, originals = episode_ids(log, recorded)  # Of the whole log, so that stretches agree.
    log, starts, recorded, ids = log.take(kept), starts[rows], recorded[rows], ids[rows]
    copies = n - len(np.unique(originals[rows]))
    doubts = [doubt for doubt in (log.caveat, *_doubts(log, recorded, copies)) if doubt]
    for doubt in doubts:
        warn(f"{path}: {doubt}")
    if log.step_limit and longest > log.step_limit:
        warn(
            f"{path} states a step limit of {log.step_limit:,}, but has an episode of {longest:,} "
            "steps. No step was dropped for that; check that episodes were not joined."
        )

    lengths = np.minimum(log.lengths, horizon)
    live = np.arange(horizon) < lengths[:, None]

    def padded(values: np.ndarray, hold: bool = False) -> np.ndarray:
        if len(values) == live.size and live.all():
            return values.reshape(n, horizon, *values.shape[1:])
        rows = values[log.firsts[:, None] + np.minimum(np.arange(horizon), lengths[:, None] - 1)]
        if not hold:
            rows[~live] = 0
        return rows

    dtype = encoder.domain.dtype
    step_bytes = recorded.shape[1] * np.dtype(dtype).itemsize
    keeps_steps = log.domain is not None and n * horizon * step_bytes <= _KEPT_BYTES
    if keeps_steps:
        observations: np.ndarray = np.empty((n, horizon + 1, recorded.shape[1]), dtype)
        observations[:, :-1] = padded(log.observations, hold=True)
        observations[:, -1] = _after(log, lengths)
        np.copyto(observations[:, :-1], observations[:, -1:].copy(), where=~live[:, :, None])
    else:
        observations = recorded[:, None].astype(dtype)
    actions = log.actions
    if actions is not None and n * horizon * actions.shape[1] * 4 > _KEPT_BYTES:
        actions = None
    return Episodes(
        starts=starts,
        rewards=padded(log.rewards),
        lengths=lengths,
        terminated=log.terminated & (log.lengths <= horizon),
        observations=observations,
        ids=ids,
        source=Source(
            env=path, encoder=encoder, env_id=log.env_id, logged=True, note=" ".join(doubts)
        ),
        actions=None if actions is None else padded(actions.astype(np.float32)),
        infos={key: padded(values, hold=True) for key, values in log.infos.items()},
    )


def _check_rewards(path: str, log: Log) -> None:
    if (wrong := ~np.isfinite(log.rewards)).any():
        index = wrong.argmax()
        episode = np.searchsorted(log.firsts, index, side="right") - 1
        found = "NaN" if np.isnan(log.rewards[index]) else log.rewards[index]
        raise ValueError(
            f"{path}: episode {episode} has a reward of {found} at step "
            f"{index - log.firsts[episode] + 1}. Every reward must be finite: correct it there."
        )


def _encode(
    path: str, log: Log, features: Callable[[Any], Any] | None
) -> tuple[Encoder, np.ndarray]:
    if features is not None:
        name = name_of(features)
        raw = map(log.raw_start, range(len(log.lengths)))
        starts = stack_rows([apply_features(features, name, start) for start in raw], name)
        names = [f"feature_{index}" for index in range(starts.shape[1])]
        domain = log.domain or SpaceDomain.of_columns(names)
        encoder = Encoder(domain, features, name, records_features=log.domain is None)
    elif log.domain is not None:
        encoder = Encoder(log.domain)
        try:
            starts = log.domain.features(log.observations[log.firsts].astype(log.domain.dtype))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    else:
        raise NeedsFeaturesError(
            f"The observations in {path} are images, text or over {MAX_COLUMNS:,} numbers, which "
            "a forest cannot use as they are. Give a features function that turns an observation "
            "into a few numbers: features=, or --features file.py:name."
        )
    check_finite(f"The starts in {path}", starts, "feature", first=0)
    return encoder, starts


def _after(log: Log, lengths: np.ndarray) -> np.ndarray:
    """Return the observation (n, k) after this many steps of each episode."""
    rows = log.observations[np.minimum(log.firsts + lengths, log.lasts)].astype(float)
    ended = lengths == log.lengths
    rows[ended] = np.nan if log.finals is None else log.finals[ended]
    return rows


def _doubts(log: Log, starts: np.ndarray, copies: int) -> list[str]:
    doubts = []
    if log.domain is not None:
        ends = log.observations[log.lasts] if log.finals is None else log.finals
        doubts.append(chaining(starts, ends.astype(float)))
    names = log.domain.observation_names[:_WATCHED_VALUES] if log.domain else []
    series = {f"start value of {name}": starts[:, i] for i, name in enumerate(names)}
    with np.errstate(over="ignore", invalid="ignore"):
        returns = np.add.reduceat(log.rewards, log.firsts)
        doubts.append(trend(returns, {"length": log.lengths, **series}))
    if copies:
        doubts.append(
            f"{copies:,} episode(s) repeat an earlier stretch of the log, start for start, so "
            "they are not independent and the guarantee may not hold. Remove the copies."
        )
    return doubts
