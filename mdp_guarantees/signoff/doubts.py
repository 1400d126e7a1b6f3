"""The ways in which a sign-off's assumptions are seen to be broken.

A check refuses where no verdict could be right, and otherwise yields a sentence to warn with.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.special import kolmogorov, logsumexp

from mdp_guarantees.signoff.trials import Trials
from mdp_guarantees.stats.binomial import log_choose
from mdp_guarantees.stats.copies import in_multiples

# An order that independent trials would take less often than this is not chance.
_UNLIKELY = 2e-5
# Outcomes in this few runs were grouped by hand, which does one look no harm.
_GROUPED = 6


def is_sorted(outcomes: np.ndarray) -> bool:
    """Whether outcomes only rise or only fall, and are too many for that to be chance."""
    if not ((outcomes[1:] >= outcomes[:-1]).all() or (outcomes[1:] <= outcomes[:-1]).all()):
        return False
    counts = np.unique(outcomes, return_counts=True)[1]
    return bool(math.log(2) - log_choose(counts.cumsum(), counts).sum() < math.log(_UNLIKELY))


def copied(name: str, copies: int, n: int) -> str:
    """Word the finding of copies."""
    return (
        f"{copies:,} of the {n:,} trials of {name} repeat an earlier one's seed, id or exact "
        "result. Copies are not independent trials. Keep one of each."
    )


def of_order(trials: Trials, outcomes: np.ndarray, *, sequential: bool) -> Iterator[str]:
    """Look for an order that independent trials of one policy would not take."""
    if len(outcomes) < 3:
        return
    if is_sorted(outcomes) or (trials.values is not None and is_sorted(trials.values)):
        if sequential:
            yield (
                f"The trials of {trials.name} are sorted by outcome, and a sequential test needs "
                "them in the order in which they were run. Restore that order, or leave out "
                "max_episodes."
            )
        return
    middle = np.median(outcomes)
    high = outcomes > middle if outcomes.max() > middle else outcomes == middle
    n, k, runs = len(high), int(high.sum()), 1 + int(np.diff(high).sum())
    if k == n or (runs <= _GROUPED and not sequential):
        return
    surplus = np.abs(np.cumsum(high - k / n)) / math.sqrt(k * (n - k) / n)
    split = int(surplus.argmax()) + 1
    if _log_chance_of_few(runs, k, n - k) < math.log(_UNLIKELY):
        sign = f"come in {runs:,} streaks, where about {1 + 2 * k * (n - k) / n:,.0f} are expected"
    elif kolmogorov(surplus.max()) < _UNLIKELY:
        before, after = outcomes[:split].mean(), outcomes[split:].mean()
        sign = f"average {before:.3g} over the first {split:,} trials and {after:.3g} after them"
    else:
        return
    yield (
        f"The outcomes of {trials.name} {sign}, so they are not independent trials of one fixed "
        "policy. Look for copied trials, a reset that is not complete, sub-envs that differ, or a "
        "change on the way."
    )


def _log_chance_of_few(runs: int, ones: int, zeros: int) -> float:
    """Return the log of the share of orders with at most so many runs (Wald and Wolfowitz)."""
    counts = np.arange(2, runs + 1)
    cuts = np.array([counts // 2, (counts + 1) // 2]) - 1
    ways = log_choose(ones - 1, cuts) + log_choose(zeros - 1, cuts[::-1])
    return float(logsumexp(ways) - log_choose(ones + zeros, np.array(ones)))


def of_trials(trials: Trials, *, sequential: bool) -> Iterator[str]:
    """Look for copies, and for tasks that were run one after another."""
    yield from trials.doubts
    keys = _identities(trials)
    if copies := len(keys) - len(set(keys)):
        yield copied(trials.name, copies, trials.n)
    elif trials.values is not None and trials.n:
        counts = np.unique(trials.values, return_counts=True)[1]
        if in_multiples(counts):
            yield copied(trials.name, trials.n - len(counts), trials.n)
    if sequential and trials.tasks is not None and (n_tasks := trials.n_tasks) > 1:
        changes = np.count_nonzero(trials.tasks[1:] != trials.tasks[:-1])
        shares = np.unique(trials.tasks, return_counts=True)[1] / trials.n
        expected = (trials.n - 1) * (1 - (shares**2).sum())
        in_turn = changes == n_tasks - 1 < trials.n / 2
        if trials.by_task or in_turn or changes < expected - 2 * math.sqrt(trials.n):
            raise ValueError(
                f"{trials.name} holds {n_tasks} tasks, one after another, so a sequential test "
                "would stop before it saw them all. Leave out max_episodes (--max-episodes) for "
                "one look, or test each task alone."
            )


def of_two(first: Trials, second: Trials, *, paired: bool, sequential: bool) -> Iterator[str]:
    """Look for two sets that cannot be compared, or not in the way that was asked."""
    names = f"{first.name} and {second.name}"
    if first.tasks is not None and second.tasks is not None:
        mix, other_mix = Counter(first.tasks.tolist()), Counter(second.tasks.tolist())
        apart = sum(abs(mix[task] / first.n - other_mix[task] / second.n) for task in mix)
        if mix.keys() != other_mix.keys() or apart > 0.02:
            yield (
                f"{names} do not hold the same tasks in the same shares, so a difference may come "
                "from the tasks and not from the policies."
            )
    if first.episodes is not None and second.episodes is not None:
        one, other = first.episodes, second.episodes
        mine, theirs = ((s.env_id, s.options, s.reset_options) for s in (one.source, other.source))
        shorter = min(one, other, key=lambda episodes: episodes.horizon)
        less_time = one.horizon != other.horizon and not shorter.terminated.all()
        logged = one.source.logged or other.source.logged
        if less_time or (not logged and (mine, one.horizon) != (theirs, other.horizon)):
            yield (
                f"{names} differ in env, horizon or start, so a difference may come from that and "
                "not from the policies."
            )
    keys, other_keys = _identities(first), _identities(second)
    # A sequential test takes the trials two by two, so it is valid for partners in one order.
    in_pairs = paired or (sequential and keys == other_keys)
    if not in_pairs and (shared := len(set(keys) & set(other_keys))):
        yield (
            f"{names} share {shared:,} seeds or starts, so they are not the independent samples "
            "that this test assumes. Give paired=True (--paired), which usually needs fewer "
            "episodes too."
        )


def partners(first: Trials, second: Trials) -> np.ndarray:
    """Return the row of `second` that pairs with each of `first`: by seed, name or place."""
    if first.n != second.n:
        raise ValueError(
            f"Paired trials come in equal numbers, but {first.name} has {first.n:,} and "
            f"{second.name} has {second.n:,}. Give both the same starts, or leave out paired."
        )
    known = [
        columns
        for columns in ((first.tasks, second.tasks), (first.seeds, second.seeds))
        if columns[0] is not None and columns[1] is not None
    ]
    named = first.names is not None and second.names is not None
    unseeded = first.seeds is None or second.seeds is None
    if unseeded and named and sorted(_keys(first.names)) == sorted(_keys(second.names)):
        known.append((first.names, second.names))
    if not known:
        return np.arange(first.n)
    mine, theirs = (np.array(_keys(*columns)) for columns in zip(*known, strict=True))
    if not np.array_equal(np.sort(mine), np.sort(theirs)):
        raise ValueError(
            f"{first.name} and {second.name} were not run from the same seeds and tasks, so they "
            "are not pairs. Run both from the same ones, or leave out paired."
        )
    return theirs.argsort(kind="stable")[mine.argsort(kind="stable").argsort()]


def of_matching(first: Trials, second: Trials, outcomes: list[np.ndarray]) -> Iterator[str]:
    """Look for pairs that were made by sorting. Sorting whole pairs leaves one side unsorted."""
    if (first.seeds is None or second.seeds is None) and all(map(is_sorted, outcomes)):
        yield (
            f"The trials of {first.name} and of {second.name} are both sorted by outcome. Pairs "
            "that were matched by outcome are not pairs. Match them by a start or seed that was "
            "chosen beforehand, or leave out paired."
        )


def of_pairs(mine: np.ndarray, theirs: np.ndarray, *, seeded: bool) -> Iterator[str]:
    """Look for partners whose starts, (n, d) each, differ."""
    if mine.shape == theirs.shape and seeded:
        shared = np.allclose(mine, theirs, rtol=1e-5, atol=1e-6)
    elif shared := mine.shape == theirs.shape:
        # A real start is set by hand and measured with noise, so in some feature that varies,
        # partners need only be nearer than strangers are.
        spread = mine.std(axis=0)
        near = np.abs(mine - theirs).mean(axis=0) < 0.5 * spread
        shared = bool(near.any() or np.allclose(mine, theirs))
    if not shared:
        yield (
            "The two trials of a pair do not share their start, so pairing gains nothing, and it "
            "is valid only if their order has nothing to do with the outcomes. "
            + ("Does the env ignore its seed?" if seeded else "Leave out paired (--paired).")
        )


def _identities(trials: Trials) -> list[str]:
    keys = trials.seeds if trials.episodes is None else trials.episodes.ids
    return [] if keys is None else _keys(trials.tasks, keys)


def _keys(*columns: np.ndarray | None) -> list[str]:
    given = [column.tolist() for column in columns if column is not None]
    return ["/".join(map(str, cells)) for cells in zip(*given, strict=True)]
