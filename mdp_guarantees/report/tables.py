"""Results as rows of text, the same on the terminal and in a page."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.evaluation.comparison import Result, verdict_of
from mdp_guarantees.evaluation.coverage import Coverage
from mdp_guarantees.stats.levels import percent


@dataclass(frozen=True)
class TextTable:
    """A header, and rows as long as it."""

    columns: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    """Spell a quantity to four figures, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def size_of(coverage: Coverage, side: str) -> tuple[str, float]:
    """Return the name and value of the figure by which bands of this side are compared."""
    return {
        "both": ("Mean width", coverage.mean_width),
        "lower": ("Mean floor", coverage.mean_lower),
        "upper": ("Mean ceiling", coverage.mean_upper),
    }[side]


def methods_table(model: Model, results: Mapping[str, Result]) -> TextTable:
    """One row for each method."""
    size, rows = "Mean width", []
    for method, result in results.items():
        if isinstance(result, Coverage):
            size, value = size_of(result, model.side)
            figures = [f"{result.rate:.3f}", _span(result.interval), number(value)]
            rows.append([method, *figures, f"{result.worst_group.rate:.3f}", result.verdict])
        else:
            rows.append([method, *["-"] * 4, verdict_of(result)])
    return TextTable(["Method", "Coverage", "95% interval", size, "Worst group", "Verdict"], rows)


def groups_table(coverage: Coverage) -> TextTable:
    """One row for each group of starts."""
    rows = [
        [group.name, f"{group.n_episodes:,}", f"{group.rate:.3f}", _span(group.interval)]
        for group in coverage.groups
    ]
    return TextTable(["Starts", "Episodes", "Coverage", "95% interval"], rows)


def misses(coverage: Coverage) -> str:
    """Say on which side and when the episodes left."""
    steps = np.repeat(np.arange(len(coverage.first_exits)) + 1, coverage.first_exits)
    if len(steps) == 0:
        return f"None of the {coverage.n_episodes:,} episodes left its band."
    return (
        f"{len(steps):,} of {coverage.n_episodes:,} episodes left their band: {coverage.below:,} "
        f"below and {coverage.above:,} above. First exits came from step {steps[0]} to step "
        f"{steps[-1]}, half of them by step {steps[(len(steps) - 1) // 2]}."
    )


def missing_levels(model: Model) -> list[str]:
    """Say which levels of the fan had too few episodes."""
    return [
        f"A {percent(1 - delta)} band would need {needed:,} calibration episodes."
        for delta, needed in parts_of(model).levels.items()
        if isinstance(needed, int) and needed
    ]


def card_rows(model: Model) -> list[tuple[str, str]]:
    """The model card, for a person."""
    card = parts_of(model).card
    rows = []
    if (source := card.source) is not None:
        rows.append(("Log" if source.logged else "Env", source.env))
        acting = {True: ", deterministic", False: ", sampling its actions", None: ""}
        rows += [
            ("Env options", ", ".join(f"{key}={value}" for key, value in source.options.items())),
            ("Wrappers", ", ".join(source.wrappers)),
            ("Policy", source.policy + acting[source.deterministic]),
            ("Policy fingerprint", source.policy_fingerprint or ""),
            ("Start features", source.encoder.function_name or "from the observation"),
        ]
    rows += [
        ("Behaviour", f"{model.card['behavior']}, over {model.horizon} steps"),
        (
            "Method",
            f"{model.method}, delta {model.delta:g}, confidence {model.confidence or 'none'}",
        ),
        ("Sides", model.side),
        ("Groups", model.card["groups"] or ""),
        ("Episodes", f"{card.n_train:,} to train, {card.n_calibration:,} to calibrate"),
        ("Seed", str(card.seed)),
        ("Date", card.created),
        ("Versions", ", ".join(f"{name} {version}" for name, version in card.versions.items())),
    ]
    return [(name, value) for name, value in rows if value]


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"
