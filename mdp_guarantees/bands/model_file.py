"""A model as a header and plain arrays, and back again with every part checked."""

from typing import Any

import numpy as np

from mdp_guarantees.bands.calibrated import Calibrated
from mdp_guarantees.bands.groups import COLUMN, GIVEN, SCENARIO, Grouping
from mdp_guarantees.conformal.methods.calibration import Calibration
from mdp_guarantees.conformal.shapes import shape_from_arrays
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.conformal.strata import Strata
from mdp_guarantees.episodes.behavior import Behavior
from mdp_guarantees.episodes.card import Card
from mdp_guarantees.episodes.source import check_same_function
from mdp_guarantees.files.output import PathLike
from mdp_guarantees.files.references import as_function
from mdp_guarantees.stats.levels import check_probability
from mdp_guarantees.storage.archive import (
    Arrays,
    DamagedError,
    Header,
    nest,
    require,
    unnest,
    write_archive,
)


def save_model(model: Calibrated, path: PathLike) -> None:
    """Write a file of the kind "model"."""
    write_archive(path, "model", *pack_model(model))


def pack_model(model: Calibrated) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays."""
    header = {
        "spec": vars(model.spec),
        "levels": [
            {"delta": delta, "needs": level if isinstance(level, int) else None}
            for delta, level in model.levels.items()
        ],
        "groups": model.grouping and model.grouping.rule,
        "behavior": model.behavior and model.behavior.describe(),
        "card": model.card.describe(),
    }
    arrays = {
        "bounds": np.array(model.bounds),
        "episode_ids": model.card.episode_ids,
        **nest("strata", vars(model.strata)),
        **nest("shape", model.shape.to_arrays()),
    }
    if model.start_range is not None:
        arrays["start_range"] = model.start_range
    for index, level in enumerate(model.levels.values()):
        if isinstance(level, Calibration):
            arrays |= nest(f"levels/{index}", vars(level))
    return header, arrays


def unpack_model(
    header: Header,
    arrays: Arrays,
    *,
    features: Any = None,
    behavior: Any = None,
    groups: Any = None,
) -> Calibrated:
    """Undo `pack_model`, with the user's own functions given again."""
    try:
        spec = BandSpec(**header["spec"])
        levels = {
            check_probability("delta", level["delta"]): (
                Calibration(**unnest(f"levels/{index}", arrays))
                if level["needs"] is None
                else int(level["needs"])
            )
            for index, level in enumerate(header["levels"])
        }
        lower, upper = arrays["bounds"]
    except ValueError as error:
        raise DamagedError(str(error)) from error
    model = Calibrated(
        spec=spec,
        shape=shape_from_arrays(spec.method, spec.side, unnest("shape", arrays)),
        levels=levels,
        bounds=(lower, upper),
        grouping=_grouping(header["groups"], groups),
        strata=Strata(**unnest("strata", arrays)),
        behavior=Behavior.rebuild(header["behavior"], behavior) if header["behavior"] else None,
        card=Card.rebuild(header["card"], arrays["episode_ids"], features),
        start_range=arrays.get("start_range"),
    )
    _check(model)
    return model


def _grouping(rule: str | None, given: Any) -> Grouping | None:
    require(
        rule in (None, SCENARIO, GIVEN) or str(rule).startswith(("function ", COLUMN)),
        "its rule for groups is unknown",
    )
    if given is None:
        return None if rule is None else Grouping(rule)
    function = as_function("groups", given)
    check_same_function("groups", rule and Grouping(rule).function_name, function)
    return Grouping(str(rule), function)


def _check(model: Calibrated) -> None:
    (lower, upper), names, index = model.bounds, model.strata.names, model.strata.index
    require(model.card.n_features == model.shape.size[0], "its card does not match its forest")
    require(isinstance(model.levels.get(model.spec.delta), Calibration), "it is not calibrated")
    require(lower.shape == (model.horizon,) and lower.dtype == float, "its bounds are misshapen")
    seen = model.start_range
    require(
        seen is None or (seen.shape == (2, model.card.n_features) and seen.dtype.kind in "biuf"),
        "its range of starts is misshapen",
    )
    require((lower <= upper).all(), "its bounds are out of order")
    require(
        names.dtype.kind == "U"
        and np.array_equal(names, np.unique(names))
        and (model.grouping is not None or len(names) == 1)
        and index.dtype.kind == "i"
        and index.ndim == 1
        and np.array_equal(np.unique(index), np.arange(len(names))),
        "its groups do not fit together",
    )
    for level in model.levels.values():
        if isinstance(level, Calibration):
            require(
                all(
                    values.dtype == float and np.isfinite(values).all()
                    for values in vars(level).values()
                )
                and level.margins.shape == (len(names), model.horizon)
                and level.scale.shape == (model.horizon,)
                and (level.scale > 0).all()
                and level.scores.ndim == 1
                and 0 < len(level.scores) <= len(index),
                "a calibration is misshapen or not finite",
            )
