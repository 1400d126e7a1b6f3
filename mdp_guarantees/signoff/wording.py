"""A verdict in words."""

import math
from dataclasses import dataclass

from mdp_guarantees.signoff.question import Budget, Outcomes, Question
from mdp_guarantees.stats.budgets import POWER
from mdp_guarantees.stats.levels import percent


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a verdict is about, in the user's terms.

    Attributes:
        names: Each policy or file.
        goal: What counts as success, if it is more than a flag.
        quantity: What is compared, where that is not success.
        scope: Which starts the claim covers, if not all of the usual ones: " from the start X".
        doubted: The trials were seen to break an assumption.
    """

    names: tuple[str, ...]
    goal: str = ""
    quantity: str = "return"
    scope: str = ""
    doubted: bool = False


def headline(
    question: Question,
    subject: Subject,
    outcomes: Outcomes,
    interval: tuple[float, float],
    *,
    brief: bool = False,
) -> str:
    """Say in one sentence what was shown. `brief` leaves out the goal and each policy's count."""
    result = question.result(*interval)
    sure = f"with {percent(question.confidence)} confidence"
    if subject.doubted:
        sure += " (not guaranteed: see the warning)"
    claim = _claim(question, subject, holds=result != "fail") + subject.scope
    if subject.goal and not brief:
        claim += f", where success is {subject.goal}"
    shown = f"not shown {sure} that {claim}" if result == "inconclusive" else f"{sure}, {claim}"
    return f"{result.capitalize()}: {shown} ({_evidence(question, outcomes, interval, brief)})."


def advice(question: Question, n: int, budget: Budget, *, brief: bool = False) -> str:
    """Say what to do after an inconclusive test of n episodes."""
    left = 0 if question.budget is None else question.budget - n
    each = "" if question.measure == "rate" else " for each policy"
    act = "raising the budget or retrying" if left else "extending or retrying this one"
    void = f"{act} voids its stated error."
    if brief:
        step = f"{left:,} episodes are left" if left else f"A new test needs ~{budget.episodes:,}"
        return f"{step}; {void}"
    if budget.gap is not None:
        truth = f"the truth is {amount(question, budget.gap)} from the threshold"
    else:
        truth = "the truth is as observed" if n else "every episode goes its way"
    text = (
        f"A new test would need a budget of about {budget.episodes:,} episodes{each}, for an "
        f"{percent(POWER)} chance of a verdict if {truth}; {void}"
    )
    if left:
        text = f"This test may go on for {left:,} more of its {question.budget:,} episodes. {text}"
    if question.measure != "rate" and question.threshold == 0:
        text += " An equally good policy passes only with a margin."
    return text


def title(question: Question, subject: Subject) -> str:
    """Name the measure, for an axis."""
    return {
        "rate": "Success rate",
        "difference": "Success rate, candidate minus baseline",
        "wins": "Pairs won minus pairs lost",
        "mean": f"Mean {subject.quantity}, candidate minus baseline",
    }[question.measure]


def amount(question: Question, size: float) -> str:
    """Spell a margin or a gap."""
    if question.measure == "mean":
        return f"{size:.10g}"
    return f"{100 * size:.10g} point{'s' * (size != 0.01)}"


def _claim(question: Question, subject: Subject, *, holds: bool) -> str:
    if question.measure == "rate":
        side = "at least" if holds else "under"
        return f"the success rate is {side} {percent(question.threshold)}"
    margin = amount(question, -question.threshold)
    if question.measure == "wins":
        if question.threshold == 0:
            often = "more often than it loses" if holds else "less often than it loses"
            return f"the candidate wins on {subject.quantity} {often}, whatever the means"
        limit = f"{'at most' if holds else 'more than'} {margin}"
        return f"the candidate's losses on {subject.quantity} exceed its wins by {limit}"
    what = f"mean {subject.quantity}" if question.measure == "mean" else "success rate"
    if question.threshold == 0:
        relation = "higher than" if holds else "lower than"
    else:
        relation = f"{'at most' if holds else 'more than'} {margin} below"
    return f"the candidate's {what} is {relation} the baseline's"


def _evidence(
    question: Question, outcomes: Outcomes, interval: tuple[float, float], brief: bool
) -> str:
    if not all(map(len, outcomes)):
        return "no episodes"
    counts = [f"{side.sum():,.0f} of {len(side):,}" for side in outcomes]
    # Each end is rounded outwards, to enough digits that a gap from the threshold shows.
    scale = 1 if question.measure == "mean" else 100
    typed = f"{scale * question.threshold:.10g}".partition(".")[2]
    width = max(scale * (interval[1] - interval[0]), 1e-9)
    digits = max(len(typed), 1 - math.floor(math.log10(width)), 1)
    unit = 10**digits
    lower = math.floor(round(interval[0] * scale * unit, 6)) / unit
    upper = math.ceil(round(interval[1] * scale * unit, 6)) / unit
    if question.measure == "rate":
        return f"{counts[0]} succeeded; interval {lower:.{digits}f}% to {upper:.{digits}f}%"
    first, second = outcomes
    points = "" if question.measure == "mean" else " points"
    span = f"interval {lower:+.{digits}f} to {upper:+.{digits}f}{points}"
    if brief:
        return span
    pairs = ", paired" * question.paired
    if question.measure == "difference":
        return f"{counts[0]} against {counts[1]} succeeded{pairs}; {span}"
    if question.measure == "wins":
        won, lost = (first > second).sum(), (first < second).sum()
        return f"won {won:,} and lost {lost:,} of {len(first):,} pairs; {span}"
    means = [f"{side.mean():.5g} over {len(side):,}" for side in outcomes]
    return f"{means[0]} episodes against {means[1]}{pairs}; {span}"
