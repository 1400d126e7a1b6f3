"""The answer of a sign-off, and its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from mdp_guarantees.files.output import PathLike, to_json, write_text
from mdp_guarantees.signoff.question import Budget, Outcomes, Question, Result
from mdp_guarantees.signoff.wording import Subject, advice, headline


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Verdict:
    """Pass, fail or inconclusive. It is true only for a pass, and `str` says what was shown.

    Over independent episodes, a policy under the threshold passes, or one above it fails, with a
    chance of at most 1 - confidence.

    Attributes:
        interval: A lower and an upper bound on the true value, each with that same error.
        notes: What limits the claim, and every warning that the test gave.
    """

    interval: tuple[float, float]
    notes: tuple[str, ...]
    _question: Question
    _subject: Subject
    _outcomes: Outcomes
    _path: tuple[tuple[float, float], ...]

    @property
    def result(self) -> Result:
        """One of "pass", "fail" and "inconclusive"."""
        return self._question.result(*self.interval)

    @property
    def n_episodes(self) -> int:
        """The episodes that were read for each policy; the fewer, if they differ."""
        return min(map(len, self._outcomes))

    @property
    def estimate(self) -> float:
        """The observed success rate, or the candidate's figure minus the baseline's."""
        return self._question.estimate(self._outcomes)

    @property
    def episodes_needed(self) -> int | None:
        """If inconclusive, the `max_episodes` that a new test would need."""
        return self._budget.episodes if self.result == "inconclusive" else None

    def __bool__(self) -> bool:
        return self.result == "pass"

    def __str__(self) -> str:
        return self._words(brief=False)

    def __repr__(self) -> str:
        # pytest cuts the middle out of a repr of more than 240 characters.
        full = self._words(brief=False)
        return f"<{full if len(full) <= 238 else self._words(brief=True)}>"

    def to_dict(self) -> dict[str, object]:
        """Return what the JSON file holds."""
        question = self._question
        return {
            "result": self.result,
            "sentence": str(self),
            "n_episodes": self.n_episodes,
            "estimate": self.estimate,
            "interval": list(self.interval),
            "measure": question.measure,
            "threshold": question.threshold,
            "confidence": question.confidence,
            "max_episodes": question.budget,
            "paired": question.paired,
            "episodes_needed": self.episodes_needed,
            "tested": list(self._subject.names),
            "goal": self._subject.goal or None,
            "notes": list(self.notes),
        }

    def to_junit(self) -> str:
        """Return JUnit XML with one test case, which fails unless the verdict is a pass."""
        name = "check" if self._question.measure == "rate" else "compare"
        counts = {"tests": "1", "failures": str(int(not self)), "errors": "0", "skipped": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="mdp-guarantees")
        tested = _legal(" against ".join(self._subject.names))
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=tested, time="0")
        text = "\n".join(map(_legal, [str(self), *self.notes]))
        if not self:
            message = _legal(str(self))
            ElementTree.SubElement(case, "failure", type=self.result, message=message).text = text
        ElementTree.SubElement(case, "system-out").text = text
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"

    def save(self, path: PathLike) -> None:
        """Write JSON to a name that ends in .json, or JUnit XML to one that ends in .xml."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".xml"):
            raise ValueError(f"{path} must end in .json, or in .xml for JUnit. Rename it.")
        write_text(path, self.to_junit() if suffix == ".xml" else to_json(self.to_dict()) + "\n")

    @cached_property
    def _budget(self) -> Budget:
        return self._question.next_budget(self._outcomes)

    def _words(self, *, brief: bool) -> str:
        text = headline(self._question, self._subject, self._outcomes, self.interval, brief=brief)
        if self.result == "inconclusive":
            text += f" {advice(self._question, self.n_episodes, self._budget, brief=brief)}"
        return text


def _legal(text: str) -> str:
    """Spell out the characters that XML cannot hold."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
