"""The battle's rules, spaces and settings, and what the harness is told about it."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import mdp_guarantees as mg
from mdp_guarantees.envs.domain import describe_domain, rebuild_domain
from mdp_guarantees.envs.starcraft.domain import BattleDomain
from mdp_guarantees.episodes.behavior import Behavior

ID = "mdp_guarantees/StarCraftSim-v1"
DOMAIN = BattleDomain.from_settings({"version": 1})


@pytest.fixture(scope="module")
def episodes():
    return mg.collect("starcraft-sim", 3000)


def play(start, reinforcements, **settings):
    """Return the result of each step of one battle under attack-move."""
    env, act, steps = gym.make(ID, **settings), DOMAIN.policy("attack-move"), []
    observation, _ = env.reset(seed=0, options={"start": start, "reinforcements": reinforcements})
    while not (steps and any(steps[-1][2:4])):
        steps.append(env.step(act(observation, None)))
        observation = steps[-1][0]
        assert observation in env.observation_space
    return steps


@pytest.mark.slow
def test_gymnasiums_checker_has_no_complaint():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(ID, render_mode="rgb_array").unwrapped)


def test_reinforcements_are_hidden_until_they_come():
    none, many = play("14v8", 0), play("14v8", 15)
    assert data_equivalence(none[:14], many[:14], exact=True)
    assert [step[0]["countdown"].item() for step in many[12:16]] == [1, 0, 0, 0]
    assert (many[14][0]["red"][8:23, 2] > 0).all()
    assert (many[14][4]["reinforcements"], none[14][4]["reinforcements"]) == (15, 0)


def test_no_win_while_reinforcements_may_come():
    steps = play("20v1", 0)
    assert not steps[10][0]["red"].any()
    assert [step[1] for step in steps[13:]] == [0, 5]
    assert steps[-1][2] and steps[-1][4]["won"]
    assert sum(step[1] for step in play("20v1", 2)) == 1 + 2 + 5


def test_a_battle_without_reinforcements_ends_at_once():
    options = {"blue": 20, "red": 1, "reinforcements": 0}
    assert mg.collect("starcraft-sim", 50, env_options=options).lengths.max() < 10


@pytest.mark.slow
def test_rewards_count_each_death_once(episodes):
    blue, red = episodes.observations[:, :, 0], episodes.observations[:, :, 1]
    arrived, won = episodes.infos["reinforcements"], episodes.infos["won"]
    expected = (red[:, :1] + arrived - red[:, 1:]) - (blue[:, :1] - blue[:, 1:]) + 5 * won
    np.testing.assert_array_equal(episodes.rewards.cumsum(axis=1), expected)
    np.testing.assert_array_equal(episodes.terminated, (blue[:, -1] == 0) | (red[:, -1] == 0))


def test_rewards_can_be_changed():
    weights = {"kill_reward": 2, "loss_penalty": 0.5, "win_reward": 100}
    steps = play("15v8", 3, **weights)
    lost = 15 - np.count_nonzero(steps[-1][0]["blue"][:, 2])
    assert lost > 0
    assert sum(step[1] for step in steps) == 2 * 11 - 0.5 * lost + 100


def test_every_size_is_drawn(episodes):
    assert set(episodes.starts[:, 0]) == set(range(5, 21))
    assert set(episodes.starts[:, 1]) == set(range(5, 11))
    assert set(episodes.infos["reinforcements"][:, -1]) == set(range(16))


def test_outcomes_spread_after_step_14(episodes):
    totals = episodes.rewards.cumsum(axis=1)[episodes.starts[:, 0] - episodes.starts[:, 1] == 5]
    assert totals[:, -1].std() > 3 * totals[:, 13].std()


@pytest.mark.slow
@pytest.mark.parametrize("policy", DOMAIN.policy_names)
def test_batches_equal_stepping_the_env(policy):
    fast = mg.collect("starcraft-sim", 30, policy=policy)
    slow = mg.collect("starcraft-sim", 30, policy=policy, wrappers=[gym.Wrapper])
    for name in ("starts", "observations", "rewards", "lengths", "terminated", "actions"):
        np.testing.assert_array_equal(getattr(fast, name), getattr(slow, name), name)
    np.testing.assert_equal(dict(fast.infos), dict(slow.infos))


@pytest.mark.parametrize(
    ("action", "shift"), [(2, (0, 1)), (3, (0, -1)), (4, (1, 0)), (5, (-1, 0)), (1, (0, 0))]
)
def test_moves(action, shift):
    env = gym.make(ID, blue=1)
    before = env.reset(seed=0)[0]["blue"][0, :2]
    after = env.step([action])[0]["blue"][0, :2]
    assert after - before == pytest.approx(np.multiply(shift, 8 * 0.140625), abs=1e-4)
    np.testing.assert_array_equal(env.step([1])[0]["blue"][0, :2], after)


@pytest.mark.parametrize("action", [6, [6] * 19, [32] * 20, [-1] * 20, [0.5] * 20, None])
def test_bad_actions_are_refused(action):
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="20 integers from 0 to 31"):
        env.step(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blue": [20, 5]}, "the least and the most"),
        ({"blue": [5, 10, 20]}, "the least and the most"),
        ({"red": 0}, "at least 1"),
        ({"blue": 101}, "limit of 100"),
        ({"reinforcement": 3}, "Did you mean 'reinforcements'"),
        ({"red_unit": "marines"}, "Did you mean 'marine'"),
        ({"loss_penalty": -1}, "loss_penalty=-1"),
        ({"timeout": 1.5}, "timeout=1.5"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, **options)


def test_the_scenario_file_holds_the_defaults(episodes):
    from_file = mg.collect(Path(__file__).parents[3] / "envs/starcraft.toml", 20)
    assert from_file.source.encoder.domain.settings() == DOMAIN.settings()
    np.testing.assert_array_equal(from_file.rewards, episodes.rewards[:20])


def test_starts_can_be_chosen_typed_and_larger_than_usual():
    with pytest.raises(ValueError, match=r"Make it with blue=\[5, 40\]"):
        gym.make(ID).reset(options={"start": "40v8"})
    observation, _ = gym.make(ID, blue=[5, 40]).reset(seed=0, options={"start": "40v8"})
    recorded = DOMAIN.record(observation)
    assert recorded[:5].tolist() == [40, 8, 1800, 360, 1440]
    assert DOMAIN.label(recorded) == "40v8"
    assert DOMAIN.parse_start(" 40 VS 8") == pytest.approx(recorded, abs=0.5)
    for text in ("12", "0v8", "12v8v3", "500v8"):
        with pytest.raises(ValueError, match="as in 12v8"):
            DOMAIN.parse_start(text)


def test_record_by_hand():
    blue = [[0, 0, 45, 0, 0], [1, 1, 3, 0, 1], [0, 0, 0, 0, 0]]
    assert DOMAIN.record({"blue": blue, "red": [[4, 5, 9]]}).tolist() == [2, 1, 48, 9, 39, 5]
    for wrong in (np.zeros(6), {"blue": blue}, {"blue": blue, "red": [[4, np.nan, 9]]}):
        with pytest.raises(ValueError, match="must be a dict of finite tables"):
            DOMAIN.record(wrong)


def test_groups_are_about_equally_likely(episodes):
    names, counts = np.unique(DOMAIN.groups(episodes.starts), return_counts=True)
    assert len(names) == 5
    assert counts.min() > 0.12 * len(episodes)
    assert DOMAIN.groups(np.array([[5, 10], [40, 5]])).tolist() == [
        "Blue's lead 0 or less",
        "Blue's lead 11 or more",
    ]
    assert BattleDomain.from_settings({"blue": 5, "red": 5}).groups(episodes.starts) is None


@pytest.mark.parametrize(
    "behavior",
    [
        "reward",
        "cumulative_reward",
        "future_reward",
        "obs:red_units",
        "obs:blue_health",
        "info:won",
    ],
)
def test_bounds_hold(episodes, behavior):
    values, (lower, upper) = Behavior.parse(behavior)(episodes), DOMAIN.bounds(behavior, 60)
    assert ((lower <= values) & (values <= upper)).all()


def test_outputs_say_that_they_are_simulated(episodes):
    assert "simulator" in episodes.source.note
    assert DOMAIN.events == {14: "reinforcements"}
    assert play("5v5", 0)[0][4]["engine"] == "simulator"


def test_frames_show_both_armies_where_they_stand():
    env = gym.make(ID, render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    frame = env.render()
    assert (frame.shape, frame.dtype) == ((512, 512, 3), np.uint8)
    for side, color in (("blue", [0, 114, 178]), ("red", [213, 94, 0])):
        x, y = observation[side][0, :2]
        assert frame[int(16 * (32 - y)), int(16 * x)].tolist() == color


def test_stored_settings_are_canonical_and_need_no_engine():
    domain = gym.make(ID, blue=7, win_reward=5, map_file="/maps/mine.SC2Map").unwrapped.domain
    stored = json.dumps(describe_domain(domain))
    assert "mine" not in stored
    assert json.dumps(describe_domain(rebuild_domain(json.loads(stored)))) == stored
    assert stored == json.dumps(
        describe_domain(BattleDomain.from_settings({"blue": [7, 7], "version": 1}))
    )
    script = (
        "import sys\nfrom mdp_guarantees.envs.starcraft.domain import BattleDomain\n"
        "BattleDomain.from_settings({'engine': 'game'})\n"
        "assert not {'numba', 'pysc2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
