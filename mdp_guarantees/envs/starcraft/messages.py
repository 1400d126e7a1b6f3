"""The game's protocol messages: building requests, and reading units from observations."""

from pathlib import Path

import numpy as np
from s2clientprotocol import common_pb2, debug_pb2, raw_pb2, sc2api_pb2

from mdp_guarantees.envs.starcraft.units import ATTACK, ATTACK_MOVE, MOVE, NO_ORDER, STOP

BLUE_PLAYER, RED_PLAYER = 1, 2
ABILITIES = {STOP: 4, MOVE: 16, ATTACK_MOVE: 23, ATTACK: 23}


def create_game(map_file: Path, seed: int) -> sc2api_pb2.RequestCreateGame:
    """Ask for a game against the computer, without fog. The map travels in the request."""
    return sc2api_pb2.RequestCreateGame(
        local_map={"map_path": map_file.name, "map_data": map_file.read_bytes()},
        player_setup=[
            {"type": sc2api_pb2.Participant},
            {
                "type": sc2api_pb2.Computer,
                "race": common_pb2.Terran,
                "difficulty": sc2api_pb2.VeryHard,
            },
        ],
        disable_fog=True,
        realtime=False,
        random_seed=seed,
    )


def join_game() -> sc2api_pb2.RequestJoinGame:
    """Ask to play with raw observations and orders."""
    return sc2api_pb2.RequestJoinGame(race=common_pb2.Terran, options={"raw": True})


def create_units(owner: int, unit_type: int, places: np.ndarray) -> list[debug_pb2.DebugCommand]:
    """Return debug commands for a unit at each of the map's places (count, 2)."""
    unit = {"owner": owner, "unit_type": unit_type, "quantity": 1}
    return [
        debug_pb2.DebugCommand(create_unit={"pos": {"x": x, "y": y}, **unit})
        for x, y in places.tolist()
    ]


def give_orders(
    orders: np.ndarray, tags: list[int], origin: np.ndarray
) -> sc2api_pb2.RequestAction:
    """Return the request for Blue's orders (blue_slots, 4); `tags` holds each slot's unit."""
    request = sc2api_pb2.RequestAction()
    for tag, (kind, x, y, target) in zip(tags, orders.tolist(), strict=False):
        if kind == NO_ORDER:
            continue
        command = request.actions.add().action_raw.unit_command
        command.ability_id = ABILITIES[int(kind)]
        command.unit_tags.append(tag)
        if kind == ATTACK:
            command.target_unit_tag = tags[int(target)]
        elif kind != STOP:
            point = command.target_world_space_pos
            point.x, point.y = (origin + np.array([x, y])).tolist()
    return request


def playable_area(game_info: sc2api_pb2.ResponseGameInfo) -> np.ndarray:
    """Return the lower and the upper corner (2, 2) of the ground that units can stand on."""
    area = game_info.start_raw.playable_area
    return np.array([[area.p0.x, area.p0.y], [area.p1.x, area.p1.y]], dtype=float)


def read_units(
    response: sc2api_pb2.ResponseObservation, owner: int, unit_type: int
) -> dict[int, list[float]]:
    """Return, by tag, the table rows of one player's living units of a type, in map positions."""
    return {
        unit.tag: [
            unit.pos.x,
            unit.pos.y,
            unit.health + unit.shield,
            unit.weapon_cooldown,
            float(len(unit.orders) > 0),
        ]
        for unit in response.observation.raw_data.units
        if unit.owner == owner
        and unit.unit_type == unit_type
        and unit.display_type == raw_pb2.Visible
        and unit.health > 0
    }
