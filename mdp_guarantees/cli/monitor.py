"""`mdp-guarantees monitor`."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import filterwarnings

from mdp_guarantees.cli import options
from mdp_guarantees.cli.console import REJECT_OR_ALARM, kept_warnings, say, say_json, tell
from mdp_guarantees.cli.sources import EpisodeOptions
from mdp_guarantees.files.output import check_new_file

if TYPE_CHECKING:
    from mdp_guarantees.bands.model import Model
    from mdp_guarantees.episodes.record import Episodes
    from mdp_guarantees.operations.monitor.status import Status

_EPISODES = 200
_MOST_SHOWN = 10
# Fits draw from stream 0, so even the seed of the fit gives fresh episodes here.
_FRESH_STREAM = 1


def monitor(
    model: options.ModelFile,
    /,
    *,
    source: EpisodeOptions = EpisodeOptions(),  # noqa: B008
    behavior: options.OwnBehavior = None,
    groups: options.OwnGroups = None,
    n_episodes: int | None = None,
    near_delta: float | None = None,
    drift_false_alarm_rate: float = 0.01,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    out: Path | None = None,
    json: options.Json = False,
) -> int:
    """Replay episodes in order against a saved model, and report alarms, near misses and drift.

    Exits with 3 if an episode raises an alarm or drift is declared. Up to delta of ordinary
    episodes raise one, so it is drift that says that the model should be refitted.

    Example: `mdp-guarantees monitor runs/NAME/model.npz --data log.csv --out alarms.csv`

    Args:
        n_episodes: How many episodes to play, with --env: 200 by default.
        near_delta: The delta of the narrower band, outside which a trajectory is a near miss:
            0.5, 0.2 or 0.1. By default, the next above the model's own.
        drift_false_alarm_rate: The chance of ever declaring drift when nothing has changed.
        out: A new CSV file with a row for each episode.
    """
    from mdp_guarantees.conformal.spec import AVERAGE_OVER_STARTS
    from mdp_guarantees.operations.loading import load_model
    from mdp_guarantees.operations.monitor.watcher import Watcher

    if out:
        check_new_file(out)
    with kept_warnings() as warnings:
        # A replay judges such an episode on the steps that it has, and says so itself.
        filterwarnings("ignore", ".* were truncated before the horizon")
        loaded = load_model(model, features=source.features, behavior=behavior, groups=groups)
        watcher = Watcher(
            loaded, near_delta=near_delta, drift_false_alarm_rate=drift_false_alarm_rate, seed=seed
        )
        episodes = _episodes(loaded, source, n_episodes, seed, jobs)
        statuses = watcher.replay(episodes)
    rows = _rows(loaded, episodes, statuses)
    alarms = [
        (row, status.alarm) for row, status in zip(rows, statuses, strict=True) if status.alarm
    ]
    n_near, drift = sum(status.near_miss for status in statuses), watcher.drift
    notes = [AVERAGE_OVER_STARTS, *loaded.notes, episodes.source.note, *_limits(loaded, episodes)]
    notes = list(dict.fromkeys(filter(None, notes)))
    if out:
        import pandas as pd

        from mdp_guarantees.files.tables import write_table

        cells = [{name: "" if x is None else x for name, x in row.items()} for row in rows]
        write_table(out, pd.DataFrame(cells))
        tell(f"Wrote {out}")
    if json:
        found = ("drifted", "drifted_at", "changed_at", "evidence", "false_alarm_rate")
        say_json(
            {
                "n_episodes": len(rows),
                "n_alarms": len(alarms),
                "n_near_misses": n_near,
                "near_delta": watcher.near_delta,
                "drift": {name: getattr(drift, name) for name in found},
                "episodes": rows,
                "promise": loaded.promise,
                "notes": notes,
                "warnings": warnings,
            }
        )
    else:
        for row, alarm in alarms[:_MOST_SHOWN]:
            say(f"Episode {row['episode']:,} (start {row['start']}). {alarm}")
        if len(alarms) > _MOST_SHOWN:
            say(f"Those are the first {_MOST_SHOWN} alarms; --out and --json give them all.")
        say(
            f"{len(alarms):,} of {len(rows):,} episodes raised an alarm "
            f"({len(alarms) / len(rows):.1%}), and {n_near:,} more had a near miss."
        )
        say("\n".join([str(drift), loaded.promise, *notes]))
    return REJECT_OR_ALARM if alarms or drift.drifted else 0


def _episodes(
    model: "Model", source: EpisodeOptions, count: int | None, seed: int, jobs: int
) -> "Episodes":
    from mdp_guarantees.bands.model import parts_of

    parts = parts_of(model)
    parts.check_functions()
    if source.horizon not in (None, model.horizon):
        raise ValueError(f"The model covers {model.horizon} steps. Leave out --horizon.")
    if source.data:
        if count is not None:
            raise ValueError("--n-episodes is for --env; all of --data is used. Leave it out.")
        return replace(source, horizon=None).read(whole=False)
    if not source.env:
        raise ValueError("Say which episodes to replay: --data LOG, or --env to play new ones.")
    collector = replace(source, horizon=model.horizon).collector(seed, like=parts.card.source)
    count = _EPISODES if count is None else count
    return collector.collect(count, n_jobs=jobs, stream=_FRESH_STREAM)


def _rows(model: "Model", episodes: "Episodes", statuses: "list[Status]") -> list[dict[str, Any]]:
    """Return a flat record for each episode, counted from 1 in the order replayed."""
    from mdp_guarantees.bands.model import parts_of
    from mdp_guarantees.operations.monitor.status import Alarm

    episodes = parts_of(model).card.aligned(episodes)
    label = episodes.source.encoder.domain.label
    explained = [item.name for item in fields(Alarm)]
    return [
        {
            "episode": index + 1,
            "start": label(episodes.observations[index, 0]),
            "steps": status.step,
            "inside": status.inside,
            "near_miss": status.near_miss,
            "drifted": status.drifted,
            **{f"alarm_{name}": getattr(status.alarm, name, None) for name in explained},
        }
        for index, status in enumerate(statuses)
    ]


def _limits(model: "Model", episodes: "Episodes") -> list[str]:
    """Say which episodes the band and the log do not both cover to the end."""
    short = int(((episodes.lengths < model.horizon) & ~episodes.terminated).sum())
    long = int((episodes.lengths > model.horizon).sum())
    cut = f"{short:,} episode(s) were cut short, and are judged on the steps that they have."
    past = f"{long:,} episode(s) went past step {model.horizon}, where there is no guarantee."
    return [cut] * bool(short) + [past] * bool(long)
