"""What a verdict covers, and what limits it without breaking it.

`seen` is one policy's trials, in the parts in which they were read or played.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mdp_guarantees.signoff.question import Question
from mdp_guarantees.signoff.trials import Scoring, Trials


def starts_of(seen: Sequence[Trials]) -> np.ndarray:
    """Return the start features (n, d) of trials that are episodes."""
    return np.concatenate([part.episodes.starts for part in seen if part.episodes])


def scope_of(seen: Sequence[Trials]) -> str:
    """Name the starts that the claim covers, where they are not simply the env's own."""
    first = seen[0]
    if first.n_tasks > 1:
        return f" on average over {first.n_tasks} tasks"
    if not first.episodes or not (options := first.episodes.source.reset_options):
        return ""
    typed, starts = first.episodes.source.reset_words, starts_of(seen)
    if not (starts == starts[0]).all():
        return f" over starts drawn with {typed}"
    return f" from this very start, {options['start'] if list(options) == ['start'] else typed}"


def sameness(first: Trials, second: Trials) -> str:
    """Speak of two policies with equal outcomes if they seem to be one, given twice."""
    marks = [side.episodes and side.episodes.source.policy_fingerprint for side in (first, second)]
    if first.name == second.name or (marks[0] and marks[0] == marks[1]):
        return "The candidate and the baseline did exactly alike. Was one policy given twice?"
    return ""


def notes_on(
    question: Question, scoring: Scoring, seen: Sequence[Trials], read: np.ndarray
) -> Iterator[str]:
    """Yield notes on one policy's trials, of which the test used the outcomes `read`."""
    first = seen[0]
    if first.tasks is not None and len(names := np.unique(tasks := first.tasks[: len(read)])) > 1:
        yield "The verdict is about the tasks' average, in these shares, and about no one task."
        if question.measure == "rate":
            worst = min(names, key=lambda task: read[tasks == task].mean())
            own = read[tasks == worst]
            yield f"The worst task is {worst}: {own.sum():.0f} of {len(own)} succeeded."
    if not first.episodes:
        return
    yield first.episodes.source.note
    parts = [part.episodes for part in seen if part.episodes]
    by_flag = scoring.goal.is_flag and question.measure in ("rate", "difference")
    cut = [(part.lengths < part.horizon) & ~part.terminated for part in parts]
    if by_flag:
        cut = [c if e.success is None else c & ~e.success for c, e in zip(cut, parts, strict=True)]
    if count := np.count_nonzero(np.concatenate(cut)[: len(read)]):
        played = scoring.cut == "while-running" and not by_flag
        how = "are judged on the steps played" if played else "count as failures"
        yield f"{count:,} episodes of {first.name} were cut short, and {how}."
    one = first.episodes[0]
    alike = (
        (part.rewards == one.rewards).all() and (part.observations == one.observations).all()
        for part in parts
    )
    recorded = first.episodes.has_rewards or one.observations.any()  # Unlogged, they read as 0.
    if len(read) > 3 and recorded and not np.ptp(read.astype(float)) and all(alike):
        yield (
            f"Every episode of {first.name} was the same, so the verdict says nothing of any "
            "other start or disturbance."
        )
