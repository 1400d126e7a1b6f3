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
from mdp_guarantees.conformal.tight.units import MAX_UNITS, Units, step_units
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
    units = step_units(behaviors)
    curves = units.measure(behaviors)
    fits = learn(starts, curves, units.cost)
    if simulated is None:
        return tuple(
            _alone(curves, fit, units, delta, side)[0]
            for delta, fit in zip(deltas, fits, strict=True)
        )
    own_units = step_units(simulated[1])
    own_curves = own_units.measure(simulated[1])
    simulator_fits = learn(as_starts(simulated[0], starts.shape[1]), own_curves, own_units.cost)
    with np.errstate(over="ignore"):
        ratio = np.clip(own_units.unit / units.unit, 1 / MAX_UNITS, MAX_UNITS)
    converted = Units(units.measure(own_units.origin), ratio)

    shapes = []
    for delta, fit, other in zip(deltas, fits, simulator_fits, strict=True):
        simulator = Simulated(other.learnt, converted)
        real, known = curves[fit.rows], as_starts(starts[fit.rows], starts.shape[1])
        predicted = simulator.predict(known)
        summary, gaps = units.summarise(predicted), real - predicted[:, 0]
        correction, _, corrections = fit_trend(
            np.hstack([known, summary]), tame(gaps), rng=np.random.default_rng(seed), n_jobs=n_jobs
        )
        errors = np.array([real - fit.held_out[:, 0], gaps, gaps - corrections])
        own, raw, corrected = shares = blend_centres(errors, units.cost, _LOG_PRIOR)
        centre = real - np.tensordot(shares, errors, 1)
        summary[:, 0] = centre @ units.cost
        learnt = [fit.held_out[:, 1:], predicted[:, 1:]]
        reaches = blend_reaches(real, centre, learnt, summary, units.cost, delta=delta, side=side)

        width_ratio = reaches.width / _alone(curves, fit, units, delta, side)[1]
        own_gaps = (own_curves[other.rows] - other.held_out[:, 0]) * ratio
        guide = Guide(
            simulator,
            np.array([raw + corrected, reaches.weights[1]]),
            replace(correction, basis=correction.basis * corrected),
            find_effect(gaps, own_gaps, units.unit, len(own_curves), width_ratio),
        )
        weighted = fit.learnt.weighted(own, reaches.weights[0])
        shapes.append(TightShape(side, units, weighted, reaches.plain, guide))
    return tuple(shapes)


def _alone(
    curves: np.ndarray, fit: LearntFit, units: Units, delta: float, side: Side
) -> tuple[TightShape, float]:
    centre = fit.held_out[:, 0]
    summary = np.column_stack([centre @ units.cost, np.zeros(len(centre))])
    reaches = blend_reaches(
        curves[fit.rows], centre, [fit.held_out[:, 1:]], summary, units.cost, delta=delta, side=side
    )
    shape = TightShape(side, units, fit.learnt.weighted(1, reaches.weights[0]), reaches.plain)
    return shape, reaches.width
