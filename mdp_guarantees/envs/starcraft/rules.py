"""The rules of the battle, for any engine and any number of battles side by side."""

from typing import Protocol

import numba
import numpy as np

from mdp_guarantees.envs.starcraft.actions import as_orders
from mdp_guarantees.envs.starcraft.arena import BLUE_X, RED_X, REINFORCEMENT_X, formation
from mdp_guarantees.envs.starcraft.settings import BattleSettings
from mdp_guarantees.envs.starcraft.units import HEALTH

#: The columns of a battle's draw.
BLUE, RED, REINFORCEMENTS, SEED = range(4)


class Engine(Protocol):
    """Moves units and lets them fight. It knows nothing of rewards or reinforcements.

    Attributes:
        units: (n, slots, k) float32, Blue's slots first, with the columns that units.py names.
    """

    units: np.ndarray

    def begin(self, seeds: np.ndarray) -> None:
        """Start an empty game for each seed."""

    def spawn(self, battle: int, first_slot: int, places: np.ndarray) -> None:
        """Ask for units at places (count, 2), in the slots from `first_slot` on."""

    def advance(self, orders: np.ndarray, loops: int, running: np.ndarray) -> None:
        """Give Blue's orders (n, blue_slots, 4) and play on. With 0 loops, just show new units."""

    def close(self) -> None:
        """Release whatever the engine holds."""


def draw(settings: BattleSettings, rng: np.random.Generator) -> list[int]:
    """Draw the sizes of Blue, Red and the reinforcements, each uniformly, and the game's seed."""
    spans = (settings.blue, settings.red, settings.reinforcements, (0, 2**32 - 1))
    shares = rng.random(len(spans)).tolist()
    return [low + int(u * (high - low + 1)) for (low, high), u in zip(spans, shares, strict=True)]


class Battles:
    """Battles that start together. One that has ended holds its state and earns nothing.

    Attributes:
        steps: The steps played so far.
        running: (n,), whether each battle goes on.
        won: (n,), whether Blue has won.
        arrived: (n,), the reinforcements that have come so far.
    """

    def __init__(self, settings: BattleSettings, engine: Engine, draws: np.ndarray) -> None:
        """Field the armies of `draws` (n, 4), whose rows are as `draw` gives them."""
        self._settings, self._engine, self._draws = settings, engine, draws
        self._payoffs = (settings.kill_reward, settings.loss_penalty, settings.win_reward)
        self._standing = draws[:, [BLUE, RED]].copy()
        self.steps = 0
        self.running = np.ones(len(draws), dtype=bool)
        self.won = np.zeros(len(draws), dtype=bool)
        self.arrived = np.zeros(len(draws), dtype=np.int64)

        blue_type, red_type = settings.unit_types
        engine.begin(draws[:, SEED])
        for battle, (blue, red) in enumerate(self._standing.tolist()):
            engine.spawn(battle, 0, formation(blue, blue_type, BLUE_X))
            engine.spawn(battle, settings.blue_slots, formation(red, red_type, RED_X))
        engine.advance(np.zeros((len(draws), settings.blue_slots, 4), np.float32), 0, self.running)

    @property
    def countdown(self) -> int:
        """The steps that are left before the reinforcements set out."""
        return max(self._settings.reinforcement_step - self.steps, 0)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Play one step with valid actions (n, blue_slots), and return the rewards (n,)."""
        settings, engine = self._settings, self._engine
        orders = as_orders(engine.units, actions)
        if self.steps == settings.reinforcement_step:
            self._reinforce()
        engine.advance(orders, settings.loops_per_step, self.running)
        self.steps += 1
        # Blue waits even if the number drawn is 0: an early win would give that number away.
        pending = settings.reinforcements[1] > 0 and self.steps <= settings.reinforcement_step
        return _settle(
            engine.units,
            settings.blue_slots,
            self._standing,
            self.running,
            self.won,
            pending,
            *self._payoffs,
        )

    def _reinforce(self) -> None:
        self.arrived = self._draws[:, REINFORCEMENTS] * self.running
        self._standing[:, RED] += self.arrived
        for battle in np.flatnonzero(self.arrived).tolist():
            self._engine.spawn(
                battle,
                self._settings.blue_slots + int(self._draws[battle, RED]),
                formation(int(self.arrived[battle]), self._settings.unit_types[1], REINFORCEMENT_X),
            )


@numba.njit(cache=True, nogil=True)
def _settle(
    units: np.ndarray,
    blue_slots: int,
    standing: np.ndarray,
    running: np.ndarray,
    won: np.ndarray,
    pending: bool,
    kill_reward: float,
    loss_penalty: float,
    win_reward: float,
) -> np.ndarray:
    """Return a step's rewards, and bring `standing`, `running` and `won` up to date."""
    rewards = np.zeros(len(units))
    for b in range(len(units)):
        if not running[b]:
            continue
        blue = red = 0
        for slot in range(units.shape[1]):
            if units[b, slot, HEALTH] > 0:
                blue += slot < blue_slots
                red += slot >= blue_slots
        won[b] = blue > 0 and red == 0 and not pending
        running[b] = blue > 0 and not won[b]
        rewards[b] = (
            kill_reward * (standing[b, RED] - red)
            - loss_penalty * (standing[b, BLUE] - blue)
            + win_reward * won[b]
        )
        standing[b, BLUE], standing[b, RED] = blue, red
    return rewards
