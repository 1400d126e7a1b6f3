"""Episodes: the record, and the ways to collect or read it."""
