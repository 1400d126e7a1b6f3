"""`fit_forecaster`: a tight shape for each step of issue, and one beta for them all.

An episode's score is the largest, over the issues, of the beta that would have held its rest.
That is a fixed function of one episode, so its conformal rank covers all issues together, with
no division of delta among them.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mdp_guarantees.bands.inputs import inputs_of_episodes
from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.tight import LEAST_TRAINING, fit_tight
from mdp_guarantees.episodes.behavior import Behavior, BehaviorLike
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.errors import TooFewError, check_count
from mdp_guarantees.operations.forecast.forecaster import Forecaster
from mdp_guarantees.operations.forecast.stages import Situation, Stage
from mdp_guarantees.operations.unfinished import check_knowable
from mdp_guarantees.parallel import worker_count
from mdp_guarantees.stats.levels import warn_if_inverted
from mdp_guarantees.stats.ranks import conformal_threshold, describe_level, samples_needed

MAX_REISSUES = 50
_CALIBRATION_SHARE = 0.3
# Of the other episodes, these set the stages' scales and train no shape.
_BALANCE_SHARE, _MOST_BALANCE = 0.15, 1000


def fit_forecaster(
    episodes: Episodes,
    *,
    steps: Iterable[int] | int,
    behavior: BehaviorLike = "cumulative_reward",
    delta: float = 0.1,
    confidence: float | None = 0.95,
    side: Side = "both",
    bounds: Any = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> Forecaster:
    """Fit bands for the rest of an episode, issued at the start and after each of `steps`.

    With probability 1 - delta a new episode stays inside all of them. The probability is over a
    start drawn like those of `episodes` and over the randomness of env and policy; it is not a
    promise about one start, nor about one state reached. The other arguments are as in `fit`.

    Raises:
        TooFewError: If the episodes are too few for the guarantee.
    """
    spec = BandSpec(method="tight", delta=delta, confidence=confidence, side=side)
    warn_if_inverted("delta", spec.delta, spec.confidence)
    episodes, chosen = as_episodes(episodes), Behavior.parse(behavior)
    issues, jobs = _check_steps(steps, episodes.horizon), worker_count(n_jobs)
    inputs = inputs_of_episodes(episodes, chosen, bounds=bounds)
    sample = inputs.sample
    held_out, balance, train = _split(len(episodes), spec, check_count("seed", seed, least=0))
    check_knowable(chosen, episodes[train[:20]])

    def situation(step: int, rows: np.ndarray) -> Situation:
        if step == 0:
            return Situation.at_start(sample.starts[rows], episodes.horizon)
        return Situation.after(step, episodes[rows], chosen, episodes.horizon)

    def scores(stage: Stage, rows: np.ndarray) -> np.ndarray:
        return stage.scores(situation(stage.step, rows), sample.behaviors[rows])

    stages = [
        _fit_stage(step, situation(step, train), sample.behaviors[train], chosen, spec, seed, jobs)
        for step in issues
    ]
    scales = _scales([scores(stage, balance) for stage in stages], spec.delta)
    stages = [replace(stage, scale=scale) for stage, scale in zip(stages, scales, strict=True)]
    worst = np.max([scores(stage, held_out) for stage in stages], axis=0)
    return Forecaster(
        _spec=spec,
        _stages={stage.step: stage for stage in stages},
        _beta=float(conformal_threshold(worst, spec.delta, spec.confidence)),
        _bounds=sample.bounds,
        _card=replace(
            inputs.card,
            n_train=len(train) + len(balance),
            n_calibration=len(held_out),
            seed=int(seed),
        ),
    )


def _check_steps(steps: Any, horizon: int) -> list[int]:
    given = list(steps) if np.iterable(steps) and not isinstance(steps, str) else [steps]
    issues = sorted({0, *(check_count("steps", step, least=0) for step in given)})
    if len(issues) == 1 or issues[-1] >= horizon:
        raise ValueError(
            f"steps={steps!r:.80} must name at least one step after the start, and each must be "
            f"below the horizon of {horizon}, so that something is left to forecast."
        )
    check_count("The number of steps", len(issues) - 1, most=MAX_REISSUES)
    return issues


def _split(n: int, spec: BandSpec, seed: int) -> list[np.ndarray]:
    """Return the rows that calibrate, that balance the stages, and that train."""
    needed, rest = samples_needed(spec.delta, spec.confidence), 2 * LEAST_TRAINING
    if n < needed + rest:
        raise TooFewError(
            f"A forecaster with {describe_level(spec.delta, spec.confidence)} needs at least "
            f"{needed} calibration episodes and {rest} to train on, {needed + rest} in all; got "
            f"{n}. Collect more or raise delta.",
            needed + rest,
        )
    n_calibration = max(needed, int(_CALIBRATION_SHARE * n))
    n_balance = min(max(1, int(_BALANCE_SHARE * (n - n_calibration))), _MOST_BALANCE)
    order = np.random.default_rng(seed).permutation(n)
    return np.split(order, [n_calibration, n_calibration + n_balance])


def _fit_stage(
    step: int,
    situation: Situation,
    behaviors: np.ndarray,
    behavior: Behavior,
    spec: BandSpec,
    seed: int,
    n_jobs: int,
) -> Stage:
    if (count := int(situation.running.sum())) < LEAST_TRAINING:
        raise TooFewError(
            f"Only {count} training episodes are still running after step {step}, and a forecast "
            f"from there needs {LEAST_TRAINING}. Choose an earlier step or collect more.",
            LEAST_TRAINING,
        )
    rest = behaviors[situation.running, step:]
    changes = rest - situation.values[situation.running, step - 1, None]
    relative = step > 0 and bool(
        behavior.name == "cumulative_reward" or changes.var(axis=0).sum() < rest.var(axis=0).sum()
    )
    (shape,) = fit_tight(
        situation.features,
        changes if relative else rest,
        deltas=[spec.delta],
        side=spec.side,
        seed=seed,
        n_jobs=n_jobs,
    )
    return Stage(step, shape, relative, 1.0)


def _scales(scores: list[np.ndarray], delta: float) -> list[float]:
    """Return units in which each stage's running episodes miss about equally often."""
    level = 1 - delta / len(scores)
    running = [stage[np.isfinite(stage)] for stage in scores]
    sizes = np.array([np.quantile(stage, level) if len(stage) else np.nan for stage in running])
    largest = np.nanmax(sizes)
    if not largest > 0:
        return [1.0] * len(scores)
    return np.maximum(np.nan_to_num(sizes / largest, nan=1.0), 0.1).tolist()
