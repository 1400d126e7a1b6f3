"""One run: every method fitted on the same episodes, and measured on the same held-out ones."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mdp_guarantees.bands.calibrated import predict_together
from mdp_guarantees.bands.fitting import sample_of_episodes
from mdp_guarantees.bands.model import Model
from mdp_guarantees.bands.training import fit_models
from mdp_guarantees.conformal.spec import AVERAGE_OVER_STARTS, METHODS, BandSpec
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.errors import TooFewError
from mdp_guarantees.evaluation.coverage import Coverage, measure
from mdp_guarantees.evaluation.sizes import Sizes
from mdp_guarantees.trees.forests import Kind


@dataclass(frozen=True)
class Comparison:
    """The chosen model, and each method's result.

    Attributes:
        results: For each method its coverage, or the calibration episodes that it would need,
            or None if no episode could be held out.
    """

    model: Model
    results: dict[str, Coverage | int | None]
    test: Episodes

    @property
    def coverage(self) -> Coverage | None:
        """The chosen method's result."""
        result = self.results[self.model.method]
        return result if isinstance(result, Coverage) else None

    def describe(self) -> dict[str, Any]:
        """Return the content of results.json."""
        return {
            "method": self.model.method,
            "promise": self.model.promise,
            "notes": [AVERAGE_OVER_STARTS, *self.model.notes],
            "n_test": len(self.test),
            "methods": {name: describe_result(result) for name, result in self.results.items()},
            "card": self.model.card,
        }


def describe_result(result: Coverage | int | None) -> dict[str, Any]:
    """Return one method's entry in results.json."""
    if not isinstance(result, Coverage):
        return {
            "coverage": None,
            "coverage_interval": None,
            "mean_width": None,
            "episodes_needed": result,
            "verdict": f"needs {result:,} calibration episodes" if result else "not checked",
        }
    plain = asdict(result)
    return {"coverage": plain.pop("rate"), "coverage_interval": plain.pop("interval"), **plain}


def compare_methods(
    episodes: Episodes,
    sizes: Sizes,
    spec: BandSpec,
    *,
    confidence: float | None,
    behavior: Behavior,
    bounds: Any,
    groups: Any,
    forest: Kind,
    seed: int,
    n_jobs: int,
) -> Comparison:
    """Split `episodes` at random. Only the method of `spec` may fail for want of episodes."""
    everything = sample_of_episodes(episodes, behavior, bounds, groups)
    place = np.random.default_rng([seed, 1]).permutation(len(episodes))
    tested = place < sizes.n_test
    sample, test = everything.take(~tested & (place < sizes.total)), everything.take(tested)
    specs = [replace(spec, method=method, confidence=confidence) for method in METHODS]
    fits = fit_models(
        sample, specs, n_calibration=sizes.n_calibration, forest=forest, seed=seed, n_jobs=n_jobs
    )
    chosen = fits[METHODS.index(spec.method)]
    if isinstance(chosen, TooFewError):
        raise chosen
    results: dict[str, Coverage | int | None] = {
        method: fit.needed if isinstance(fit, TooFewError) else None
        for method, fit in zip(METHODS, fits, strict=True)
    }
    models = [fit for fit in fits if not isinstance(fit, TooFewError)] if sizes.n_test else []
    bands = predict_together([(model, spec.delta) for model in models], test.starts, None, n_jobs)
    for model, band in zip(models, bands, strict=True):
        results[model.spec.method] = measure(model, band, test.starts, test.behaviors)
    return Comparison(Model(chosen), results, episodes[tested])
