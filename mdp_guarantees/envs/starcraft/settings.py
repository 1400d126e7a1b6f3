"""The battle's armies, timing and rewards."""

from dataclasses import dataclass

from mdp_guarantees.envs.starcraft.arena import MAX_ARMY
from mdp_guarantees.envs.starcraft.units import BASE_UNIT_TYPES, UNIT_TYPES, UnitType
from mdp_guarantees.errors import check_choice, check_count
from mdp_guarantees.files.settings import check_number


@dataclass(frozen=True)
class BattleSettings:
    """envs/starcraft.toml explains each setting. Sizes are the least and the most, inclusive.

    `version` is that of the simulator's dynamics, and comes with the Gymnasium id. The game has
    only its own dynamics, so there it is always 0.
    """

    engine: str = "simulator"
    blue: tuple[int, int] = (5, 20)
    red: tuple[int, int] = (5, 10)
    reinforcements: tuple[int, int] = (0, 15)
    reinforcement_step: int = 14
    blue_unit: str = "marine"
    red_unit: str = "marine"
    loops_per_step: int = 8
    kill_reward: float = 1.0
    loss_penalty: float = 1.0
    win_reward: float = 5.0
    version: int = 0

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ("game", "simulator"))
        check_choice("blue_unit", self.blue_unit, UNIT_TYPES)
        check_choice("red_unit", self.red_unit, UNIT_TYPES)
        # Equal settings must be stored alike, or a model would take them for another env's.
        version = check_count("version", self.version, least=0, most=1)
        plain: dict[str, object] = {
            "version": version if self.engine == "simulator" else 0,
            "blue": _sizes("blue", self.blue, least=1),
            "red": _sizes("red", self.red, least=1),
            "reinforcements": _sizes("reinforcements", self.reinforcements, least=0),
            "reinforcement_step": check_count(
                "reinforcement_step", self.reinforcement_step, most=100_000
            ),
            "loops_per_step": check_count("loops_per_step", self.loops_per_step, most=256),
        }
        for name in ("kill_reward", "loss_penalty", "win_reward"):
            check_number(name, getattr(self, name), 0, 1e9)
            plain[name] = float(getattr(self, name))
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def blue_slots(self) -> int:
        """Rows of the unit table that belong to Blue. Red's follow them."""
        return self.blue[1]

    @property
    def red_slots(self) -> int:
        """Rows for Red's largest army and its largest reinforcement."""
        return self.red[1] + self.reinforcements[1]

    @property
    def unit_types(self) -> tuple[UnitType, UnitType]:
        """Blue's and Red's."""
        types = BASE_UNIT_TYPES if self.version else UNIT_TYPES
        return types[self.blue_unit], types[self.red_unit]


def _sizes(name: str, value: int | tuple[int, ...], *, least: int) -> tuple[int, int]:
    pair = value if isinstance(value, tuple) else (value, value)
    sizes = [check_count(name, size, least=least, most=MAX_ARMY) for size in pair]
    if len(sizes) != 2 or sizes[0] > sizes[1]:
        raise ValueError(
            f"{name}={list(pair)} must be one number, or the least and the most, as in [5, 10]."
        )
    return sizes[0], sizes[1]
