"""`mdp-guarantees evaluate`."""

from dataclasses import replace

from mdp_guarantees.cli import options
from mdp_guarantees.cli.console import kept_warnings, say_json
from mdp_guarantees.cli.sources import EpisodeOptions

# Fits draw from stream 0, so even the seed of the fit gives fresh episodes here.
_FRESH_STREAM = 1


def evaluate(
    model: options.ModelFile,
    /,
    *,
    source: EpisodeOptions = EpisodeOptions(),  # noqa: B008
    behavior: options.OwnBehavior = None,
    groups: options.OwnGroups = None,
    n_test: int | None = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = -1,
    json: options.Json = False,
) -> None:
    """Check a saved model on fresh episodes, by default of its own env and policy.

    Example: `mdp-guarantees evaluate runs/NAME/model.npz --n-test 2000`

    Args:
        n_test: How many episodes to collect: 5,000 by default. All of --data is used.
    """
    from mdp_guarantees.bands.model import parts_of
    from mdp_guarantees.cli.findings import promise_for, say_findings
    from mdp_guarantees.conformal.sizes import Sizes
    from mdp_guarantees.evaluation import coverage
    from mdp_guarantees.evaluation.comparison import describe_result
    from mdp_guarantees.operations.loading import load_model

    with kept_warnings() as warnings:
        loaded = load_model(model, features=source.features, behavior=behavior, groups=groups)
        parts = parts_of(loaded)
        parts.check_functions()
        if source.horizon not in (None, loaded.horizon):
            raise ValueError(f"The model covers {loaded.horizon} steps. Leave out --horizon.")
        source = replace(source, horizon=loaded.horizon)
        if source.data and n_test is not None:
            raise ValueError("--n-test is for collecting; all of --data is used. Leave it out.")
        if source.data:
            episodes = source.read()
        else:
            collector = source.collector(seed, like=parts.card.source)
            count = Sizes.n_test if n_test is None else n_test
            episodes = collector.collect(count, n_jobs=jobs, stream=_FRESH_STREAM)
        result = coverage.evaluate(loaded, episodes, n_jobs=jobs)
    if not json:
        say_findings(loaded, {loaded.method: result}, episodes)
        return
    notes = dict.fromkeys(filter(None, (parts.card.scope, *loaded.notes, episodes.source.note)))
    say_json(
        {"method": loaded.method, **describe_result(result), "promise": promise_for(loaded, result)}
        | {"notes": list(notes), "warnings": [*warnings, *result.warnings]}
    )
