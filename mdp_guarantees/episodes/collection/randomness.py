"""Making users' code repeat under our seeds, even if it draws from generators of its own.

A copy of a generator goes to each worker, so left alone, a policy would repeat the same draws
in every block of episodes and the episodes would not be independent.
"""

import functools
import inspect
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

_DEPTH = 4
_MOST_ITEMS = 100
# The global generators are one per process, and a cluster's workers may run several threads.
_LOCK = threading.RLock()


@contextmanager
def borrowed_generators(*owners: Any) -> Iterator[Callable[[np.random.Generator], None]]:
    """Yield a function that reseeds the global generators and those that `owners` hold.

    All but the generators of Gymnasium spaces get their old state back at the end.
    """
    with _LOCK, ExitStack() as stack:
        found = {id(item): item for owner in owners for item in _generators(owner, _DEPTH)}
        generators = [np.random, random, *found.values()]
        if "torch" in sys.modules:
            generators.append(sys.modules["torch"].default_generator)
        seeders = [_borrow(generator, stack) for generator in generators]

        def reseed(rng: np.random.Generator) -> None:
            for seeder, seed in zip(seeders, rng.integers(2**32, size=len(seeders)), strict=True):
                seeder(int(seed))

        yield reseed


def _borrow(generator: Any, stack: ExitStack) -> Callable[[int], object]:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        stack.callback(setattr, bits, "state", bits.state)
        return lambda seed: setattr(bits, "state", type(bits)(seed).state)
    if hasattr(generator, "get_state"):
        stack.callback(generator.set_state, generator.get_state())
    elif hasattr(generator, "getstate"):
        stack.callback(generator.setstate, generator.getstate())
    return getattr(generator, "manual_seed", None) or generator.seed


def _generators(thing: Any, depth: int) -> Iterator[Any]:
    if isinstance(thing, gym.Env):
        yield thing.action_space
    elif isinstance(thing, np.random.Generator | np.random.RandomState | gym.Space) or (
        type(thing) is random.Random
    ):
        yield thing
    elif depth:
        for part in parts_of(thing)[:_MOST_ITEMS]:
            yield from _generators(part, depth - 1)


def parts_of(thing: Any) -> list[Any]:
    """List what a function, method, container or object refers to directly."""
    if inspect.ismodule(thing) or inspect.isclass(thing):
        return []
    if inspect.isfunction(thing):
        used = inspect.getclosurevars(thing)
        defaults = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        return [value for _, value in sorted((used.globals | used.nonlocals).items())] + defaults  # type: ignore[operator]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if inspect.ismethod(thing) or inspect.isbuiltin(thing):
        return [thing.__self__, getattr(thing, "__func__", None)]
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple):
        return list(thing)
    methods = [getattr(type(thing), name, None) for name in ("__call__", "predict")]
    return [*filter(inspect.isfunction, methods), *getattr(thing, "__dict__", {}).values()]
