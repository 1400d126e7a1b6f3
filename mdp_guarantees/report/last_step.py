"""The one figure that most people want from a run: where the band ends."""

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.report.tables import number

_STARTS = 200
_MOST_BEHAVIORS = 4


def last_step(model: Model, episodes: Episodes) -> str:
    """Give the band's edges at its last step, over a sample of the episodes' starts."""
    parts = parts_of(model)
    band = model.predict(episodes.starts[:: -(-len(episodes) // _STARTS)])
    unseen = parts.card.blind_end
    step = max(model.horizon - unseen, 1)
    lower, upper = (np.atleast_3d(edge)[:, step - 1] for edge in (band.lower, band.upper))
    edges = {"floor": lower, "ceiling": upper}
    edges.pop({"lower": "ceiling", "upper": "floor"}.get(model.side, ""), None)
    one_start = parts.card.one_start
    clauses = [
        f"{'' if parts.n_joint else 'the '}{title} {'has' if one_start else 'typically has'} "
        + " and ".join(
            _edge(name, values[:, index], spread=not parts.n_joint)
            for name, values in edges.items()
        )
        for index, title in enumerate(parts.titles[:_MOST_BEHAVIORS])
    ]
    if (others := parts.n_joint - _MOST_BEHAVIORS) > 0:
        clauses.append(f"and so on for {others} more")
    sentences = [f"After {step:,} steps {'; '.join(clauses)}."]
    ended = episodes.terminated & (not unseen)
    reached = int(((episodes.lengths == episodes.horizon) | ended).sum())
    if parts.spec.cut == "while-running" and reached < len(episodes):
        sentences.append(f"{reached:,} of the {len(episodes):,} episodes were seen that far.")
    what = "every step's" if one_start else "one start's"
    return " ".join([*sentences, f"For {what} band, use mdp-guarantees predict."])


def _edge(name: str, values: np.ndarray, *, spread: bool) -> str:
    low, middle, high = map(number, np.quantile(values, [0, 0.5, 1], method="lower"))
    return f"a {name} of {middle}" + f" (from {low} to {high}, by the start)" * (
        spread and low != high
    )
