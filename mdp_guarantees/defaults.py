"""Defaults that code must be able to tell from the same value typed by a user."""


class _Default(str):
    """Equal to its text, and never the same object as what a caller passes."""


#: The talk's method. Where it cannot do what was asked and the user chose none, another stands in.
DEFAULT_METHOD: str = _Default("scaled-sd")
#: The return so far. In `run` and `study`, the observation stands in where a log has no rewards.
DEFAULT_BEHAVIOR: str = _Default("cumulative_reward")
