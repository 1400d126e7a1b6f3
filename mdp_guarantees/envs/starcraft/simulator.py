"""The engine that needs no game."""

import numpy as np

from mdp_guarantees.envs.starcraft import combat
from mdp_guarantees.envs.starcraft.settings import BattleSettings
from mdp_guarantees.envs.starcraft.units import ATTACK, ATTACK_MOVE


class Simulator:
    """A `rules.Engine` that fights any number of battles, unit by unit."""

    def __init__(self, settings: BattleSettings) -> None:
        blue, red = settings.unit_types
        self._figures = np.array([combat.figures_of(blue, red), combat.figures_of(red, blue)])
        self._red_order = ATTACK if settings.version else ATTACK_MOVE
        self._blue_slots = settings.blue_slots
        self._slots = settings.blue_slots + settings.red_slots
        self.begin(np.zeros(0))

    def begin(self, seeds: np.ndarray) -> None:
        self.units = np.zeros((len(seeds), self._slots, combat.COLUMNS), np.float32)
        self._states = seeds.astype(np.uint64)
        self._loop = 0

    def spawn(self, battle: int, first_slot: int, places: np.ndarray) -> None:
        combat.place(self.units[battle], self._blue_slots, self._figures, first_slot, places)

    def advance(self, orders: np.ndarray, loops: int, running: np.ndarray) -> None:
        combat.fight(
            self.units,
            self._figures,
            self._states,
            orders,
            running,
            self._red_order,
            self._loop,
            loops,
        )
        self._loop += loops

    def close(self) -> None:
        pass
