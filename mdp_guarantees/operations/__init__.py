"""Deciding before a run and watching during it: gate, monitor, forecasts and drift."""
