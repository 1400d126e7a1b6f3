"""How many episodes train, calibrate and test. Counts alone decide, never the episodes."""

from dataclasses import dataclass, replace

from mdp_guarantees.bands.fitting import LEAST_TRAINING, calibration_size
from mdp_guarantees.conformal.methods import check_enough, episodes_needed
from mdp_guarantees.conformal.spec import BandSpec
from mdp_guarantees.errors import TooFewError, check_count


@dataclass(frozen=True)
class Sizes:
    """The three disjoint parts of a run."""

    n_train: int = 2000
    n_calibration: int = 2000
    n_test: int = 5000

    @property
    def total(self) -> int:
        return self.n_train + self.n_calibration + self.n_test


def choose_sizes(
    spec: BandSpec, horizon: int, asked: dict[str, int | None], available: int | None = None
) -> Sizes:
    """Fill in the sizes that were not `asked` for: the defaults, or shares of a file's episodes."""
    least = {"n_train": LEAST_TRAINING, "n_calibration": 1, "n_test": 1}
    given = {
        name: check_count(name, size, least=least[name])
        for name, size in asked.items()
        if size is not None
    }
    sizes = Sizes(**given) if available is None else _share_out(spec, horizon, given, available)
    check_enough(spec, horizon, sizes.n_calibration)
    return sizes


def _share_out(spec: BandSpec, horizon: int, given: dict[str, int], available: int) -> Sizes:
    """Hold out a quarter, or what the guarantee can spare, which may be none."""
    try:
        calibration_size(spec, available, horizon)
    except TooFewError as error:
        message = f"{error} {_within_reach(spec, horizon, available)}".strip()
        raise TooFewError(message, error.needed) from None
    least_train = given.get("n_train", LEAST_TRAINING)
    least_calibration = given.get("n_calibration", episodes_needed(spec, horizon))
    spare = available - least_train - least_calibration
    if spare < given.get("n_test", 0):
        flags = ", ".join(f"--{name.replace('_', '-')} {size}" for name, size in given.items())
        raise ValueError(
            f"With {flags}, {available - spare + given.get('n_test', 0):,} episodes are needed, "
            f"but there are {available:,}. Lower the sizes, or leave them out."
        )
    fixed_fit = "n_train" in given and "n_calibration" in given
    n_test = given.get("n_test", spare if fixed_fit else min(spare, available // 4))
    rest = available - n_test
    if "n_train" in given:
        return Sizes(least_train, given.get("n_calibration", rest - least_train), n_test)
    n_calibration = given.get("n_calibration") or calibration_size(spec, rest, horizon)
    return Sizes(rest - n_calibration, n_calibration, n_test)


def _within_reach(spec: BandSpec, horizon: int, available: int) -> str:
    """Name the weaker promises that `available` episodes do allow."""

    def allowed(weaker: BandSpec) -> bool:
        return episodes_needed(weaker, horizon) + LEAST_TRAINING <= available

    deltas = (hundredths / 100 for hundredths in range(1, 51))
    least = next((delta for delta in deltas if allowed(replace(spec, delta=delta))), None)
    ways = [f"--delta {least:g}"] if least else []
    if allowed(replace(spec, confidence=None)):
        ways.append("--confidence none, which promises coverage only on average over logs")
    return f"These {available:,} are enough for {', or for '.join(ways)}." if ways else ""
