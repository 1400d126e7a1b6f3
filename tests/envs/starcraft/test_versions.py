"""StarCraftSim-v0 keeps its dynamics, and the files that were made on it keep to it."""

import hashlib
import json
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import mdp_guarantees as mg
from mdp_guarantees.envs.starcraft.domain import BattleDomain

V0, V1 = (f"mdp_guarantees/StarCraftSim-v{version}" for version in (0, 1))
OLD_MODEL = Path(__file__).parents[2] / "release/formats/1/model-battle.npz"
SAYS_SO = "does not carry over.*made on StarCraftSim-v0.*StarCraftSim-v1"

pytestmark = pytest.mark.filterwarnings("ignore:.*StarCraftSim-v0 is out of date")


@pytest.mark.parametrize(
    ("policy", "options", "released"),
    [
        ("attack-move", {}, "f16dd5980bcdbaa2"),
        ("focus-fire", {"blue_unit": "stalker", "red_unit": "marauder"}, "31f7c8ef446cc1fc"),
        (
            "nearest",
            {"blue_unit": "zealot", "red_unit": "stalker", "loops_per_step": 12},
            "c6925f578da29f7b",
        ),
        ("random", {"red_unit": "zergling"}, "208078847e506450"),
    ],
)
@pytest.mark.slow
def test_v0_plays_the_battles_of_the_first_release(policy, options, released):
    episodes = mg.collect(V0, 40, policy=policy, env_options=options)
    parts = (episodes.observations, episodes.rewards, episodes.actions)
    played = b"".join(np.asarray(part, float).tobytes() for part in parts)
    assert hashlib.sha256(played).hexdigest()[:16] == released


def test_the_short_name_means_v1():
    named, v0, v1 = (mg.collect(env, 20, horizon=16) for env in ("starcraft-sim", V0, V1))
    assert named.source.env_id == V1
    np.testing.assert_array_equal(named.observations, v1.observations)
    assert not np.array_equal(v0.observations, v1.observations)


def test_the_horizon_of_v0_is_not_cut_by_its_time_limit():
    options = {"blue": 1, "red": 1, "loops_per_step": 1, "reinforcements": 0}
    assert (mg.collect(V0, 2, horizon=70, env_options=options).lengths == 70).all()


def test_the_game_has_no_version():
    old, new = ({"engine": "game"} | extra for extra in ({}, {"version": 1}))
    assert BattleDomain.from_settings(new).settings() == BattleDomain.from_settings(old).settings()


@pytest.mark.slow
def test_an_old_model_is_at_home_on_v0_and_says_so_on_v1(tmp_path):
    model = mg.load(OLD_MODEL)
    model.save(tmp_path / "again.npz")
    for one in (model, mg.load(tmp_path / "again.npz")):
        with warnings.catch_warnings():
            warnings.simplefilter("error", mg.GuaranteeWarning)
            mg.evaluate(one, mg.collect(V0, 30, horizon=16, seed=5))
            mg.Monitor(gym.make(V0), one)
        with pytest.warns(mg.GuaranteeWarning, match=SAYS_SO):
            mg.evaluate(one, mg.collect("starcraft-sim", 30, horizon=16, seed=5))
        with pytest.warns(mg.GuaranteeWarning, match=SAYS_SO):
            mg.Monitor(gym.make(V1), one)


@pytest.mark.slow
def test_evaluate_plays_an_old_model_on_v0(cli):
    command = ("evaluate", OLD_MODEL, "--n-test", 200, "--json")
    own, named, corrected = (
        cli(*command, *env) for env in ((), ("--env", V0), ("--env", "starcraft-sim"))
    )
    assert "carry over" not in own.err + named.err
    coverages = [json.loads(outcome.out)["coverage"] for outcome in (own, named, corrected)]
    assert coverages[0] == coverages[1] != coverages[2]
    assert "made on StarCraftSim-v0" in " ".join(corrected.err.split())
