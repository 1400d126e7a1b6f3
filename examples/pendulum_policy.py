"""A trained Pendulum network as a policy. Its weights file must lie in the current folder."""

import numpy as np

NET = dict(np.load("ppo_Pendulum-v1.weights.npz"))


def act(observation):
    hidden = np.tanh(NET["W1"] @ np.tanh(NET["W0"] @ observation + NET["b0"]) + NET["b1"])
    return np.clip(NET["W2"] @ hidden + NET["b2"], -2, 2)
