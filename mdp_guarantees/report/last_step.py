"""The one figure that most people want from a run: where the band ends."""

import numpy as np

from mdp_guarantees.bands.model import Model, parts_of
from mdp_guarantees.episodes.record import Episodes
from mdp_guarantees.report.tables import number

_STARTS = 200


def last_step(model: Model, episodes: Episodes) -> str:
    """Give the band's edges at the horizon, over a sample of the episodes' starts."""
    sample = episodes.starts[:: -(-len(episodes) // _STARTS)]
    band, (title,) = model.predict(sample), parts_of(model).titles
    edges = {"floor": band.lower[:, -1], "ceiling": band.upper[:, -1]}
    edges.pop({"lower": "ceiling", "upper": "floor"}.get(model.side, ""), None)
    parts = []
    for name, values in edges.items():
        low, middle, high = map(number, np.quantile(values, [0, 0.5, 1], method="lower"))
        spread = "" if low == high else f" (from {low} to {high}, by the start)"
        parts.append(f"a {name} of {middle}{spread}")
    return (
        f"After {model.horizon:,} steps the {title} typically has {' and '.join(parts)}. "
        "For one start's band, use mdp-guarantees predict."
    )
