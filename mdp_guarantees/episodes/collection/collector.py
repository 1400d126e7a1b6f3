"""Collecting episodes: deciding what to run, sharing it out, and joining the results."""

import json
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from mdp_guarantees.envs.domain import Domain
from mdp_guarantees.envs.scenario import (
    EnvLike,
    Scenario,
    is_altered,
    load_scenario,
    own_domain,
    time_limit,
)
from mdp_guarantees.envs.spaces import NeedsFeaturesError, SpaceDomain
from mdp_guarantees.envs.tensors import as_array
from mdp_guarantees.episodes.collection.policies import Policy, load_policy
from mdp_guarantees.episodes.collection.randomness import borrowed_generators
from mdp_guarantees.episodes.collection.reset_options import check_obeyed
from mdp_guarantees.episodes.collection.rollout import Block, Rollouts
from mdp_guarantees.episodes.collection.steps import success_of
from mdp_guarantees.episodes.features import Encoder, apply_features, check_finite
from mdp_guarantees.episodes.record import Episodes, check_size, truncation
from mdp_guarantees.episodes.source import Source
from mdp_guarantees.errors import check_count, warn
from mdp_guarantees.files.references import as_function, name_of
from mdp_guarantees.parallel import Scheduler, run_tasks, with_progress, worker_count

MAX_EPISODES = 10_000_000
_KEPT_BYTES = 2**30
_BATCH = 1000
_STREAMS = 4


def collect(
    env: EnvLike,
    n_episodes: int = 9000,
    *,
    policy: Any = None,
    horizon: int | None = None,
    features: Callable[[Any], Any] | str | None = None,
    env_options: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    reset_options: Mapping[str, object] | None = None,
    deterministic: bool = True,
    batched: bool | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    scheduler: Scheduler = None,
) -> Episodes:
    """Run a fixed policy from random starts. The result does not depend on the workers.

    Args:
        env: A built-in scenario, a scenario file, a Gymnasium id, or a function that makes an env.
        policy: A built-in name, `file.py:name`, a function of the observation, or an object
            with Stable-Baselines3's `predict`. If it has `reset()`, that begins each episode. A
            function with an `rng` parameter is handed a generator.
        horizon: The most steps in an episode; by default the env's time limit.
        features: A function from the first observation to a vector of start features.
        env_options: Keyword arguments for the env.
        wrappers: Functions of the env, names of Gymnasium's wrappers, or `file.py:name`.
        deterministic: Passed to `predict`.
        n_jobs: Worker processes; -1 is one for each core.
        scheduler: The address of a Dask scheduler, or a client, whose workers do the work.
    """
    collector = Collector.prepare(
        load_scenario(env, env_options, wrappers),
        policy=policy,
        horizon=horizon,
        features=features,
        reset_options=reset_options,
        deterministic=deterministic,
        batched=batched,
        seed=seed,
    )
    return collector.collect(n_episodes, n_jobs=n_jobs, scheduler=scheduler)


