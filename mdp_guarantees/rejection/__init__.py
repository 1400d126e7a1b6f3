"""Let a classifier say "I don't know": thresholds, rejectors and conformal prediction sets.

Every rejector reports in one way: `predict(X)` is its best label for each row, and `accepts(X)`
is False for the rows that it rejects. Names load on first use, so the functions on arrays
import no scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mdp_guarantees.rejection.cascade import ConformalCascade
    from mdp_guarantees.rejection.chow import ChowRejector
    from mdp_guarantees.rejection.cost_rejectors import CostRejector, OneVsRestRejector
    from mdp_guarantees.rejection.costs import CostThresholds, cost_thresholds
    from mdp_guarantees.rejection.curve import RiskCurve, risk_curve
    from mdp_guarantees.rejection.full import FullConformalClassifier
    from mdp_guarantees.rejection.inductive import ConformalClassifier
    from mdp_guarantees.rejection.risk_rejector import RiskRejector
    from mdp_guarantees.rejection.selective_net import SelectiveNet
    from mdp_guarantees.rejection.svm import CHRSVM, DoubleHingeSVM
    from mdp_guarantees.rejection.thresholds import RiskThreshold, risk_threshold

__all__ = [
    "CHRSVM",
    "ChowRejector",
    "ConformalCascade",
    "ConformalClassifier",
    "CostRejector",
    "CostThresholds",
    "DoubleHingeSVM",
    "FullConformalClassifier",
    "OneVsRestRejector",
    "RiskCurve",
    "RiskRejector",
    "RiskThreshold",
    "SelectiveNet",
    "cost_thresholds",
    "risk_curve",
    "risk_threshold",
]

_MODULES = {
    "CHRSVM": "svm",
    "ChowRejector": "chow",
    "ConformalCascade": "cascade",
    "ConformalClassifier": "inductive",
    "CostRejector": "cost_rejectors",
    "CostThresholds": "costs",
    "DoubleHingeSVM": "svm",
    "FullConformalClassifier": "full",
    "OneVsRestRejector": "cost_rejectors",
    "RiskCurve": "curve",
    "RiskRejector": "risk_rejector",
    "RiskThreshold": "thresholds",
    "SelectiveNet": "selective_net",
    "cost_thresholds": "costs",
    "risk_curve": "curve",
    "risk_threshold": "thresholds",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
