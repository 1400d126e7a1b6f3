"""Coverage on held-out episodes."""
