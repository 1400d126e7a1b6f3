"""Playing episodes in a user's vector env.

Episode j of sub-env i takes the row j * size + i. So each sub-env has a fixed share, and every
episode that is begun is kept: keeping the first to finish would favour short ones.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from mdp_guarantees.envs.tensors import (
    as_array,
    copied,
    like,
    rows_of,
    stacked,
    tensors_in,
    unstacked,
    untensored,
)
from mdp_guarantees.episodes.agents.sb3 import Agent
from mdp_guarantees.episodes.collection.actors import Actor, Actors, BatchActor, Masks, reset_of
from mdp_guarantees.episodes.collection.audit import remembers
from mdp_guarantees.episodes.collection.fingerprint import fingerprint, memory
from mdp_guarantees.episodes.collection.randomness import borrowed_generators
from mdp_guarantees.episodes.collection.rollout import Rollouts, blamed
from mdp_guarantees.episodes.collection.sheet import Block, Sheet, as_cells
from mdp_guarantees.episodes.collection.vector_envs import Step, Vector


def play_vector(plan: Rollouts, vector: Vector, count: int, seed: int) -> Block:
    """Reset the env from `seed`, and play `count` episodes."""
    actors = plan.policy.bind(vector.single)
    rng = np.random.default_rng([seed, 1])
    rows = [actors] * vector.size
    if not actors.batched and not isinstance(actors.agent, Agent) and reset_of(actors.agent):
        with blamed(actors.name, "copying it, to give each sub-env its own memory,"):
            agents = [copy.deepcopy(actors.agent) for _ in rows]
        rows = [replace(plan.policy, agent=own, loaded=None).bind(vector.single) for own in agents]
    agents = list({id(own): own.agent for own in rows}.values())
    with (
        borrowed_generators(agents, vector.env) as generators,
        blamed(actors.name, f"the vector env {plan.scenario.name}"),
    ):
        generators.reseed(np.random.default_rng([seed, 2]))
        game = _Game(plan, vector, count)
        game.play(lambda: _begin(rows, vector, rng), seed, in_waves=_in_waves(plan, actors))
        reports = game.reports()
        shared = len(agents) == 1 and not isinstance(actors.agent, Agent | None)
        if shared and _remembers(actors, vector, game.opening, generators.reseed):
            reports.append(remembers(actors.name))
    return game.sheet.block(count, reports)


def _in_waves(plan: Rollouts, actors: Actors) -> bool:
    """Say whether all sub-envs must begin together: an autoreset takes no options."""
    return bool(plan.reset_options) or (actors.batched and not actors.restarts_rows)


class _Game:
    """The state of each sub-env. One that is not being recorded writes into a spare last row."""

    def __init__(self, plan: Rollouts, vector: Vector, count: int) -> None:
        self._plan, self._vector, self._count = plan, vector, count
        self.sheet = Sheet(count + 1, plan.horizon, plan.encoder, plan.keeps_steps)
        self.opening: object = None
        self._due = np.arange(vector.size)
        self._live = np.zeros(vector.size, bool)
        self._rows = np.full(vector.size, count)
        self._steps = np.zeros(vector.size, int)
        self._lost = 0
        self._states = as_cells(self.sheet.observations).reshape(-1)
        self._keeps_actions = plan.keeps_steps and vector.single.action_space.shape is not None

    def play(self, begin: Callable[[], BatchActor], seed: int | None, *, in_waves: bool) -> None:
        """Play until every sub-env has had its share."""
        vector, horizon = self._vector, self._plan.horizon
        while (self._due < self._count).any():
            act = begin()
            observations = vector.reset(seed, copy.deepcopy(dict(self._plan.reset_options)) or None)
            self.opening = self.opening if seed is None else copied(observations)
            seed, fresh = None, np.ones(vector.size, bool)
            self._start(fresh, observations)
            while self._live.any() or not (in_waves or (self._due >= self._count).all()):
                actions = act(observations, fresh, vector.masks)
                places = self._rows * horizon + self._steps
                self._record_actions(places, actions)
                step = vector.step(actions)
                self._record(places, step)
                observations, fresh = step.observations, step.fresh
                over = self._live & (step.ended | (self._steps == horizon))
                if over.any():
                    # One sub-env cannot be reset alone, so from a cut on all are reset together.
                    in_waves = in_waves or not step.ended[over].all()
                    self._finish(np.flatnonzero(over), step)
                if not in_waves and fresh.any():
                    self._start(fresh, observations)

    def reports(self) -> list[str]:
        """Say what could not be recorded."""
        lost = (
            "The vector env resets within an episode's last step and does not report the last "
            'observation, which is recorded as NaN. Put it in info["final_obs"], or for a VecEnv '
            'in info["terminal_observation"].'
        )
        return [lost] if self._lost else []

    def _start(self, fresh: np.ndarray, observations: object) -> None:
        which, encoder = np.flatnonzero(fresh & (self._due < self._count)), self._plan.encoder
        if len(which) == 0:
            return
        self._rows[which] = rows = self._due[which]
        self._live[which] = True
        self._due[which] += self._vector.size
        self.sheet.observations[rows, 0] = encoder.record_batch(rows_of(observations, which))
        for row, place in zip(rows, which, strict=True) if encoder.function_name else ():
            self.sheet.starts[int(row)] = encoder.starts([rows_of(observations, int(place))])[0]

    def _record_actions(self, places: np.ndarray, actions: object) -> None:
        if self._keeps_actions:
            values = np.ascontiguousarray(as_array(actions), np.float32).reshape(len(places), -1)
            table = self.sheet.action_table(values.shape[1])
            as_cells(table).reshape(-1)[places] = as_cells(values)

    def _record(self, places: np.ndarray, step: Step) -> None:
        self.sheet.rewards.reshape(-1)[places] = step.rewards
        self._steps += self._live
        if self.sheet.keeps_steps:
            states = np.ascontiguousarray(self._plan.encoder.record_batch(step.observations))
            self._states[places + self._rows + 1] = as_cells(states)
        for key, values in step.infos.items():
            if (table := self.sheet.info_table(key)) is not None:
                table.reshape(-1)[places] = values

    def _finish(self, which: np.ndarray, step: Step) -> None:
        sheet, rows = self.sheet, self._rows[which]
        sheet.lengths[rows], sheet.terminated[rows] = self._steps[which], step.terminated[which]
        for place in step.last.keys() & which.tolist() if sheet.keeps_steps and step.last else ():
            last = step.last[place]
            self._lost += last is None
            state = np.nan if last is None else sheet.encoder.record(last)
            sheet.observations[self._rows[place], self._steps[place]] = state
        self._rows[which], self._steps[which], self._live[which] = self._count, 0, False


def _begin(rows: list[Actors], vector: Vector, rng: np.random.Generator) -> BatchActor:
    """Return what acts for every sub-env, with actions laid out as the env takes them."""
    actors, space = rows[0], vector.single.action_space
    if actors.samples:
        whole = batch_space(space, vector.size)
        whole.seed(int(rng.integers(2**32)))
        return lambda observations, *_: like(whole.sample(), observations)
    act = actors.many(rng) if actors.batched else _row_by_row(rows, rng)

    def checked(observations: object, fresh: np.ndarray, masks: Masks) -> object:
        actions = act(observations, fresh, masks)
        if not (isinstance(actions, np.ndarray) and actions.shape[:1] == (vector.size,)):
            own = actors.split(actions, vector.size)
            actions = stacked(own) if isinstance(actions, list) else actions
        if isinstance(observations, np.ndarray) or not tensors_in(observations):
            actions = untensored(actions)
            flat = isinstance(space, gym.spaces.Discrete) and isinstance(actions, np.ndarray)
            return as_array(actions).reshape(vector.size) if flat else actions
        return like(actions, observations)

    return checked


def _row_by_row(rows: list[Actors], rng: np.random.Generator) -> BatchActor:
    """Call a policy that takes one observation for each sub-env in turn."""
    playing: dict[int, Actor] = {}

    def act(observations: object, fresh: np.ndarray, masks: Masks) -> object:
        every = functools.cache(masks)
        for row in np.flatnonzero(fresh).tolist():
            playing[row] = rows[row].one(rng.spawn(1)[0])
        return [
            copied(playing[row](observation, functools.partial(_mask_of, every, row)))
            for row, observation in enumerate(unstacked(observations))
        ]

    return act


def _mask_of(masks: Masks, row: int) -> np.ndarray | None:
    return None if (every := masks()) is None else every[row]


def _remembers(
    actors: Actors, vector: Vector, starts: object, reseed: Callable[[np.random.Generator], None]
) -> bool:
    """Say whether a policy that should begin anew both changes and answers the starts otherwise."""

    def answer() -> tuple[str, str]:
        reseed(np.random.default_rng(0))
        act = _begin([actors] * vector.size, vector, np.random.default_rng(0))
        state = memory(actors.agent)
        actions = untensored(act(copied(starts), np.ones(vector.size, bool), vector.masks))
        return state, fingerprint(actions)

    one, other = answer(), answer()
    return one[0] != other[0] and one[1] != other[1]
