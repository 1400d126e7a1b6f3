"""The plots and the page of one run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from mdp_guarantees.bands.model import parts_of
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.evaluation.comparison import Comparison
from mdp_guarantees.evaluation.coverage import Coverage
from mdp_guarantees.files.output import write_text
from mdp_guarantees.report import tables
from mdp_guarantees.report.coverage_plot import coverage_figure
from mdp_guarantees.report.fans import easy_to_hard, fan_figure
from mdp_guarantees.report.last_step import last_step
from mdp_guarantees.report.page import embedded, render_page
from mdp_guarantees.report.style import save_figure


def write_report(
    folder: Path, comparison: Comparison, episodes: Episodes, warnings: Sequence[str]
) -> None:
    """Write fans.png, coverage.png and report.html. `warnings` are those met on the way."""
    model, coverage = comparison.model, comparison.coverage
    held_out = len(comparison.test) > 0
    shown = easy_to_hard(model, comparison.test if held_out else episodes)
    fans, chart = fan_figure(model, shown), coverage_figure(comparison)
    save_figure(fans, folder / "fans.png")
    save_figure(chart, folder / "coverage.png")
    few = [shown[0], shown[len(shown) // 2], shown[-1]]
    source = episodes.source
    tone, headline = _headline(coverage, warned=bool(warnings))
    page = render_page(
        "run.html",
        title=source.env if source.logged else f"{source.env}, policy {source.policy}",
        tone=tone,
        headline=headline,
        promise=model.promise,
        measured=_measured(coverage),
        last_step=last_step(model, episodes),
        average=parts_of(model).card.scope,
        warnings=[*warnings, *(coverage.warnings if coverage else ())],
        # A log's doubts were among the warnings.
        notes=[
            note for note in model.notes if not (source.logged and warnings and note == source.note)
        ],
        missing_levels=tables.missing_levels(model),
        fans=_uncaptioned(fans),
        narrow_fans=_uncaptioned(fan_figure(model, few, columns=1)),
        coverage=_uncaptioned(chart),
        narrow_coverage=_uncaptioned(coverage_figure(comparison, stacked=True)),
        method=model.method,
        methods=tables.methods_table(model, comparison.results),
        groups=coverage and tables.groups_table(coverage),
        misses=coverage and tables.misses(coverage),
        card=[*tables.card_rows(model), ("Held out", f"{len(comparison.test):,} episodes")],
    )
    write_text(folder / "report.html", page)


def _uncaptioned(figure: Figure) -> str:
    """Embed a figure without its caption, which the page's own text gives."""
    figure.supxlabel("")
    return embedded(figure)


def _headline(coverage: Coverage | None, *, warned: bool) -> tuple[str, str]:
    if coverage is None:
        return "unsure", "The band is calibrated, but no episode was left to check it."
    if coverage.falls_short:
        return "bad", f"Do not rely on this band: its coverage {coverage.verdict}."
    headline = f"The band's coverage {'is ' * (coverage.rate < coverage.target)}{coverage.verdict}."
    if warned or coverage.warnings:
        return "unsure", f"{headline} Read the warnings below."
    return (
        "good" if coverage.rate >= coverage.target and coverage.guaranteed else "unsure",
        headline,
    )


def _measured(coverage: Coverage | None) -> str:
    if coverage is None:
        return "The episodes in the plots below were used in the fit."
    low, high = coverage.interval
    return (
        f"Of {coverage.n_episodes:,} episodes that the fit never saw, {coverage.rate:.1%} "
        f"stayed inside (95% interval {low:.1%} to {high:.1%})."
    )
