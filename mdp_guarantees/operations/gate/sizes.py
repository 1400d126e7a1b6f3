"""How many episodes a gate needs, and how many of them train. Counts alone decide."""

from mdp_guarantees.stats.ranks import samples_needed

LEAST_TRAINING = 20


def episodes_needed(risk: float, confidence: float | None) -> int:
    """Return the fewest episodes for a gate. With just so many, no calibration start may fail."""
    return samples_needed(risk, confidence) + LEAST_TRAINING
