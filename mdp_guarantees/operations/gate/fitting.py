"""`fit_gate`: everything is chosen on training episodes, then tested once on the others."""

import math
from typing import Any

import numpy as np

from mdp_guarantees.episodes.behavior import BehaviorLike
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.goal import Goal, When
from mdp_guarantees.episodes.record import Episodes, as_episodes
from mdp_guarantees.errors import TooFewError, check_count, warn
from mdp_guarantees.novelty.inputs import check_rows
from mdp_guarantees.operations.gate.chance import fit_chance
from mdp_guarantees.operations.gate.familiarity import bound_false_alarms, bound_missed_alarms
from mdp_guarantees.operations.gate.gate import Gate
from mdp_guarantees.parallel import worker_count
from mdp_guarantees.rejection.thresholds import find_threshold
from mdp_guarantees.stats.levels import check_probability, percent, warn_if_inverted
from mdp_guarantees.stats.ranks import samples_needed

TRAINING_SHARE = 0.45
LEAST_TRAINING = 20
_MISS_RATE = 0.05
# Finer steps gain under 1% of starts, and leave more gates just over the risk.
_CANDIDATES = 80


def fit_gate(
    episodes: Episodes,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    when: When = "end",
    behavior: BehaviorLike = "cumulative_reward",
    risk: float = 0.1,
    confidence: float = 0.95,
    false_alarm_rate: float | None = None,
    deployment_starts: Any = None,
    alien_fraction: Any = None,
    miss_rate: float = _MISS_RATE,
    seed: int = 0,
    n_jobs: int = 1,
) -> Gate:
    """Learn from which starts the policy reaches a goal, so that few accepted starts fail.

    With probability `confidence` over the episodes, at most `risk` of the accepted starts fail.
    That is an average over starts drawn like those of `episodes`, which must be independent. If
    no set of starts can be shown to be that safe, the gate rejects all and a warning says why.

    Args:
        at_least: The lowest value of the behaviour that counts as success.
        at_most: The highest. Give either limit, or both.
        when: "end" judges the value after the last step, and "throughout" after every step.
        behavior: As in `fit`.
        false_alarm_rate: The most ordinary starts to flag as unfamiliar. By default 0.1%, or the
            least that the episodes allow.
        deployment_starts: Unlabelled starts, of which some are of new kinds. The check for
            unfamiliar starts then bounds how many of those it misses, instead of false alarms.
        alien_fraction: The share of new kinds among `deployment_starts`, or an upper bound.
        miss_rate: The share of new kinds that the check then aims to miss.

    Raises:
        TooFewError: If the episodes are too few for the guarantee.
    """
    check_options(
        at_least=at_least,
        at_most=at_most,
        when=when,
        risk=risk,
        confidence=confidence,
        false_alarm_rate=false_alarm_rate,
        deployment_starts=deployment_starts,
        alien_fraction=alien_fraction,
        miss_rate=miss_rate,
    )
    goal = Goal.parse(at_least=at_least, at_most=at_most, when=when, behavior=behavior)
    risk, confidence = float(risk), float(confidence)
    warn_if_inverted("risk", risk, confidence)
    episodes = as_episodes(episodes)
    n_train = _training_size(len(episodes), risk, confidence)
    starts, judged = check_rows("starts", episodes.starts), goal.judge(episodes)
    reached = judged.success
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    train, held_out = np.split(rng.permutation(len(episodes)), [n_train])
    card = Card.of(episodes, goal.behaviors, n_calibration=len(held_out), seed=seed)

    if deployment_starts is not None:
        mixture = card.starts(deployment_starts)
        if not len(mixture):
            raise ValueError("deployment_starts is empty. Give some starts, or leave it out.")
        check = bound_missed_alarms(starts[train], mixture, alien_fraction, miss_rate, confidence)
    else:
        try:
            check = bound_false_alarms(starts[train], false_alarm_rate, confidence)
        except TooFewError as error:
            total = math.ceil((error.needed + 1) / TRAINING_SHARE)
            raise TooFewError(
                f"false_alarm_rate={false_alarm_rate:g} at {confidence=:g} needs about {total:,} "
                f"episodes; got {len(episodes):,}. Collect more, or leave it out to get the least "
                "rate that they allow.",
                total,
            ) from None
    estimator, honest_chances = fit_chance(
        starts[train],
        reached[train],
        judged.margins[train],
        rng=rng,
        n_jobs=worker_count(n_jobs),
    )

    def scores(rows: np.ndarray) -> np.ndarray:
        return np.where(check.flags(starts[rows]), -np.inf, estimator.predict(starts[rows]))

    grid = threshold_sequence(
        scores(train), honest_chances, reached[train], len(held_out), risk, confidence
    )
    tested = scores(held_out)
    found = find_threshold(
        tested,
        reached[held_out],
        risk=risk,
        confidence=confidence,
        method="fixed-sequence",
        grid=grid,
    )
    if found.reason is not None:
        note = _why_closed(reached, reached[held_out][tested >= grid[0]], risk, confidence)
        warn(note)
        card = card.noting(note)
    return Gate(
        risk=risk,
        confidence=confidence,
        threshold=found.value,
        accept_rate=found.accept_rate,
        horizon=episodes.horizon,
        _goal=goal,
        _chance=estimator,
        _familiarity=check,
        _card=card,
    )


