"""Finding PySC2, the game and the map, and saying how to get whichever is missing."""

import importlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mdp_guarantees.envs.domain import SetupError

if TYPE_CHECKING:
    from pysc2.run_configs.lib import RunConfig

DEFAULT_MAP = "SMAC_Maps/32x32_flat.SC2Map"
INSTEAD = "To go without the game, use --env starcraft-sim."
GET_MAP = (
    "Get 32x32_flat.SC2Map from github.com/oxwhirl/smacv2 (in smacv2/env/starcraft2/maps/"
    "SMAC_Maps) and put it in the game's Maps/SMAC_Maps folder, or give its path as map_file."
)

_MAP_LIMIT = 2**26


@dataclass(frozen=True)
class Installation:
    """PySC2's `RunConfig` for the game on this machine, and the map to fight on."""

    run_config: "RunConfig"
    map_file: Path


def find_installation(map_file: str | os.PathLike[str]) -> Installation:
    """Check all that can be checked without a launch. `map_file` is relative to the game's Maps."""
    try:
        # The protocol's generated code sets off a hundred of these, which no user can act on.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            run_configs = importlib.import_module("pysc2.run_configs")
    except (ImportError, TypeError) as error:  # The TypeError is how a newer protobuf refuses.
        cause = str(error).partition("\n")[0]
        raise SetupError(
            f"The real game needs the 'starcraft' extra, which is pysc2 with protobuf 3.20.3 "
            f'({cause}). In the mdp-guarantees folder, run: pip install ".[starcraft]". {INSTEAD}'
        ) from error
    from absl import flags
    from pysc2.lib.sc_process import SC2LaunchError

    if not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()
    try:
        config = run_configs.get()
        build = Path(config.data_dir, "Versions", f"Base{config.version.build_version:05d}")
        program = build / config._exec_name
        if not (program.is_file() and os.access(program, os.X_OK)):
            raise FileNotFoundError(f"{program} is missing or not executable")
    except (OSError, ValueError, SC2LaunchError) as error:
        raise SetupError(
            f"StarCraft II was not found ({error}). Install it (for Linux, see github.com/Blizzard/"
            f"s2client-proto; elsewhere, Battle.net) and set SC2PATH to its folder. {INSTEAD}"
        ) from error

    path = Path(config.data_dir, "Maps") / Path(map_file).expanduser()
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise SetupError(f"The map {path} is missing or unreadable. {GET_MAP} {INSTEAD}")
    if path.stat().st_size > _MAP_LIMIT:
        raise SetupError(f"{path} is past the limit of 64 MiB for a map. {GET_MAP} {INSTEAD}")
    return Installation(config, path)
