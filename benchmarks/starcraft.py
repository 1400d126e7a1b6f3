"""Whether the StarCraft simulator is plausible: mirror battles, uneven ones, and a duel.

The game's win rates are second-hand, for SMAC's nearest-enemy heuristic. They are a check on the
simulator, not proof that it is faithful. Takes about 20 seconds.
"""

import sys

import gymnasium as gym
import numpy as np
from scipy.stats import binomtest

import mdp_guarantees as mg

BATTLES, DUELS = 4000, 200
# The version, Blue, Red, Blue's policy, what is expected, and the win rates that agree with that.
# In v1 Red fights by the rule `nearest`. In v0 it attack-moves, as on SMAC's maps.
MATCHES = [
    (1, 1, 1, "nearest", "50% by symmetry", 0.47, 0.53),
    (1, 10, 10, "nearest", "50% by symmetry", 0.47, 0.53),
    (1, 20, 20, "nearest", "50% by symmetry", 0.47, 0.53),
    (1, 8, 8, "attack-move", "under 50%", 0, 0.47),
    (1, 8, 8, "focus-fire", "", 0, 1),
    (0, 8, 8, "attack-move", "50% by symmetry", 0.47, 0.53),
    (0, 5, 6, "nearest", "0% in the game", 0, 0.03),
    (0, 10, 11, "nearest", "12% in the game", 0.04, 0.22),
    (0, 27, 30, "nearest", "0% in the game", 0, 0.03),
]


def hits_to_kill(env, seed):
    """Count the steps of one loop in which the loser of a duel is hurt."""
    observation, _ = env.reset(seed=seed)
    health, ended = [], False
    while not ended:
        health.append([observation[side][0, 2] for side in ("blue", "red")])
        observation, _, ended, _, info = env.step([6])
    return np.count_nonzero(np.diff([*np.array(health)[:, int(info["won"])], 0]))


def main() -> int:
    print(f"| Version | Marines | Policy | Wins of {BATTLES:,} | 95% interval | Expected |")
    print("|---|---|---|---|---|---|")
    missed = False
    for version, blue, red, policy, expected, least, most in MATCHES:
        options = {"blue": blue, "red": red, "reinforcements": 0}
        env = f"mdp_guarantees/StarCraftSim-v{version}"
        episodes = mg.collect(env, BATTLES, policy=policy, horizon=120, env_options=options, seed=0)
        wins = binomtest(int(episodes.infos["won"][:, -1].sum()), BATTLES)
        low, high = wins.proportion_ci()
        print(
            f"| v{version} | {blue} v {red} | `{policy}` | {wins.statistic:.1%} "
            f"| {low:.1%} to {high:.1%} | {expected} |"
        )
        missed |= not least <= wins.statistic <= most

    duel = gym.make(
        "mdp_guarantees/StarCraftSim-v1", blue=1, red=1, reinforcements=0, loops_per_step=1
    )
    hits = sorted({int(hits_to_kill(duel.unwrapped, seed)) for seed in range(DUELS)})
    print(f"\nHits that a lone marine took to kill, in {DUELS} duels: {hits} (expected 8)")
    return int(missed or hits != [8])


if __name__ == "__main__":
    sys.exit(main())
