"""Collection against the loops that users already have, and its memory at ten times the size.

Usage: python benchmarks/collect_speed.py [agent] [vector] [memory]
Times are CPU seconds, the best of three turns each. The agent needs the sb3 extra.
"""

import math
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np

import mdp_guarantees as mg

SUB_ENVS = 1024
WEIGHTS = {"balances": [0.0, 0.5, 5.0, 1.0], "falls within 60 steps or so": [0.0, 0.0, 1.0, 0.0]}


def report(work: str, ours: Callable[[], object], theirs: Callable[[], object], most: int) -> None:
    best = [math.inf, math.inf]
    for _ in range(3):
        for side, job in enumerate((ours, theirs)):
            start = time.process_time()
            job()
            best[side] = min(best[side], time.process_time() - start)
    mine, other = best
    print(f"{work}: {mine:.3f} s against {other:.3f} s, {mine / other:.2f} times (target {most})")


def agent() -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, envs = PPO("MlpPolicy", "Pendulum-v1", seed=0), make_vec_env("Pendulum-v1", 64)
    report(
        "PPO on Pendulum, 256 episodes, against evaluate_policy on 64 envs",
        lambda: mg.collect("Pendulum-v1", 256, policy=model),
        lambda: evaluate_policy(model, envs, 256),
        most=1,
    )


def cart_poles() -> gym.vector.VectorEnv:
    return gym.make_vec("CartPole-v1", SUB_ENVS, vectorization_mode="vector_entry_point")


def linear(weights: list[float]) -> Callable[[np.ndarray], np.ndarray]:
    vector = np.array(weights, np.float32)
    return lambda observations: (observations @ vector > 0).astype(int)


def bare_loop(env: gym.vector.VectorEnv, act: Callable, share: int) -> None:
    """Step until every sub-env has ended `share` episodes, and record nothing."""
    observations, ended = env.reset(seed=0)[0], np.zeros(SUB_ENVS, int)
    while ended.min() < share:
        observations, _, terminated, truncated, _ = env.step(act(observations))
        ended += terminated | truncated


def vector() -> None:
    env = cart_poles()
    for kind, weights in WEIGHTS.items():
        act = linear(weights)
        report(
            f"{4 * SUB_ENVS:,} episodes of vectorised CartPole, a policy that {kind}",
            partial(mg.collect, env, 4 * SUB_ENVS, policy=act, batched=True),
            partial(bare_loop, env, act, 4),
            most=2,
        )


def memory() -> None:
    act = linear(WEIGHTS["balances"])
    for name, env, usual in (("vector env", cart_poles(), 9000), ("batches", "CartPole-v1", 256)):
        for count in (usual, 10 * usual):
            tracemalloc.start()
            episodes = mg.collect(env, count, policy=act, batched=True, horizon=100)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            kept = episodes.observations.nbytes + episodes.rewards.nbytes + episodes.actions.nbytes
            print(
                f"{name}, {count:,} episodes: keeps {kept / 1e6:.1f} MB, peak {peak / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    parts = {"agent": agent, "vector": vector, "memory": memory}
    for part in sys.argv[1:] or parts:
        parts[part]()
