"""Quantile regression forests, frozen to plain arrays. Only fitting imports scikit-learn."""

from mdp_guarantees.trees.forests.fitting import check_forest_size, fit_forest
from mdp_guarantees.trees.forests.forest import KINDS, Forest, Kind, forest_from_arrays

__all__ = ["KINDS", "Forest", "Kind", "check_forest_size", "fit_forest", "forest_from_arrays"]
