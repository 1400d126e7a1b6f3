"""Open-category detection: alarm on kinds never seen, with a bound on how many are missed.

The thresholds, the theorem and `NeighborScorer` import no scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mdp_guarantees.novelty.neighbors import NeighborScorer
from mdp_guarantees.novelty.results import AlarmThreshold, FractionEstimate
from mdp_guarantees.novelty.theorem import certified_recall, sample_size
from mdp_guarantees.novelty.thresholds import false_alarm_threshold, missed_alarm_threshold

if TYPE_CHECKING:
    from mdp_guarantees.novelty.detector import OpenCategoryDetector
    from mdp_guarantees.novelty.fraction import estimate_alien_fraction

__all__ = [
    "AlarmThreshold",
    "FractionEstimate",
    "NeighborScorer",
    "OpenCategoryDetector",
    "certified_recall",
    "estimate_alien_fraction",
    "false_alarm_threshold",
    "missed_alarm_threshold",
    "sample_size",
]

_NEED_SCIKIT_LEARN = {"OpenCategoryDetector": "detector", "estimate_alien_fraction": "fraction"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_SCIKIT_LEARN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_NEED_SCIKIT_LEARN[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
