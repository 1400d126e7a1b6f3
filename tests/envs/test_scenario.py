import numpy as np
import pytest
from gymnasium import spaces

import mdp_guarantees as mg
from mdp_guarantees.envs.domain import describe_domain, rebuild_domain
from mdp_guarantees.envs.spaces import SpaceDomain

NESTED = spaces.Dict(
    {
        "arm": spaces.Box(-1, 1, (2, 1)),
        "mode": spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 100])]),
    }
)


def test_nested_observations_become_named_features_by_hand():
    domain = rebuild_domain(describe_domain(SpaceDomain.of_space(NESTED)))
    recorded = domain.record({"mode": (6, np.array([1, 70])), "arm": np.array([[0.5], [-0.25]])})
    assert domain.observation_names[1:4] == ["obs_arm_1", "obs_mode_0", "obs_mode_1_0"]
    assert domain.features(recorded[None]).tolist() == [[0.5, -0.25, 6, 1, 70, 0, 1, 0]]
    restored = domain.restore(domain.parse_start("0.5, -0.25, 6, 1, 70"))
    assert restored["arm"].shape == (2, 1) and restored["mode"][0] == 6
    assert isinstance(restored["mode"], tuple)
    with pytest.raises(ValueError, match="obs_mode_0=9 must be a whole number from 5 to 7"):
        domain.features(np.array([[0, 0, 9, 0, 0]]))


@pytest.mark.slow
def test_a_scenario_file_sets_env_options_wrappers_and_a_policy_beside_it(tmp_path):
    (tmp_path / "own.py").write_text(
        "import gymnasium as gym\n"
        "def push(observation): return 1\n"
        "def scale(env, by): return gym.wrappers.TransformReward(env, lambda r: by * r)\n"
    )
    (tmp_path / "pole.toml").write_text(
        'env = "CartPole-v1"\nhorizon = 20\npolicy = "own.py:push"\n'
        'wrappers = [{wrapper = "own.py:scale", by = 3}]\n[options]\nsutton_barto_reward = true\n'
    )
    episodes = mg.collect(tmp_path / "pole.toml", 8, n_jobs=2)
    assert episodes.horizon == 20
    assert episodes.rewards.sum(axis=1).tolist() == [-3] * 8
    assert episodes.source.wrappers == ("own.py:scale(by=3)",)


@pytest.mark.slow
def test_a_module_may_register_the_id(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('OwnPole-v0', 'gymnasium.envs.classic_control:CartPoleEnv',"
        " max_episode_steps=4)\n"
    )
    episodes = mg.collect(f"{tmp_path}/mine.py:OwnPole-v0", 8, policy="random", n_jobs=2)
    assert episodes.lengths.tolist() == [4] * 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon = 5", "env must be set"),
        ('env = "tamarisk"\nhorzon = 5', "Did you mean 'horizon'"),
        ('env = "tamarisk"\nhorizon = 0', "horizon=0"),
        ('env = "tamarsik"', "Did you mean 'tamarisk'"),
        ("env = tamarisk", "not valid TOML"),
        ('env = "tamarisk"\nwrappers = ["Nope"]', "has no 'Nope'"),
    ],
)
def test_a_bad_scenario_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"bad.toml.*{message}"):
        mg.collect(tmp_path / "bad.toml", 1)
