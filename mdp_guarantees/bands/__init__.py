"""Whole-trajectory bands: forests, conformal methods, the model and its file."""
