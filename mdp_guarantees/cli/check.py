"""`mdp-guarantees check`, and what it shares with `compare`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Group, Parameter

from mdp_guarantees.cli import options
from mdp_guarantees.cli.console import REJECT_OR_ALARM, kept_warnings, say, say_json, tell
from mdp_guarantees.cli.env_options import GROUP, Scheduler
from mdp_guarantees.cli.goal_options import GoalOptions
from mdp_guarantees.cli.sources import EpisodeOptions
from mdp_guarantees.files.output import check_new_file, new_folder, to_json, write_text

if TYPE_CHECKING:
    from mdp_guarantees.signoff.deciding import Request
    from mdp_guarantees.signoff.trials import Scoring, Trials
    from mdp_guarantees.signoff.verdict import Verdict

EXIT_CODES = {"pass": 0, "fail": REJECT_OR_ALARM, "inconclusive": 4}


@Parameter(name="*", group=Group("The test", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class SignoffOptions:
    """What counts as success, how to test it, and where the verdict goes.

    Args:
        confidence: One minus the chance of a wrong pass, and of a wrong fail.
        max_episodes: A budget, fixed beforehand: stop at the first verdict. Without it, one look.
        n_episodes: On an env, play exactly this many, for one look.
        behavior: What the limits are on: cumulative_reward (the default), reward, obs:INDEX,
            info:KEY (in a table of trials, a column) or file.py:name.
        cut: How limits judge an episode that was cut short.
        junit: A new JUnit XML file for the verdict.
        plot: A new image file for the interval as episodes accrue.
        out: A new folder for verdict.json, verdict.xml and verdict.png; or a new .json file.
    """

    goal: GoalOptions = GoalOptions()  # noqa: RUF009
    confidence: float = 0.95
    max_episodes: int | None = None
    n_episodes: int | None = None
    behavior: str | None = None
    cut: Literal["while-running", "miss"] | None = None
    seed: options.Seed = 0
    jobs: options.Jobs = -1
    scheduler: Scheduler = None
    junit: Path | None = None
    plot: Path | None = None
    out: Path | None = None
    json: options.Json = False

    def scoring(self, bounds: tuple[float, float] | None = None) -> "Scoring":
        """Check the goal."""
        from mdp_guarantees.signoff.trials import Scoring

        goal = self.goal.at_least, self.goal.at_most, self.goal.when, self.behavior
        return Scoring.parse(*goal, self.cut, bounds)


@Parameter(name="*", group=GROUP)
@dataclass(frozen=True, kw_only=True)
class SourceOptions(EpisodeOptions):
    """The usual flags, which are checked only once an argument may have filled in --data."""

    def __post_init__(self) -> None:
        pass

    def given(self, argument: str | None) -> EpisodeOptions:
        """Take an env or a file that was named without --env or --data."""
        from mdp_guarantees.signoff.sources import is_env

        flags = vars(self).copy()
        if argument and (self.data or self.env):
            raise ValueError(f"Both {argument} and {self.data or self.env} are named. Keep one.")
        if argument and is_env(argument, has_policy=self.policy is not None):
            flags["env"] = argument
        elif argument:
            flags["data"] = Path(argument)
        elif not (self.data or EpisodeOptions(**flags).env):  # A Zoo run names its env.
            raise ValueError("Say what to test: a file of results, or --env with --policy.")
        return EpisodeOptions(**flags)


def check(
    results: str | None = None,
    /,
    *,
    success_rate: float = 0.9,
    test: SignoffOptions = SignoffOptions(),
    source: SourceOptions = SourceOptions(),
) -> int:
    """Test whether a policy succeeds often enough. Exits with 0 pass, 3 fail or 4 inconclusive.

    Example: `mdp-guarantees check trials.csv --success-rate 0.8`

    Or: `mdp-guarantees check --env tamarisk --at-least -150 --max-episodes 300`

    Args:
        results: The same as --env, or as --data, which here may also be a table with a row for
            each trial, SB3's monitor.csv or LeRobot's eval_info.json.
        success_rate: The rate to be shown.
    """
    from mdp_guarantees.signoff.deciding import Request
    from mdp_guarantees.stats.levels import check_probability

    request = Request(
        scoring=test.scoring(),
        success_rate=check_probability("success_rate", success_rate),
        confidence=test.confidence,
        max_episodes=test.max_episodes,
    )
    return sign_off(request, [source.given(results)], test)


def sign_off(request: "Request", sources: Sequence[EpisodeOptions], test: SignoffOptions) -> int:
    """Claim the files, reach a verdict on one source for each policy, and hand it over."""
    into_file = test.out is not None and test.out.suffix.lower() == ".json"
    files = {"xml": test.junit, "plot": test.plot, "json": test.out if into_file else None}
    targets = [(kind, check_new_file(path)) for kind, path in files.items() if path]
    if len({path.resolve() for _, path in targets}) < len(targets):
        raise ValueError("--junit, --plot and --out must name different files.")
    if test.plot:
        from mdp_guarantees.report.style import figure_bytes, new_figure

        figure_bytes(new_figure()[0], test.plot.suffix[1:].lower())  # Refuses an unknown type.
    with new_folder(test.out, "") if test.out and not into_file else nullcontext() as folder:
        if folder:
            names = {"json": "verdict.json", "xml": "verdict.xml", "plot": "verdict.png"}
            targets += [(kind, folder / name) for kind, name in names.items()]
        with kept_warnings() as warnings:
            verdict = _verdict(request, sources, test)
        notes = [note for note in verdict.notes if not any(note in w for w in warnings)]
        verdict = replace(verdict, notes=(*dict.fromkeys(warnings), *notes))
        summary = verdict.to_dict() | {"warnings": warnings}
        if test.json:
            say_json(summary)
        else:
            say("\n".join([str(verdict), *(f"Note: {note}" for note in notes)]))
        for kind, path in targets:
            if kind == "plot":
                _plot(verdict, path)
            else:
                write_text(path, verdict.to_junit() if kind == "xml" else to_json(summary) + "\n")
            tell(f"Wrote {path}")
    return EXIT_CODES[verdict.result]


def _verdict(
    request: "Request", sources: Sequence[EpisodeOptions], test: SignoffOptions
) -> "Verdict":
    from mdp_guarantees.signoff.playing import Play, episodes_to_play

    if sources[0].data is None:
        count = episodes_to_play(test.max_episodes, test.n_episodes)
        collectors = [source.collector(test.seed) for source in sources]
        return request.on_env(Play(collectors, count, test.jobs, test.scheduler))
    if test.n_episodes is not None:
        raise ValueError("--n-episodes is for an env. To use part of a file, give --keep.")
    return request.on_results(*(_read(source, request.scoring) for source in sources))


def _read(source: EpisodeOptions, scoring: "Scoring") -> "Trials":
    from mdp_guarantees.signoff.sources import finished
    from mdp_guarantees.signoff.summaries import read_summary

    assert source.data is not None
    trials = read_summary(source.data, scoring, source.columns, source.stretch)
    if trials is None:
        return finished(source.read(whole=False))
    if source != EpisodeOptions(data=source.data, column=source.column, keep=source.keep):
        raise ValueError(
            f"{source.data} has one row for each trial, so only --column and --keep describe it. "
            "Leave out the flags for an env or for steps, such as --policy and --horizon."
        )
    tell(f"Read {source.data}: {trials.n:,} trials, {trials.read_from}.")
    return trials


def _plot(verdict: "Verdict", path: Path) -> None:
    from mdp_guarantees.report.style import new_figure, save_figure
    from mdp_guarantees.report.verdict import plot_verdict

    figure, (ax,) = new_figure()
    plot_verdict(verdict, ax=ax)
    save_figure(figure, path)
