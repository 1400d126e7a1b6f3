"""Probabilities that users type: checked, made exact and put into words."""

from fractions import Fraction
from numbers import Real

from mdp_guarantees.errors import warn


def check_probability(name: str, value: object) -> float:
    """Return `value` as a float strictly between 0 and 1; a percentage is named as such."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f"{name}={value!r} must be a number between 0 and 1, such as 0.1.")
    number = float(value)
    if not 0 < number < 1:
        hint = f" For {number:g}%, write {number / 100:g}." if 1 < number < 100 else ""
        raise ValueError(f"{name}={number:g} must lie strictly between 0 and 1.{hint}")
    return number


def warn_if_inverted(name: str, failure: float, confidence: float | None) -> None:
    """Warn of a chance of failure over a half, or a confidence under it: nearly always a slip."""
    if failure > 0.5:
        warn(
            f"{name}={failure:g} lets {percent(failure)} of episodes fail. For a promise about "
            f"{percent(failure)} of them, write {float(1 - exact(failure)):g}."
        )
    if confidence is not None and confidence < 0.5:
        warn(
            f"With confidence={confidence:g} the promise may be false more often than true. The "
            "usual confidence is 0.95."
        )


def exact(value: float | Fraction) -> Fraction:
    """Return the decimal that was typed: 0.18 is 9/50, not the binary float nearest to it."""
    return value if isinstance(value, Fraction) else Fraction(repr(float(value)))


def percent(share: float) -> str:
    """Spell a level without rounding it up to a stronger promise: 0.9 is 90%, 0.999 is 99.9%."""
    return f"{100 * share:.10g}%"
