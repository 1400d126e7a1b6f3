"""Environments, and what the harness knows about each."""
