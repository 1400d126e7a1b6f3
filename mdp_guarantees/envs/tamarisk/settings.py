"""The river's size, rates and costs."""

import math
from dataclasses import dataclass

from mdp_guarantees.errors import check_count
from mdp_guarantees.files.settings import check_number

MAX_ACTIONS = 20_000


@dataclass(frozen=True)
class RiverSettings:
    """Defaults are those of the original simulator's manual; envs/tamarisk.toml explains each."""

    edges: int = 7
    slots: int = 1
    budget: int = 1
    native_death: float = 0.2
    tamarisk_death: float = 0.2
    native_seeds: int = 200
    tamarisk_seeds: int = 200
    downstream: float = 0.5
    upstream: float = 0.1
    tamarisk_weight: float = 1.0
    eradication_success: float = 0.85
    planting_success: float = 0.65
    invaded_edge_cost: float = 10.0
    invaded_slot_cost: float = 0.1
    empty_slot_cost: float = 0.05
    eradicate_cost: float = 0.5
    plant_cost: float = 0.9
    eradicate_slot_cost: float = 0.4
    plant_slot_cost: float = 0.4
    eradicate_plant_slot_cost: float = 0.8
    discount: float = 0.95
    arrivals: bool = False
    native_arrival_trials: tuple[int, ...] = (221, 184, 786, 788, 853, 546, 687)
    native_arrival_chance: tuple[float, ...] = (
        0.4453871940548014,
        0.9391491627785106,
        0.029040787574867943,
        0.22876222127045265,
        0.21659939713061338,
        0.9014274576114836,
        0.0254458609934608,
    )
    tamarisk_arrival_trials: tuple[int, ...] = (863, 125, 101, 329, 489, 504, 810)
    tamarisk_arrival_chance: tuple[float, ...] = (
        0.7215400323407826,
        0.38120423768821243,
        0.22169166627303505,
        0.9452706955539223,
        0.4221165755827173,
        0.030589983033553536,
        0.5414124727934966,
    )

    def __post_init__(self) -> None:
        check_count("edges", self.edges, most=127)
        check_count("slots", self.slots, most=16)
        check_count("budget", self.budget, least=0)
        if not isinstance(self.arrivals, bool):
            raise ValueError(f"arrivals={self.arrivals!r} must be true or false.")
        check_number("upstream", self.upstream, 0, 0.499)
        check_number("downstream", self.downstream, 0, 0.999)
        check_number("discount", self.discount, 0, 0.999)
        check_number("tamarisk_weight", self.tamarisk_weight, 0.01, 100)
        for name, value in vars(self).items():
            if name.endswith(("_death", "_success")):
                check_number(name, value, 0, 1)
            elif name.endswith("_cost"):
                check_number(name, value, 0)
            elif name.endswith("_seeds"):
                check_count(name, value, least=0, most=100_000)
            elif "_arrival_" in name and self.arrivals:
                self._check_arrivals(name, value)
        treated = range(min(self.budget, self.edges) + 1)
        if sum(math.comb(self.edges, k) * 3**k for k in treated) > MAX_ACTIONS:
            raise ValueError(
                f"budget={self.budget} on {self.edges} edges is past the limit of "
                f"{MAX_ACTIONS:,} actions. Lower the budget."
            )

    def _check_arrivals(self, name: str, values: object) -> None:
        if not isinstance(values, tuple) or len(values) != self.edges:
            raise ValueError(f"{name} must be a list of {self.edges} values, one for each edge.")
        for value in values:
            if name.endswith("_trials"):
                check_count(name, value, least=0, most=100_000)
            else:
                check_number(name, value, 0, 1)
