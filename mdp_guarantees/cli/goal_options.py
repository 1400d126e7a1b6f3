"""The flags that say what counts as success, for any command that takes a goal."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

Limit = Annotated[float | None, Parameter(allow_leading_hyphen=True)]


@Parameter(name="*", group=Group("What counts as success", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class GoalOptions:
    """Limits on a behaviour; with neither, the success flag.

    Args:
        at_least: The lowest value of the behaviour that counts as success. With neither limit,
            success is the episodes' own flag.
        at_most: The highest.
        when: Judge the value at the `end`, or `throughout`.
    """

    at_least: Limit = None
    at_most: Limit = None
    when: Literal["end", "throughout"] = "end"
