"""Stable-Baselines3 agents, live or saved, together with their VecNormalize statistics."""

import functools
import io
import json
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from mdp_guarantees.episodes.agents.normalization import check_found, find, was_normalized
from mdp_guarantees.episodes.collection.fingerprint import fingerprint
from mdp_guarantees.episodes.collection.randomness import borrowed_generators
from mdp_guarantees.errors import MissingExtraError, import_extra

#: `agent.zip`, `agent.zip:statistics.pkl` or `agent.zip:none`.
SAVED_AGENT = re.compile(r"(.+?\.zip)(?::(.+))?", re.IGNORECASE)

# A file names its policy's class, not its algorithm. A2C and TRPO act as PPO, and DDPG as TD3.
_ALGORITHMS = {
    "sb3_contrib": ("RecurrentPPO", "MaskablePPO", "QRDQN", "TQC", "CrossQ", "ARS"),
    "stable_baselines3": ("PPO", "DQN", "SAC", "TD3"),
}
# Only training uses these. They take gigabytes, need an env, or unpickle on one Python only.
_UNUSED: dict[str, Any] = {
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "learning_rate": 0.0,
    "lr_schedule": None,
    "clip_range": 0.0,
    "clip_range_vf": None,
    "exploration_schedule": None,
    "verbose": 0,
}


class Agent:
    """A copy of a model on the CPU that normalises what it observes, as it did in training.

    Workers get the saved bytes, so they need neither the file nor the training env.
    """

    def __init__(self, algorithm: type, saved: bytes, statistics: bytes | None) -> None:
        self._parts = algorithm, saved, statistics
        with borrowed_generators():  # Loading seeds the global generators.
            self.model = algorithm.load(  # type: ignore[attr-defined]
                io.BytesIO(saved), device="cpu", custom_objects=_UNUSED
            )
        # This copy never trains. predict would switch every layer over again at each step.
        self.model.policy.set_training_mode(False)
        self.model.policy.set_training_mode = lambda mode: None
        self.statistics: Any = pickle.loads(statistics) if statistics else None
        if self.statistics is not None:
            # Until it is given an env, looking for an attribute that it lacks would never end.
            self.statistics.class_attributes = {}

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return _on_worker, self._parts

    def identity(self) -> str:
        """Hash the weights and the statistics, whichever way the agent was given."""
        moments = self.statistics.obs_rms if self.statistics and self.statistics.norm_obs else None
        return fingerprint(self.model.policy, moments)

    def reset(self) -> None:
        """Draw new state-dependent noise, or all episodes on a worker would share one draw."""
        if self.model.use_sde:
            self.model.policy.reset_noise()

    def observe(self, observation: Any) -> Any:
        """Return what the network is to see. The statistics are never updated."""
        return self.statistics.normalize_obs(observation) if self.statistics else observation

    def check_fits(self, name: str, env: gym.Env) -> None:
        """Refuse an env whose observations or actions are not those of training."""
        seen, acted = self.model.observation_space, self.model.action_space
        for what, own, given, fits in (
            ("observes", seen, env.observation_space, _form(seen) == _form(env.observation_space)),
            ("acts in", acted, env.action_space, acted == env.action_space),
        ):
            if not fits:
                raise ValueError(
                    f"The agent {name} {what} {own!s:.200}, but this env has {given!s:.200}. Give "
                    "the env, options (--env-option) and wrappers (--wrapper) of its training."
                )


@functools.lru_cache(maxsize=1)
def _on_worker(algorithm: type, saved: bytes, statistics: bytes | None) -> Agent:
    return Agent(algorithm, saved, statistics)


def _form(space: gym.Space) -> Any:
    """Return what a network depends on. SB3 moves an image's channels itself."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _form(part) for key, part in space.spaces.items()}
    if isinstance(space, gym.spaces.Box):
        return sorted(space.shape) if len(space.shape) == 3 else space.shape
    return space


def is_model(thing: Any) -> bool:
    """Say whether `thing` is a model such as PPO, without importing Stable-Baselines3."""
    module = sys.modules.get("stable_baselines3.common.base_class")
    return module is not None and isinstance(thing, module.BaseAlgorithm)


def copy_model(name: str, model: Any) -> Agent:
    """Take a live model as it is now, with the statistics of the env that it holds."""
    statistics = model.get_vec_normalize_env()
    if statistics is None and was_normalized(model):
        raise ValueError(
            f"The agent {name} was trained under VecNormalize, and would act wrongly without its "
            "statistics. Load it with env=VecNormalize.load(...), or give the files in its "
            'place: policy="agent.zip:statistics.pkl".'
        )
    with _loading(name):
        model.save(saved := io.BytesIO())
        return Agent(type(model), saved.getvalue(), statistics and pickle.dumps(statistics))


def load_agent(text: str, folder: Path | None) -> tuple[str, Agent]:
    """Load what `SAVED_AGENT` matches, which runs its code. Return its full name too."""
    match = SAVED_AGENT.fullmatch(text)
    assert match is not None
    name, chosen = match.groups()
    path = (folder or Path()) / Path(name).expanduser()
    saved = _read(path)
    with _loading(name):
        algorithm = _algorithm(saved)
        agent = Agent(algorithm, saved, None)
    if chosen and chosen.lower() == "none":
        return text, agent
    file = (
        (folder or Path()) / Path(chosen).expanduser() if chosen else find(name, path, agent.model)
    )
    if file is None:
        return name, agent
    statistics = _read(file)
    with _loading(str(file)):
        if not hasattr(type(pickle.loads(statistics)), "normalize_obs"):
            raise TypeError("it is not from VecNormalize.save")
        agent = Agent(algorithm, saved, statistics)
    if _form(agent.statistics.observation_space) != _form(agent.model.observation_space):
        raise ValueError(
            f"The statistics in {file} are of {agent.statistics.observation_space!s:.200}, which "
            f"{name} does not observe. Name its own, {name}:FILE.pkl, or give {name}:none."
        )
    if chosen is None:
        check_found(name, path, file, agent.model, agent.statistics)
    return f"{name}:{chosen or Path(name).parent / file.relative_to(path.parent)}", agent


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:  # Unpickling can raise anything.
        raise ValueError(
            f"Stable-Baselines3 cannot load {name} ({type(error).__name__}: {error!s:.300}). Give "
            "a file from its save method, with any classes of your own importable, or a function "
            "that calls the agent: file.py:name."
        ) from error


def _algorithm(saved: bytes) -> type:
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        stored = json.dumps({"class": json.loads(archive.read("data"))["policy_class"]})
    need = functools.partial(import_extra, extra="sb3", purpose="Loading an agent")
    policy = need("stable_baselines3.common.save_util").json_to_data(stored)["class"]
    for package, names in _ALGORITHMS.items():
        if any(base.__module__.startswith(package) for base in policy.__mro__):
            for algorithm in (getattr(need(package), name) for name in names):
                if issubclass(policy, tuple(algorithm.policy_aliases.values())):
                    return algorithm  # type: ignore[no-any-return]
    raise TypeError(f"no algorithm of SB3 or sb3-contrib has the policy {policy.__name__}")
