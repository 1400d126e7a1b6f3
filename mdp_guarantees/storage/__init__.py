"""The stored format: its keys, a version for each kind, and migrations."""
