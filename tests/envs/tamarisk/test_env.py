from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

import mdp_guarantees as mg
from mdp_guarantees.envs.scenario import load_scenario

ID = "mdp_guarantees/Tamarisk-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("env_id", "options"),
    [(ID, {}), ("mdp_guarantees/TamariskArrivals-v0", {}), (ID, {"edges": 4, "slots": 3})],
)
@pytest.mark.slow
def test_passes_gymnasiums_checker(env_id, options):
    env = gym.make(env_id, **options)
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps == 50


def test_a_chosen_start_its_mask_and_its_pictures():
    env = gym.make(ID, render_mode="ansi")
    observation, info = env.reset(options={"start": "eeeneni"})
    assert observation.tolist() == [0, 0, 0, 1, 0, 1, 2]
    assert np.flatnonzero(info["action_mask"]).tolist() == [0, 7, 8, 9, 10, 12, 21]
    assert env.render().splitlines()[-2:] == ["    |-- 5: N", "    `-- 6: I"]
    env = gym.make(ID, render_mode="rgb_array")
    env.reset(options={"start": "EEENENI"})
    rows, columns = np.nonzero((env.render() == (213, 94, 0)).all(axis=2))
    assert rows.max() < 130 and columns.min() > 280  # The one invaded edge is at the top right.


@pytest.mark.slow
def test_stepping_the_env_and_fast_collection_agree():
    options = {"policy": "rule-of-thumb", "horizon": 6}
    fast = mg.collect("tamarisk", 2000, **options)
    stepped = mg.collect("tamarisk", 400, wrappers=["RecordEpisodeStatistics"], **options)
    assert stepped.source.altered and not fast.source.altered
    assert stats.ks_2samp(fast.rewards.sum(axis=1), stepped.rewards.sum(axis=1)).pvalue > 0.001
    for episodes in (fast, stepped):
        invaded = (episodes.observations[:, 1:] == 2).sum(axis=2)
        assert np.array_equal(episodes.infos["invaded_edges"], invaded)


@pytest.mark.parametrize("name", ["tamarisk", "tamarisk-arrivals"])
def test_scenario_files_hold_the_defaults(name):
    file = Path(__file__).parents[3] / "envs" / f"{name}.toml"
    settings = [load_scenario(env).make().unwrapped.domain.settings() for env in (file, name)]
    assert settings[0] == settings[1]
    unlisted = settings[0].keys() - load_scenario(file).options.keys()
    assert all("arrival" in key and name == "tamarisk" for key in unlisted)


def test_a_large_river_defaults_to_the_rule_of_thumb():
    options = {"edges": 15, "slots": 2}
    episodes = mg.collect("tamarisk", 5, env_options=options, horizon=4)
    assert (episodes.source.policy, episodes.starts.shape) == ("rule-of-thumb", (5, 48))
    with pytest.raises(ValueError, match="use the policy rule-of-thumb"):
        mg.collect("tamarisk", 5, env_options=options, policy="optimal")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"native_death": 20}, "native_death=20 must be a number from 0 to 1"),
        ({"edgse": 3}, "Did you mean 'edges'"),
        ({"edges": 3, "arrivals": True}, "a list of 3 values"),
        ({"edges": 31, "budget": 5}, "limit of 20,000 actions"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mg.collect("tamarisk", 1, env_options=options)


def test_bad_starts_and_actions_are_refused():
    env = gym.make(ID, disable_env_checker=True)
    with pytest.raises(ValueError, match="7 letters"):
        env.reset(options={"start": "EEX"})
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 21"):
        env.step(-1)
