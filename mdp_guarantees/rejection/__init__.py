"""Let a classifier say "I don't know": thresholds, rejectors and conformal prediction sets.

Every rejector reports in one way: `predict(X)` is its best label for each row, and `accepts(X)`
is False for the rows that it rejects. Names load on first use, so the functions on arrays
import no scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdp_guarantees.rejection.curve import RiskCurve, risk_curve
    from mdp_guarantees.rejection.thresholds import RiskThreshold, risk_threshold

__all__ = ["RiskCurve", "RiskThreshold", "risk_curve", "risk_threshold"]

_MODULES = {
    "RiskCurve": "curve",
    "RiskThreshold": "thresholds",
    "risk_curve": "curve",
    "risk_threshold": "thresholds",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
