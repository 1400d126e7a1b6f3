"""Guarantees on what a fixed policy will do."""