def threshold_sequence(
    scores: np.ndarray,
    chances: np.ndarray,
    reached: np.ndarray,
    n_calibration: int,
    risk: float,
    confidence: float,
) -> np.ndarray:
    """Return the thresholds to test, strictest first, from training episodes alone.

    Testing stops at the first failure, and a very strict threshold fails merely because it
    accepts too few starts to prove anything. So the sequence opens with the threshold that is
    likeliest to pass: the one whose expected risk is the most standard errors under the target.

    Args:
        scores: What the gate compares with a threshold, shape (n_train,).
        chances: Each episode's chance of success, estimated without it.
        reached: Whether it succeeded.
    """
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    # Steps grow as the noise in a count does, with its square root.
    places = (np.linspace(0, 1, _CANDIDATES) ** 2 * (len(scores) - 1)).astype(int)
    grid = np.unique(np.append(np.maximum(descending[places], 0), 0))[::-1]
    accepted = np.searchsorted(-descending, -grid, side="right")
    expected = accepted * n_calibration / len(scores)
    failures = np.maximum(np.cumsum(1 - chances[order]), np.cumsum(~reached[order]))
    room = (risk - failures[accepted - 1] / np.maximum(accepted, 1)) * np.sqrt(expected)
    enough = expected - 2 * np.sqrt(expected) >= samples_needed(risk, confidence)
    return grid[np.where(enough, room, -np.inf).argmax() :] if enough.any() else grid[-1:]


def _training_size(n_episodes: int, risk: float, confidence: float) -> int:
    needed = samples_needed(risk, confidence)
    if n_episodes < needed + LEAST_TRAINING:
        raise TooFewError(
            f"{risk=:g} at {confidence=:g} needs at least {needed:,} calibration episodes, even if "
            f"none fails, and {LEAST_TRAINING} to train on: {needed + LEAST_TRAINING:,} in all; "
            f"got {n_episodes:,}. Collect more or raise risk.",
            needed + LEAST_TRAINING,
        )
    return max(LEAST_TRAINING, min(int(TRAINING_SHARE * n_episodes), n_episodes - needed))


def check_options(**given: Any) -> None:
    """Refuse whichever of `fit_gate`'s options are wrong whatever the episodes are."""
    Goal(
        at_least=given.get("at_least"), at_most=given.get("at_most"), when=given.get("when", "end")
    )
    for name in given.keys() & {"risk", "confidence", "miss_rate"}:
        check_probability(name, given[name])
    rate, deployment_starts = given.get("false_alarm_rate"), given.get("deployment_starts")
    if rate is not None:
        check_probability("false_alarm_rate", rate)
    if (deployment_starts is None) != (given.get("alien_fraction") is None):
        raise ValueError(
            "deployment_starts and alien_fraction, the share of new kinds among them, go "
            "together. Give both or neither."
        )
    if deployment_starts is None and given.get("miss_rate", _MISS_RATE) != _MISS_RATE:
        raise ValueError("miss_rate needs deployment_starts. Give them too, or leave it out.")
    if deployment_starts is not None and rate is not None:
        raise ValueError(
            "One threshold bounds either false alarms or missed alarms. Give false_alarm_rate "
            "or deployment_starts, not both."
        )


def _why_closed(reached: np.ndarray, safest: np.ndarray, risk: float, confidence: float) -> str:
    fix = "Ease the goal, raise risk or collect more episodes."
    if safest.all() and reached.any():
        fix = "Those are too few to prove it: collect more episodes or raise risk."
    return (
        f"The gate rejects every start: a risk of {percent(risk)} could not be shown at "
        f"{percent(confidence)} confidence. Of the {len(safest):,} safest calibration starts, "
        f"{(~safest).sum():,} failed; of all starts, {(~reached).mean():.1%}. {fix}"
    )
