"""Tiny envs whose episodes are known in advance."""

import gymnasium as gym
import numpy as np


class Counting(gym.Env):
    """Pays 1 a step for `length` steps, and counts them in one array that it reuses."""

    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(1000)

    def __init__(self, lengths=(3,), ending=(True, False), reward=None):
        self.lengths, self.ending, self.reward = lengths, ending, reward
        self.state = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0, self.np_random.integers(1000)
        self.length = self.lengths[int(self.state[1]) % len(self.lengths)]
        return self.state, {}

    def step(self, action):
        assert self.state[0] < self.length, "stepped past the end"
        self.state[0] += 1
        over = self.state[0] == self.length
        reward = self.reward(self.state[0], action) if self.reward else 1.0
        info = {"twice": 2 * self.state[0], "text": "ignored"}
        return self.state, reward, over and self.ending[0], over and self.ending[1], info


def echo():
    """Pays the action."""
    return Counting(reward=lambda step, action: action)
