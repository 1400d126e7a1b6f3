"""Exact conformal ranks and binomial bounds, written once and used by all."""
