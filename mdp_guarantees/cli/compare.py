"""`mdp-guarantees compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mdp_guarantees.cli.check import SignoffOptions, SourceOptions, sign_off


def compare(
    candidate: str | None = None,
    /,
    baseline: str | None = None,
    *,
    margin: Annotated[float, Parameter(allow_leading_hyphen=True)] = 0.0,
    paired: bool = False,
    bounds: Annotated[tuple[float, float] | None, Parameter(allow_leading_hyphen=True)] = None,
    test: SignoffOptions = SignoffOptions(),  # noqa: B008
    source: SourceOptions = SourceOptions(),  # noqa: B008
) -> int:
    """Test a new policy against the old. Exits with 0 pass, 3 fail or 4 inconclusive.

    It compares success rates. With no goal and no success flag it compares returns: their means
    within --bounds, or else how often each policy wins a pair.

    Example: `mdp-guarantees compare new.csv old.csv --margin 0.05`

    Or: `mdp-guarantees compare --env CartPole-v1 --policy new.zip --baseline old.zip --at-least
    500 --margin 0.05 --max-episodes 300`

    Args:
        candidate: The new policy's results, or the env; the same as --data or --env.
        baseline: The old policy's results; or, with --env, the old policy.
        margin: How much worse is still acceptable: 0.05 is 5 points of success rate. With
            --bounds it is in the return's units.
        paired: The files' trials share starts that were chosen beforehand. On an env they do.
        bounds: Limits LOW HIGH that no return can pass, to compare means.
    """
    from mdp_guarantees.signoff.deciding import Request

    request = Request(
        scoring=test.scoring(bounds),
        margin=margin,
        paired=paired,
        confidence=test.confidence,
        max_episodes=test.max_episodes,
    )
    new = source.given(candidate)
    if baseline is None:
        raise ValueError("Give --baseline: the old policy's results or, with --env, the policy.")
    old = replace(new, data=Path(baseline)) if new.data else replace(new, policy=baseline)
    return sign_off(request, [new, old], test)
