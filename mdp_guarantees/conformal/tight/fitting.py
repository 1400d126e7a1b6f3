"""Fitting the shape of a tight band: learn its parts, then weigh them on held-out episodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mdp_guarantees.conformal.envelope import Side
from mdp_guarantees.conformal.tight.blending import blend_centres, blend_reaches
from mdp_guarantees.conformal.tight.effect import find_effect
from mdp_guarantees.conformal.tight.learnt import LearntFit, fit_learnt
from mdp_guarantees.conformal.tight.shape import TightShape
from mdp_guarantees.conformal.tight.simulator import Guide, Simulated
from mdp_guarantees.conformal.tight.trend import fit_trend, tame
from mdp_guarantees.conformal.tight.units import MAX_UNITS, Units
from mdp_guarantees.trees.arrays import as_starts

# For the centre from real episodes, the simulator's, and the simulator's corrected. The less a
# centre learnt from the real episodes, the less its record on them flatters it.
_LOG_PRIOR = (0.0, 1.0, -0.5)


def fit_tight(
    starts: np.ndarray,
    behaviors: np.ndarray,
    *,
    deltas: Sequence[float],
    side: Side,
    seed: int,
    n_jobs: int,
    simulated: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[TightShape, ...]:
    """Return one shape for each delta. The costly steps are done once for all of them.

    Args:
        starts: Finite, shape (n_episodes, n_features), with at least two episodes. None of
            them may be used for calibration.
        behaviors: Finite, shape (n_episodes, horizon).
        deltas: The chances of a miss at which the bands should be narrow.
        side: Which edges the bands have.
        seed: Fixes the result, whatever `n_jobs` is.
        n_jobs: Threads to use; -1 is all cores.
        simulated: Starts and behaviours from a simulator, in the same form.
    """
    learn = partial(fit_learnt, deltas=deltas, side=side, seed=seed, n_jobs=n_jobs)
    fits = learn(starts, behaviors)
    if simulated is None:
        return tuple(_alone(fit, side)[0] for fit in fits)
    others = learn(as_starts(simulated[0], starts.shape[1]), simulated[1])
    return tuple(
        _guided(fit, other, len(simulated[1]), side, seed, n_jobs)
        for fit, other in zip(fits, others, strict=True)
    )


def _alone(fit: LearntFit, side: Side) -> tuple[TightShape, float]:
    """Return the shape from real episodes alone, and its held-out width."""
    centre, cost = fit.held_out[:, 0], fit.units.cost
    summary = np.column_stack([centre @ cost, np.zeros(len(centre))])
    learnt = [fit.held_out[:, 1:]]
    reaches = blend_reaches(fit.curves, centre, learnt, summary, cost, delta=fit.delta, side=side)
    weighted = fit.learnt.weighted(1, reaches.weights[0])
    return TightShape(side, fit.units, weighted, reaches.plain), reaches.width


def _guided(
    fit: LearntFit, other: LearntFit, n_simulated: int, side: Side, seed: int, n_jobs: int
) -> TightShape:
    """Correct the `other` fit, a simulator's, on the real episodes, and weigh it against theirs."""
    units, real = fit.units, fit.curves
    with np.errstate(over="ignore"):
        ratio = np.clip(other.units.unit / units.unit, 1 / MAX_UNITS, MAX_UNITS)
    simulator = Simulated(other.learnt, Units(units.measure(other.units.origin), ratio))
    predicted = simulator.predict(fit.starts)
    summary, gaps = units.summarise(predicted), real - predicted[:, 0]
    correction, _, corrections = fit_trend(
        np.hstack([fit.starts, summary]), tame(gaps), rng=np.random.default_rng(seed), n_jobs=n_jobs
    )

    errors = np.array([real - fit.held_out[:, 0], gaps, gaps - corrections])
    own, raw, corrected = shares = blend_centres(errors, units.cost, _LOG_PRIOR)
    centre = real - np.tensordot(shares, errors, 1)
    summary[:, 0] = centre @ units.cost
    learnt = [fit.held_out[:, 1:], predicted[:, 1:]]
    # Few episodes show that a centre is wrong long before they show it of a reach.
    credit = (raw + corrected) ** 3
    reaches = blend_reaches(
        real, centre, learnt, summary, units.cost, delta=fit.delta, side=side, credit=credit
    )

    simulated_gaps = (other.curves - other.held_out[:, 0]) * ratio
    width_ratio = reaches.width / _alone(fit, side)[1]
    guide = Guide(
        simulator,
        np.array([raw + corrected, reaches.weights[1]]),
        replace(correction, basis=correction.basis * corrected),
        find_effect(gaps, simulated_gaps, units.unit, n_simulated, width_ratio),
    )
    weighted = fit.learnt.weighted(own, reaches.weights[0])
    return TightShape(side, units, weighted, reaches.plain, guide)
