"""Playing one block of episodes, on whichever worker gets it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from mdp_guarantees.envs.domain import EngineError, SetupError, Trajectories
from mdp_guarantees.envs.scenario import Scenario
from mdp_guarantees.envs.tensors import as_array
from mdp_guarantees.episodes.collection.policies import Actor, Policy
from mdp_guarantees.episodes.collection.randomness import borrowed_generators
from mdp_guarantees.episodes.collection.steps import SUCCESS_KEYS, as_number, true_step
from mdp_guarantees.episodes.features import Encoder, stack_rows
from mdp_guarantees.files.references import resolve

ATTEMPTS = 3
MAX_INFO_KEYS = 32


class RolloutError(RuntimeError):
    """The policy or the env failed during an episode, which is therefore not recorded."""


@dataclass(frozen=True)
class Block:
    """Consecutive episodes, and the reports of any that had to be replayed."""

    starts: np.ndarray
    trajectories: Trajectories
    replays: list[str] = field(default_factory=list)


@dataclass
class _Played:
    start: np.ndarray
    observations: list[np.ndarray]
    rewards: list[float] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    infos: dict[str, dict[int, float]] = field(default_factory=dict)
    terminated: bool = False


@dataclass(frozen=True)
class Rollouts:
    """Everything that a worker needs in order to play episodes.

    Attributes:
        batched: The domain simulates whole blocks, in place of stepping the env.
        keeps_steps: Observations after the start, and actions, are kept.
    """

    scenario: Scenario
    policy: Policy
    encoder: Encoder
    horizon: int
    batched: bool
    keeps_steps: bool
    reset_options: Mapping[str, object]

    def __call__(self, task: tuple[int, np.ndarray]) -> Block:
        """Play the episodes with these ids; the number of the first is for messages."""
        first, ids = task
        if self.batched:
            runs = self.encoder.domain.simulate(self.policy.name, ids, self.horizon)
            return Block(self.encoder.domain.features(runs.observations[:, 0]), runs)
        replays: list[str] = []
        with (
            self.scenario.make(self.horizon) as env,
            borrowed_generators(resolve(self.policy.agent), vars(env.unwrapped)) as reseed,
        ):
            _refuse_running_statistics(env)
            bound = self.policy.bind(env)

            def begin(episode_id: int) -> Actor:
                reseed(np.random.default_rng([episode_id, 2]))
                return bound(np.random.default_rng([episode_id, 1]))

            played = [
                self._persist(env, begin, first + offset, int(episode_id), replays)
                for offset, episode_id in enumerate(ids)
            ]
        starts = stack_rows([episode.start for episode in played], self.encoder.function_name)
        return Block(starts, self._pad(played), replays)

    def _persist(
        self,
        env: gym.Env,
        begin: Callable[[int], Actor],
        number: int,
        episode_id: int,
        replays: list[str],
    ) -> _Played:
        """Play an episode, again from its seed if the engine fails."""
        seed = episode_id % 2**32
        which = f"episode {number} (seed {seed}) of {self.scenario.name}"
        attempt = 1
        while True:
            try:
                return self._play(env, begin(episode_id), seed)
            except EngineError as error:
                if attempt == ATTEMPTS:
                    raise RolloutError(
                        f"The engine failed {attempt} times on {which}: {error}"
                    ) from error
                replays.append(f"The engine failed on {which}, which was replayed: {error}")
                attempt += 1
            except SetupError:
                raise
            except Exception as error:
                raise RolloutError(
                    f"With the policy {self.policy.name}, {which} raised "
                    f"{type(error).__name__}: {error}"
                ) from error

    def _play(self, env: gym.Env, act: Actor, seed: int) -> _Played:
        observation, info = env.reset(
            seed=seed, options=copy.deepcopy(dict(self.reset_options)) or None
        )
        played = _Played(self.encoder.starts([observation])[0], [self.encoder.record(observation)])
        keeps_actions = self.keeps_steps and env.action_space.shape is not None
        for step in range(self.horizon):
            action = act(observation, info)
            if keeps_actions:
                played.actions.append(copy.copy(action))
            observation, reward, terminated, truncated, info = env.step(action)
            observation, info = true_step(observation, info, terminated or truncated)
            played.rewards.append(as_array(reward).astype(float).item())
            if self.keeps_steps:
                played.observations.append(self.encoder.record(observation))
            for key, value in info.items():
                if (number := as_number(value)) is not None:
                    played.infos.setdefault(str(key), {})[step] = number
            if terminated or truncated:
                played.terminated = bool(terminated)
                break
        return played

    def _pad(self, played: list[_Played]) -> Trajectories:
        n, horizon = len(played), self.horizon
        first = played[0].observations[0]
        observations = np.empty((n, horizon * self.keeps_steps + 1, len(first)), first.dtype)
        rewards = np.zeros((n, horizon))
        actions = None
        if played[0].actions:
            actions = np.zeros((n, horizon, np.size(played[0].actions[0])), np.float32)
        keys = sorted(
            {key for episode in played for key in episode.infos},
            key=lambda key: (key not in SUCCESS_KEYS, key),
        )[:MAX_INFO_KEYS]
        infos = {key: np.full((n, horizon), np.nan) for key in keys}
        for row, episode in enumerate(played):
            length = len(episode.rewards)
            rewards[row, :length] = episode.rewards
            observations[row, : length + 1] = episode.observations
            observations[row, length + 1 :] = episode.observations[-1]
            if actions is not None:
                actions[row, :length] = [np.ravel(action) for action in episode.actions]
            for key in episode.infos.keys() & infos.keys():
                infos[key][row, list(episode.infos[key])] = list(episode.infos[key].values())
                infos[key][row, length:] = infos[key][row, length - 1]
        lengths = np.array([len(episode.rewards) for episode in played])
        terminated = np.array([episode.terminated for episode in played])
        return Trajectories(observations, rewards, lengths, terminated, actions, infos)


def _refuse_running_statistics(env: gym.Env) -> None:
    """Refuse Gymnasium's normalising wrappers while each episode changes them for the next."""
    while isinstance(env, gym.Wrapper):
        if getattr(env, "update_running_mean", False):
            raise ValueError(
                f"The wrapper {type(env).__name__} learns from each episode, so the episodes "
                "would not be independent. Give a function (--wrapper file.py:name) that applies "
                "it, restores its statistics and sets update_running_mean = False."
            )
        env = env.env
