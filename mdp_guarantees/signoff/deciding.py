"""From trials to a verdict: choose the measure, look for broken assumptions, and test."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mdp_guarantees.errors import check_count, warn
from mdp_guarantees.files.settings import check_number
from mdp_guarantees.signoff import doubts
from mdp_guarantees.signoff.playing import Play
from mdp_guarantees.signoff.question import (
    MOST_EPISODES,
    Measure,
    Outcomes,
    Question,
    check_confidence,
)
from mdp_guarantees.signoff.scope import notes_on, sameness, scope_of, starts_of
from mdp_guarantees.signoff.trials import Scoring, Trials
from mdp_guarantees.signoff.verdict import Verdict
from mdp_guarantees.signoff.wording import Subject


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked, checked before anything is read or played.

    A check has a `success_rate`; a comparison has none.
    """

    scoring: Scoring
    confidence: float
    max_episodes: int | None
    success_rate: float | None = None
    margin: float = 0.0
    paired: bool = False

    def __post_init__(self) -> None:
        check_confidence(self.confidence)
        if self.max_episodes is not None:
            check_count("max_episodes", self.max_episodes, most=MOST_EPISODES)
        if self.success_rate is not None and self.scoring.by_value:
            raise ValueError("behavior= says what at_least= or at_most= limits. Give one too.")
        check_number("margin", self.margin, 0)
        low, high = self.scoring.bounds or (0, 1)
        if self.margin >= high - low:
            raise ValueError(
                f"margin={self.margin:g} must be under {high - low:g}, the largest difference that "
                "there can be. For 5 points of success rate write 0.05; a margin in units of "
                "return needs bounds= (--bounds)."
            )

    def on_results(self, *sides: Trials) -> Verdict:
        """Test each policy's finished trials."""
        question = self._question(sides, self.paired)
        sequential, found = question.budget is not None, list[str]()
        outcomes = [self._score(question, side) for side in sides]
        for side, own in zip(sides, outcomes, strict=True):
            found += doubts.of_trials(side, sequential=sequential)
            if not side.doubts and (sequential or side.n_tasks == 1):
                found += doubts.of_order(side, own, sequential=sequential)
        if len(sides) == 2:
            first, second = sides
            found += doubts.of_two(first, second, paired=question.paired, sequential=sequential)
            if question.paired:
                rows = doubts.partners(first, second)
                outcomes[1] = outcomes[1][rows]
                found += doubts.of_matching(first, second, outcomes)
                if first.episodes and second.episodes:
                    starts = first.episodes.starts, second.episodes.starts[rows]
                    seeded = first.seeds is not None and second.seeds is not None
                    found += doubts.of_pairs(*starts, seeded=seeded)
        streams = [own.tolist() for own in outcomes] if sequential else outcomes
        return self._verdict(question, _test(question, streams), [[s] for s in sides], found)

    def on_env(self, play: Play) -> Verdict:
        """Play until the test has its verdict."""
        if len(play.collectors) == 2 and not play.paired and self.paired:
            raise ValueError(
                "A vector env takes no seed for each episode, so its episodes cannot be paired. "
                "Leave out paired, or give a function that makes a single env."
            )
        with play.rounds(self.scoring) as rounds:
            return self.on_rounds(rounds, paired=play.paired)

    def on_rounds(self, rounds: Sequence[Iterator[Trials]], *, paired: bool) -> Verdict:
        """Test trials that come a few at a time, asking for none after the verdict."""
        seen = [[next(own)] for own in rounds]
        question = self._question([own[0] for own in seen], paired)

        def stream(played: list[Trials], rest: Iterator[Trials]) -> Iterator[float]:
            yield from self._score(question, played[0]).tolist()
            for part in rest:
                played.append(part)
                yield from self._score(question, part).tolist()

        outcomes, path = _test(question, [stream(*own) for own in zip(seen, rounds, strict=True)])
        found: list[str] = []
        for own in seen:  # Unread trials too: they may show that a vector env's sub-envs differ.
            played = np.concatenate([self._score(question, part) for part in own])
            found += doubts.of_order(own[0], played, sequential=question.budget is not None)
        if paired and seen[0][0].episodes:
            starts = (starts_of(own)[: len(outcomes[0])] for own in seen)
            found += doubts.of_pairs(*starts, seeded=True)
        return self._verdict(question, (outcomes, path), seen, found)

    def _question(self, sides: Sequence[Trials], paired: bool) -> Question:
        measure = self._measure(sides)
        if measure == "wins" and not paired:
            bare = next((side.name for side in sides if side.flags is None), "")
            cause = "" if self.scoring.by_value else f"{bare} does not say which trials succeeded. "
            raise ValueError(
                f"{cause}Give a goal, with at_least= or at_most=; or bounds=(LOW, HIGH) that no "
                "return can pass, to compare means; or, for trials from the same starts, which a "
                "vector env cannot play, paired=True to count wins. No test of an unbounded mean "
                "is valid. The flags are --at-least, --at-most, --bounds and --paired."
            )
        return Question(
            measure=measure,
            threshold=float(self.success_rate or 0.0 - self.margin),
            confidence=float(self.confidence),
            budget=None if self.max_episodes is None else int(self.max_episodes),
            paired=bool(paired),
            bounds=self.scoring.bounds or (0.0, 1.0),
        )

    def _measure(self, sides: Sequence[Trials]) -> Measure:
        if self.success_rate is not None:
            return "rate"
        if self.scoring.by_value:
            return "mean" if self.scoring.bounds else "wins"
        judged = not self.scoring.goal.is_flag or all(side.flags is not None for side in sides)
        return "difference" if judged else "wins"

    def _score(self, question: Question, trials: Trials) -> np.ndarray:
        if not trials.n:
            return np.empty(0)
        if question.measure in ("rate", "difference"):
            return self.scoring.successes(trials)
        return self.scoring.values(trials)

    def _verdict(
        self,
        question: Question,
        tested: tuple[Outcomes, list[tuple[float, float]]],
        seen: Sequence[Sequence[Trials]],
        found: Sequence[str],
    ) -> Verdict:
        (outcomes, path), first = tested, seen[0][0]
        for doubt in dict.fromkeys(found):
            warn(doubt)
        subject = Subject(
            names=tuple(own[0].name for own in seen),
            goal=self.scoring.words(first),
            quantity=self.scoring.quantity(first),
            scope=scope_of(seen[0]),
            doubted=bool(found) or any(own[0].doubted for own in seen),
        )
        notes = [
            note
            for own, read in zip(seen, outcomes, strict=True)
            for note in notes_on(question, self.scoring, own, read)
        ]
        if len(seen) == 2 and np.array_equal(outcomes[0], outcomes[1]):
            notes.append(sameness(first, seen[1][0]))
        return Verdict(
            interval=path[-1] if path else question.one_look(outcomes),
            notes=tuple(dict.fromkeys(filter(None, [*found, *notes]))),
            _question=question,
            _subject=subject,
            _outcomes=outcomes,
            _path=tuple(path),
        )


def _test(
    question: Question, streams: Sequence[Iterable[float]]
) -> tuple[Outcomes, list[tuple[float, float]]]:
    if question.budget is None:
        return tuple(np.fromiter(stream, float) for stream in streams), []
    return question.follow(*streams)
