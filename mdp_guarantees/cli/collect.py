"""`mdp-guarantees collect`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from mdp_guarantees.cli import options
from mdp_guarantees.cli.console import say, say_json, say_table
from mdp_guarantees.cli.env_options import EnvOptions, Scheduler
from mdp_guarantees.files.output import check_new_file, new_folder

if TYPE_CHECKING:
    from mdp_guarantees.episodes.record import Episodes


def collect(
    *,
    source: EnvOptions = EnvOptions(),  # noqa: B008
    n_episodes: int = 9000,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: Scheduler = None,
    out: Path | None = None,
    replay: int | None = None,
    json: options.Json = False,
) -> None:
    """Run a policy and save its episodes, for --data or read_episodes.

    Example: `mdp-guarantees collect --env tamarisk --n-episodes 4000 --out episodes.npz`

    Args:
        n_episodes: How many to run.
        out: A new .npz file, or a new folder for episodes.npz. By default, one under runs/.
        replay: Play only the episode with this id, as a report gives it, and print each step.
    """
    if source.env is None:
        raise ValueError("Say what to run with --env, for example --env tamarisk.")
    if out and out.suffix.lower() in (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".gz"):
        raise ValueError(f"--out {out}: episodes are saved as npz. Give a .npz file or a folder.")
    if replay is not None and out is None:
        _show(source.collector(seed).replay(replay), json)
        return
    file = check_new_file(out) if out and out.suffix.lower() == ".npz" else None
    with nullcontext(file.parent) if file else new_folder(out, source.env) as folder:
        collector = source.collector(seed)
        if replay is None:
            episodes = collector.collect(n_episodes, n_jobs=jobs, scheduler=scheduler)
        else:
            episodes = collector.replay(replay)
        path = check_new_file(file or folder / "episodes.npz")
        episodes.save(path)
    summary = {
        "path": path,
        "n_episodes": len(episodes),
        "horizon": episodes.horizon,
        "mean_length": episodes.lengths.mean(),
        "mean_return": episodes.rewards.sum(axis=1).mean(),
        "source": episodes.source.describe(),
    }
    if json:
        say_json(summary)
        return
    say(
        f"Wrote {len(episodes):,} episodes of {episodes.source.env}, policy "
        f"{episodes.source.policy}, to {path}. Mean length {summary['mean_length']:.1f} steps, "
        f"mean return {summary['mean_return']:.5g}. {episodes.source.note}".strip()
    )


def _show(episodes: "Episodes", json: bool) -> None:
    """Print the steps of the one episode, and its return."""
    episode, source = episodes[0], episodes.source
    length, episode_id = episode.length, int(episodes.ids[0])
    rewards, observations = episode.rewards[:length], episode.observations[: length + 1]
    actions = None if episode.actions is None else episode.actions[:length]
    total = episode.rewards.sum()
    if json:
        ending = {"length": length, "terminated": episode.terminated, "success": episode.success}
        steps = {"observations": observations, "actions": actions, "rewards": rewards}
        say_json({"id": episode_id, "seed": episode_id % 2**32, "return": total} | ending | steps)
        return
    rows = [["0", "", "", episode.label]]
    for step, so_far in enumerate(rewards.cumsum()):
        action = "" if actions is None else " ".join(f"{value:.4g}" for value in actions[step])
        after = source.encoder.domain.label(observations[step + 1])
        rows.append([str(step + 1), action, f"{rewards[step]:.6g} ({so_far:.6g})", after])
    say_table(["step", "action", "reward (so far)", "observation"], rows)
    flag = {None: "", True: " It succeeded.", False: " It did not succeed."}[episode.success]
    say(
        f"Episode {episode_id} (seed {episode_id % 2**32}) of {source.env}, policy {source.policy}"
        f": {length} steps, return {total:.10g}.{flag} {source.note}".strip()
    )
