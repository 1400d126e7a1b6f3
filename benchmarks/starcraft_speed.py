"""The StarCraft simulator's steps a second, and its default run against tamarisk's.

Steps are timed in CPU seconds on one core, with the policy and the resets included. Runs are whole
commands, timed by the clock. All is timed after the code is compiled. Takes about a minute.
"""

import subprocess
import sys
import tempfile
import time

import gymnasium as gym

import mdp_guarantees as mg

MATCH = {"blue": 10, "red": 11, "reinforcements": 0}
STEPS_TARGET, RUN_TARGET = 20_000, 3


def stepped(n_episodes):
    """Play through the Gymnasium env, as a user's own loop does. Return the number of steps."""
    env, steps = gym.make("mdp_guarantees/StarCraftSim-v1", **MATCH), 0
    act = env.unwrapped.domain.policy("attack-move")
    for seed in range(n_episodes):
        (observation, info), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, terminated, truncated, info = env.step(act(observation, info))
            ended = terminated or truncated
            steps += 1
    return steps


def collected(n_episodes):
    return mg.collect("starcraft-sim", n_episodes, env_options=MATCH, n_jobs=1).lengths.sum()


def steps_a_second(play):
    play(10)
    rates = []
    for _ in range(3):
        start = time.process_time()
        steps = play(2000)
        rates.append(steps / (time.process_time() - start))
    return sorted(rates)[1]


def run_seconds(env, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mdp_guarantees.run", "--env", env, *options]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> int:
    missed = False
    for name, play in (("env.step", stepped), ("collect", collected)):
        rate = steps_a_second(play)
        print(f"10 v 11 through {name}: {rate:,.0f} steps a second (target {STEPS_TARGET:,})")
        missed |= rate < STEPS_TARGET

    run_seconds("tamarisk", "--horizon", "2")
    river, battle = run_seconds("tamarisk"), run_seconds("starcraft-sim")
    print(
        f"Default run: starcraft-sim {battle:.1f} s, tamarisk {river:.1f} s, "
        f"{battle / river:.2f} times as long (target at most {RUN_TARGET})"
    )
    return int(missed or battle > RUN_TARGET * river)


if __name__ == "__main__":
    sys.exit(main())
