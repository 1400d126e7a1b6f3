"""Coverage on held-out episodes, for one model or a whole study."""
