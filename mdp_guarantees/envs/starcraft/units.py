"""The kinds of unit, with the game's figures, and the table in which engines report units."""

from dataclasses import dataclass, replace

#: Every unit's row starts with these columns. The row of a dead or absent unit is all zeros.
X, Y, HEALTH, COOLDOWN, BUSY = range(5)
BLUE_COLUMNS = 5
#: The game does not show an enemy's cooldown or orders.
RED_COLUMNS = 3

#: An order is a row of its kind, a point's x and y, and the slot of a target.
KIND, POINT_X, POINT_Y, TARGET = range(4)
NO_ORDER, STOP, MOVE, ATTACK_MOVE, ATTACK = range(5)

#: The game changes each shot's delay by a number of loops between these two.
JITTER = (-1.0, 2.0)


@dataclass(frozen=True, kw_only=True)
class UnitType:
    """A unit without upgrades. Times are in game loops, of which a game second has 16.

    Attributes:
        range: From the shooter's edge to the target's.
        bonus: Extra damage to armoured units.
        hits: Hits in one attack; armour is taken off each.
        healing: Hit points regained in a loop.
        lookout: How far past its range, or past 5 if that is more, it notices an enemy.
    """

    game_id: int
    hit_points: float
    damage: float
    period: float
    range: float
    speed: float
    radius: float
    shield: float = 0.0
    armor: float = 0.0
    armored: bool = False
    bonus: float = 0.0
    hits: int = 1
    healing: float = 0.0
    lookout: float = 0.5

    @property
    def health(self) -> float:
        """Hit points and shield together."""
        return self.hit_points + self.shield

    def reach(self, enemy: "UnitType") -> float:
        """Return the distance between centres at which this unit can fire."""
        return self.range + self.radius + enemy.radius


#: The game's multiplayer data, which version 0 of the simulator uses.
UNIT_TYPES = {
    "marine": UnitType(
        game_id=48, hit_points=45, damage=6, period=13.773, range=5, speed=0.140625, radius=0.375
    ),
    "marauder": UnitType(
        game_id=51,
        hit_points=125,
        damage=10,
        period=24,
        range=6,
        speed=0.140625,
        radius=0.5625,
        armor=1,
        armored=True,
        bonus=10,
    ),
    "zergling": UnitType(
        game_id=105,
        hit_points=35,
        damage=5,
        period=11.137,
        range=0.1,
        speed=0.18457,
        radius=0.375,
        healing=0.017,
    ),
    "zealot": UnitType(
        game_id=73,
        hit_points=100,
        damage=8,
        period=19.2,
        range=0.1,
        speed=0.140625,
        radius=0.5,
        shield=50,
        armor=1,
        hits=2,
    ),
    "stalker": UnitType(
        game_id=74,
        hit_points=80,
        damage=13,
        period=29.922,
        range=6,
        speed=0.18457,
        radius=0.625,
        shield=80,
        armor=1,
        armored=True,
        bonus=5,
    ),
}

#: The game's base data, which is all that the map loads.
BASE_UNIT_TYPES = {name: replace(unit, lookout=0.0) for name, unit in UNIT_TYPES.items()}
BASE_UNIT_TYPES["stalker"] = replace(BASE_UNIT_TYPES["stalker"], damage=10, bonus=4, period=23)