@dataclass(frozen=True)
class Collector:
    """A checked env, policy and horizon, ready to be run."""

    scenario: Scenario
    policy: Policy
    horizon: int
    batched: bool
    source: Source
    reset_options: Mapping[str, object]

    @classmethod
    def prepare(
        cls,
        scenario: Scenario,
        *,
        policy: Any = None,
        horizon: int | None = None,
        features: Callable[[Any], Any] | str | None = None,
        reset_options: Mapping[str, object] | None = None,
        deterministic: bool = True,
        batched: bool | None = None,
        seed: int = 0,
    ) -> "Collector":
        """Check everything that can be checked without playing an episode."""
        horizon = scenario.horizon if horizon is None else check_count("horizon", horizon)
        with borrowed_generators(), scenario.make(horizon) as env:
            steps = horizon or time_limit(env) or 0
            if not steps:
                raise ValueError(
                    f"{scenario.name} has no time limit, so it needs a horizon: the number of "
                    "steps that the band should cover. Give horizon= or --horizon."
                )
            chosen = load_policy(
                scenario.policy if policy is None else policy,
                env,
                deterministic=deterministic,
                folder=scenario.folder if policy is None else None,
            )
            encoder = _encoder(env, features)
            altered = is_altered(env)
            if reset_options := dict(reset_options or {}):
                check_obeyed(env, scenario.name, reset_options, encoder)
            batched = (
                not reset_options
                and chosen.agent is None
                and features is None
                and not altered
                and (time_limit(env) or steps) >= steps
                and type(env.unwrapped).__module__.startswith("mdp_guarantees.")
                and encoder.domain.can_simulate(chosen.name)
            )
            own = getattr(env.unwrapped, "domain", None)
        options = json.loads(json.dumps(dict(scenario.options), default=name_of))
        source = Source(
            env=scenario.name,
            encoder=encoder,
            env_id=scenario.env_id,
            options=options,
            wrappers=tuple(map(str, scenario.wrappers)),
            rebuildable=bool(scenario.env_id)
            and not scenario.wrappers
            and _is_plain(scenario.options),
            altered=altered,
            seeded=True,
            reset_options=json.loads(
                json.dumps(reset_options, default=lambda value: as_array(value).tolist())
            ),
            policy=chosen.name,
            policy_fingerprint=chosen.fingerprint,
            deterministic=chosen.deterministic,
            seed=check_count("seed", seed, least=0),
            note=own.note if isinstance(own, Domain) else "",
        )
        return cls(scenario, chosen, steps, batched, source, reset_options)

    def collect(
        self,
        n_episodes: int,
        *,
        n_jobs: int = 1,
        scheduler: Scheduler = None,
        stream: int = 0,
        run: Callable[..., Iterable[Block]] = run_tasks,
    ) -> Episodes:
        """Play the first `n_episodes` of one of the seed's independent streams.

        `run` stands in for `run_tasks`, for a caller that keeps blocks as they are played.
        """
        rollouts, ids = self._rollouts(n_episodes), self._ids(n_episodes, stream)
        size = self._simulated_block or min(100, max(4, math.ceil(n_episodes / 16)))
        tasks = [(first, ids[first : first + size]) for first in range(0, len(ids), size)]
        workers = worker_count(n_jobs)
        if self.batched and len(ids) * self.horizon < 2_000_000:
            workers = 1  # Starting a worker takes longer than the whole job.
        played = run(rollouts, tasks, n_jobs=workers, scheduler=scheduler)
        blocks = with_progress(played, len(tasks), "Collecting")
        episodes = self._join(blocks, ids[:n_episodes], rollouts.keeps_steps)
        if problem := truncation(episodes):
            warn(problem)
        return episodes

    def rounds(
        self, n_episodes: int, *, n_jobs: int = 1, scheduler: Scheduler = None, stream: int = 0
    ) -> Generator[Episodes, None, None]:
        """Yield the episodes of `collect` a few at a time, in order, playing only on demand."""
        rollouts, ids = self._rollouts(n_episodes), self._ids(n_episodes, stream)
        tasks, first = [], 0
        while first < len(ids):
            size = self._simulated_block or min(64, 4 * 2 ** (len(tasks) // 4))
            tasks.append((first, ids[first : first + size]))
            first += size
        width = 16 if scheduler else 1 if self.batched else worker_count(n_jobs)
        for start in range(0, len(tasks), width):
            wave = tasks[start : start + width]
            blocks = list(run_tasks(rollouts, wave, n_jobs=n_jobs, scheduler=scheduler))
            for (first, own), block in zip(wave, blocks, strict=True):
                yield self._join([block], own[: n_episodes - first], rollouts.keeps_steps)

    def replay(self, episode_id: int) -> Episodes:
        """Play again the one episode with this id."""
        ids = np.array([check_count("replay", episode_id, least=0, most=2**63)], np.uint64)
        rollouts, row = self._rollouts(1), 0
        if size := self._simulated_block:  # The block is drawn as a whole, so find it.
            streams = (self._ids(MAX_EPISODES, stream) for stream in range(_STREAMS))
            stream = next((drawn for drawn in streams if ids[0] in drawn), None)
            if stream is None:
                raise ValueError(
                    f"The seed {self.source.seed} has no episode with the id {episode_id}. Give "
                    "the id and the --seed of the run that played it, as its report does."
                )
            block, row = divmod(int(np.argmax(stream == ids[0])), size)
            ids = stream[block * size : (block + 1) * size]
        return self._join([rollouts((0, ids))], ids, rollouts.keeps_steps)[[row]]

    @property
    def _step_bytes(self) -> int:
        domain = self.source.encoder.domain
        return len(domain.observation_names) * np.dtype(domain.dtype).itemsize

    @property
    def _simulated_block(self) -> int:
        return self.batched * max(1, min(_BATCH, 2**24 // (self.horizon * self._step_bytes)))

    def _ids(self, n_episodes: int, stream: int) -> np.ndarray:
        # Whole blocks, so that an episode does not depend on how many are asked for.
        size = self._simulated_block or 1
        rng = np.random.default_rng(np.random.SeedSequence(self.source.seed, spawn_key=(stream,)))
        return rng.integers(2**63, size=math.ceil(n_episodes / size) * size, dtype=np.uint64)

    def _rollouts(self, n_episodes: int) -> Rollouts:
        check_size(check_count("n_episodes", n_episodes, most=MAX_EPISODES), self.horizon)
        keeps_steps = n_episodes * self.horizon * self._step_bytes <= _KEPT_BYTES
        return Rollouts(
            self.scenario,
            self.policy,
            self.source.encoder,
            self.horizon,
            self.batched,
            keeps_steps,
            self.reset_options,
        )

    def _join(self, blocks: Iterable[Block], ids: np.ndarray, keeps_steps: bool) -> Episodes:
        """Copy each block into place as it arrives, so that memory holds the episodes once."""
        arrays: dict[str, Any] = {}
        infos: dict[str, np.ndarray] = {}
        done = 0
        for block in blocks:
            for report in block.replays:
                warn(report)
            parts = {"starts": block.starts, **vars(block.trajectories)}
            if not keeps_steps:
                parts |= {"observations": parts["observations"][:, :1], "actions": None}
            rows = min(len(block.starts), len(ids) - done)
            for target, new in ((infos, parts.pop("infos")), (arrays, parts)):
                for name, values in new.items():
                    if values is None:
                        continue
                    if name not in target:
                        blank = np.nan if values.dtype.kind == "f" else 0
                        target[name] = np.full((len(ids), *values.shape[1:]), blank, values.dtype)
                    target[name][done : done + rows] = values[:rows]
            done += rows
        check_finite("rewards", arrays["rewards"])
        check_finite("starts", arrays["starts"], "feature", first=0)
        return Episodes(
            ids=ids, source=self.source, infos=infos, success=success_of(infos), **arrays
        )


def _encoder(env: gym.Env, features: Callable[[Any], Any] | str | None) -> Encoder:
    function = None if features is None else as_function("features", features)
    name = None if function is None else name_of(function)
    try:
        return Encoder(
            own_domain(env) or SpaceDomain.of_space(env.observation_space), function, name
        )
    except NeedsFeaturesError:
        if function is None:
            raise
    width = len(apply_features(function, name, env.reset(seed=0)[0]))
    domain = SpaceDomain.of_columns([f"feature_{index}" for index in range(width)])
    return Encoder(domain, function, name, records_features=True)


def _is_plain(options: Mapping[str, Any]) -> bool:
    try:
        json.dumps(dict(options), allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
