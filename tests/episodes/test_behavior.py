from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import mdp_guarantees as mg
from mdp_guarantees.episodes.behavior import Behavior
from tests.episodes.toy_envs import Counting


@pytest.fixture(scope="module")
def episodes():
    env = partial(Counting, reward=lambda step, _: 10**step)
    return mg.collect(env, 2, policy="random", horizon=4)


@pytest.mark.parametrize(
    ("behavior", "values"),
    [
        ("reward", [10, 100, 1000, 0]),
        ("cumulative_reward", [10, 110, 1110, 1110]),
        ("Future reward", [1110, 1100, 1000, 0]),
        ("obs:0", [1, 2, 3, 3]),
        ("obs:obs_0", [1, 2, 3, 3]),
        ("info:twice", [2, 4, 6, 6]),
        (lambda episode: episode.rewards / episode.observations[1:, 0], [10, 50, 1000 / 3, 0]),
    ],
)
def test_behaviors_by_hand(episodes, behavior, values):
    assert Behavior.parse(behavior)(episodes).tolist() == [values] * 2


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ("cumulative_rewards", "Did you mean 'cumulative_reward'"),
        ("obs:2", "index below 2"),
        ("info:text", "They have: twice"),
        (lambda episode: episode.observations[:, 0], r"must give \(4,\)"),
        (lambda episode: episode.nothing, "AttributeError"),
        (lambda episode: [0, 0, float("nan"), 0], "episode 0 has NaN at step 3"),
    ],
)
def test_bad_behaviors_are_explained(episodes, behavior, message):
    with pytest.raises(ValueError, match=message):
        Behavior.parse(behavior)(episodes)


def test_an_episode_gives_each_part_of_a_dict_observation_by_its_key():
    def split(state):
        return {"x": state[:1].copy(), "arm": {"grid": np.full((2, 2), 10 * state[0])}}

    grid = gym.spaces.Dict({"grid": gym.spaces.Box(0, np.inf, (2, 2), np.float64)})
    space = gym.spaces.Dict({"x": gym.spaces.Box(0, np.inf, (1,), np.float64), "arm": grid})
    wrapper = gym.wrappers.TransformObservation
    episodes = mg.collect(lambda: wrapper(Counting(), split, space), 2, policy="random", horizon=4)
    rows = episodes[0].observations
    assert rows["x"].tolist() == [[0], [1], [2], [3], [3]]
    assert rows["arm"]["grid"][2].tolist() == [[20, 20], [20, 20]]
    assert rows.shape == (5, 5) and type(rows + 1) is np.ndarray
    values = Behavior.parse(lambda episode: episode.observations["x"][1:, 0])(episodes)
    assert values.tolist() == [[1, 2, 3, 3]] * 2
    with pytest.raises(KeyError, match="not among the parts"):
        rows["y"]
