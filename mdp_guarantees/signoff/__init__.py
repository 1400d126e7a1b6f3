"""Pass, fail or inconclusive: `check` and `compare`."""
