"""`mdp-guarantees run`: the main job."""

from dataclasses import asdict, replace
from typing import Literal

from mdp_guarantees.cli import options
from mdp_guarantees.cli.console import kept_warnings, say, say_json, tell
from mdp_guarantees.cli.env_options import Scheduler
from mdp_guarantees.cli.sources import EpisodeOptions
from mdp_guarantees.files.output import new_folder, to_json, write_text


def run(
    *,
    source: EpisodeOptions = EpisodeOptions(),  # noqa: B008
    behavior: options.Behavior = "cumulative_reward",
    delta: options.Delta = 0.1,
    method: Literal["scaled-sd", "tight", "strict", "bonferroni", "raw-qr"] = "scaled-sd",
    confidence: options.Confidence = 0.95,
    side: options.Side = "both",
    bounds: options.Bounds = None,
    groups: options.Groups = None,
    forest: options.Forest = "per-step",
    sigma_floor: float = 0.2,
    n_train: int | None = None,
    n_calibration: int | None = None,
    n_test: int | None = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    scheduler: Scheduler = None,
    out: options.OutFolder = None,
    json: options.Json = False,
) -> None:
    """Fit bands, check them on held-out episodes, and write a report.

    Example: `mdp-guarantees run --env CartPole-v1 --policy random --horizon 100`

    A floor on an agent's return:
    `mdp-guarantees run --env ENV_ID --policy agent.zip --side lower --method tight`

    From a log: `mdp-guarantees run --data log.csv`

    Args:
        method: The method whose model is saved. All are compared. scaled-sd is the talk's; tight
            has the same guarantee and is usually far narrower.
        sigma_floor: The least sigma, as a share of the raw band's width; 0 is the slides' method.
        n_train: Episodes to train on: 2,000, or a share of --data.
        n_calibration: Episodes to calibrate on: 2,000, or a share of --data.
        n_test: Episodes to hold out: 5,000, or a share of --data.
    """
    from mdp_guarantees.bands.inputs import inputs_of_episodes
    from mdp_guarantees.cli.findings import say_findings
    from mdp_guarantees.conformal.methods import METHODS
    from mdp_guarantees.conformal.sizes import choose_sizes
    from mdp_guarantees.conformal.spec import BandSpec
    from mdp_guarantees.conformal.training import Training
    from mdp_guarantees.episodes.behavior import Behavior
    from mdp_guarantees.episodes.card import versions
    from mdp_guarantees.errors import check_count
    from mdp_guarantees.evaluation.comparison import compare_methods
    from mdp_guarantees.parallel import worker_count
    from mdp_guarantees.report.last_step import last_step
    from mdp_guarantees.report.run_page import write_report
    from mdp_guarantees.report.tables import missing_levels

    level = None if confidence == "none" else confidence
    spec = BandSpec(
        method=method, delta=delta, confidence=level, side=side, sigma_floor=sigma_floor
    )
    followed, jobs = Behavior.parse(behavior), worker_count(jobs)
    check_count("seed", seed, least=0)
    if scheduler is not None and source.data:
        raise ValueError("--scheduler only shares out collection, so --data has no use for it.")
    asked = {"n_train": n_train, "n_calibration": n_calibration, "n_test": n_test}
    name = source.data.stem if source.data else source.env or "run"
    with new_folder(out, name) as folder, kept_warnings() as warnings:
        if source.data:
            episodes = source.read()
            sizes = choose_sizes(spec, episodes.horizon, asked, len(episodes))
        else:
            collector = source.collector(seed)
            sizes = choose_sizes(spec, collector.horizon, asked)
            tell(f"Collecting {sizes.total:,} episodes of {collector.horizon} steps.")
            if collector.policy.deterministic is not None and not any(asked.values()):
                tell("For a quicker look: --n-train 300 --n-calibration 300 --n-test 300")
            episodes = collector.collect(sizes.total, n_jobs=jobs, scheduler=scheduler)
        tell(f"Training on {sizes.n_train:,} episodes and calibrating on {sizes.n_calibration:,}.")
        try:
            inputs = inputs_of_episodes(episodes, followed, bounds=bounds, groups=groups)
            specs = [replace(spec, method=name, confidence=level) for name in METHODS]
            how = Training(forest=forest, seed=seed, n_jobs=jobs)
            comparison = compare_methods(episodes, inputs, sizes, specs, spec, how)
        except ValueError:
            if not source.data:  # They may have taken hours to collect.
                episodes.save(folder / "episodes.npz")
                tell(f"The episodes are kept, for --data {folder / 'episodes.npz'}")
            raise
        settings = {
            **asdict(source),
            "policy": episodes.source.policy,
            "horizon": episodes.horizon,
            "behavior": behavior,
            **vars(spec),
            "confidence": level,
            "bounds": bounds,
            "groups": groups,
            "forest": forest,
            **vars(sizes),
            "seed": seed,
            "versions": versions(),
        }
        results = comparison.describe() | {"warnings": warnings, "folder": folder}
        episodes.save(folder / "episodes.npz")
        comparison.model.save(folder / "model.npz")
        write_text(folder / "settings.json", to_json(settings))
        write_report(folder, comparison, episodes, warnings)
        write_text(folder / "results.json", to_json(results))
    if json:
        say_json(results)
        return
    say_findings(comparison.model, comparison.results, comparison.test)
    for line in missing_levels(comparison.model):
        say(f"Note: {line}")
    say(f"\n{last_step(comparison.model, episodes)}")
    say(f"Wrote {folder}. Open {folder / 'report.html'}")
