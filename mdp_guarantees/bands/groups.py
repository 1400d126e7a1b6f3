"""Groups of starts, within each of which a band is calibrated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mdp_guarantees.episodes.behavior import observation_column
from mdp_guarantees.episodes.features import Encoder
from mdp_guarantees.files.references import as_function, missing_function, name_of

SCENARIO, GIVEN, COLUMN = "scenario", "given labels", "obs:"
#: True, "obs:NAME", a function of a start's features or `file.py:name` of one, or labels.
GroupsLike = Callable[[np.ndarray], object] | ArrayLike | None


@dataclass(frozen=True)
class Grouping:
    """How a start gets its label.

    Attributes:
        rule: `SCENARIO`, `GIVEN`, "obs:NAME" for one value of the start, or "function NAME" for
            a user's function of a row of features.
    """

    rule: str
    function: Callable[[np.ndarray], object] | None = None

    @classmethod
    def parse(cls, groups: GroupsLike) -> "Grouping | None":
        """Read the `groups` argument: None, True, "obs:NAME", a function, its name, or labels."""
        if groups is None or groups is False:
            return None
        if groups is True or (isinstance(groups, str) and groups == SCENARIO):
            return cls(SCENARIO)
        if isinstance(groups, str) and groups.startswith(COLUMN):
            return cls(groups)
        if callable(groups) or isinstance(groups, str):
            function = as_function("groups", groups)
            return cls(f"function {name_of(function)}", function)
        return cls(GIVEN)

    @property
    def function_name(self) -> str | None:
        """The name of the user's function, if the rule is one."""
        return self.rule.removeprefix("function ") if self.rule.startswith("function ") else None

    def labels(
        self, starts: np.ndarray, encoder: Encoder | None, given: GroupsLike = None
    ) -> np.ndarray:
        """Return each start's label as text, shape (n,)."""
        labels: object
        if self.rule == SCENARIO:
            labels = encoder.groups(starts) if encoder else None
            if labels is None:
                raise ValueError(
                    "These starts have no built-in groups. Give groups= (--groups) one value of "
                    "the start, as obs:NAME; a function of its features, as file.py:name; or a "
                    "label for each episode."
                )
        elif self.rule == GIVEN:
            if given is None:
                raise ValueError(
                    "This band was calibrated within groups: pass their labels as groups=."
                )
            labels = given
        elif self.rule.startswith(COLUMN):
            if encoder is None or encoder.function_name:
                raise ValueError(
                    f"groups={self.rule!r} needs starts that are the observation itself. Give a "
                    "function of one start's features in its place."
                )
            names = encoder.domain.start_columns
            labels = encoder.domain.column(starts, names[observation_column(names, self.rule)])
        elif self.function is None:
            raise missing_function("groups", self.function_name)
        else:
            labels = [self.function(start) for start in starts]
        # Not converted if an array already: a float32 label would gain digits.
        labels = labels if isinstance(labels, np.ndarray) else np.array(labels, dtype=object)
        if labels.shape != (len(starts),):
            raise ValueError(
                f"groups must give one label for each of the {len(starts)} starts; got shape "
                f"{labels.shape}."
            )
        return np.array([_text(label) for label in labels], dtype=str)


def _text(label: object) -> str:
    """Spell 1 and 1.0 alike."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def group_index(labels: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Return each label's place in the sorted `names`; a group not among them is refused."""
    unseen = labels[~np.isin(labels, names)]
    if len(unseen):
        raise ValueError(
            f"The group {str(unseen[0])!r} had no calibration episode, so no band holds for it. "
            f"The groups are: {', '.join(names[:20])}. Refit with its episodes, or merge groups."
        )
    return np.searchsorted(names, labels)
