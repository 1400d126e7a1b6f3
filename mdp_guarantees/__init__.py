"""Say what a fixed policy will do from a start, whether to let it, and when it stops behaving.

Importing the package registers its envs with Gymnasium. Each name below loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mdp_guarantees.envs.registration import register_envs as _register_envs
from mdp_guarantees.errors import GuaranteeWarning, TooFewError
from mdp_guarantees.version import __version__

_HOMES = {
    "collect": "episodes.collection",
    "Episode": "episodes.record",
    "Episodes": "episodes.record",
    "read_episodes": "episodes.reading",
    "fit": "bands.fitting",
    "fit_arrays": "bands.fitting",
    "Band": "bands.envelope",
    "Model": "bands.model",
    "load": "operations.loading",
    "evaluate": "evaluation.coverage",
    "Coverage": "evaluation.coverage",
    "evaluate_arrays": "evaluation.coverage",
    "study": "report.study",
    "Study": "evaluation.study.results",
    "plot_fan": "report.fans",
    "fit_gate": "operations.gate_fitting",
    "Gate": "operations.gate",
    "Decision": "operations.gate",
    "Monitor": "operations.monitor",
    "Watcher": "operations.watcher",
    "Status": "operations.status",
    "Alarm": "operations.status",
    "DriftDetector": "operations.drift",
    "fit_forecaster": "operations.forecast_fitting",
    "Forecaster": "operations.forecaster",
    "plot_forecast": "report.forecast",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


_register_envs()
