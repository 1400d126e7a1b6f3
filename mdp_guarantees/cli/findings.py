"""Printing what `run` and `evaluate` found."""

from collections.abc import Mapping

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.cli.console import say, say_table
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.evaluation.comparison import Result
from mdp_guarantees.evaluation.coverage import Coverage
from mdp_guarantees.report import tables


def promise_for(model: Model, result: Result) -> str:
    """Return the model's promise, unless it was checked on episodes that it does not speak of."""
    if (
        isinstance(result, Coverage)
        and not result.guaranteed
        and parts_of(model).spec.record.guaranteed
    ):
        return (
            "Nothing is promised for these episodes, whose env or policy is not the one in the "
            "fit. Fit a model of their own with mdp-guarantees run."
        )
    return model.promise


def say_findings(model: Model, results: Mapping[str, Result], test: Episodes) -> None:
    """Print every method's row, then the model's promise and where its misses fell."""
    source = test.source
    policy = "" if source.logged else f", policy {source.policy}"
    say(f"{source.env}{policy}: {len(test):,} held-out episodes")
    say_table(**vars(tables.methods_table(model, results)))
    coverage = results[model.method]
    say(f"{model.method}: {promise_for(model, coverage)}")
    say(parts_of(model).card.scope)
    if isinstance(coverage, Coverage):
        say_table(**vars(tables.groups_table(coverage)))
        say(tables.misses(coverage))
        for warning in coverage.warnings:
            say(f"Warning: {warning}")
    for note in dict.fromkeys(filter(None, (*model.notes, source.note))):
        say(f"Note: {note}")
