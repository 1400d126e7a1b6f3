"""Small logs, as data frames with a row for each step."""

import numpy as np
import pandas as pd

#: Two episodes: the first terminates after two steps, and the second runs out of time.
CLEAN = """episode,step,obs_0,obs_1,reward,terminated,truncated
0,0,0.5,10,1.5,false,false
0,1,0.25,11,-2,true,false
1,0,-0.75,20,3,false,false
1,1,0.125,21,4.25,false,false
1,2,1,22,1500.5,false,true
"""


def is_clean(episodes):
    """Whether these are the episodes of `CLEAN`."""
    return (
        episodes.rewards.tolist() == [[1.5, -2, 0], [3, 4.25, 1500.5]]
        and episodes.starts.tolist() == [[0.5, 10], [-0.75, 20]]
        and episodes.lengths.tolist() == [2, 3]
        and episodes.terminated.tolist() == [True, False]
    )


def walks(n, horizon=4, seed=0, discrete=False):
    """Independent episodes whose rewards depend on the start."""
    rng = np.random.default_rng(seed)
    episode, step = np.divmod(np.arange(n * horizon), horizon)
    start, noise = rng.normal(size=n)[episode], rng.normal(size=n * horizon)
    if discrete:
        start, noise = np.sign(start), np.sign(noise)
    return pd.DataFrame(
        {"episode": episode, "step": step, "obs_0": start + step, "reward": start + noise}
    )
