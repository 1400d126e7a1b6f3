from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import mdp_guarantees as mg

pytestmark = pytest.mark.filterwarnings("error::mdp_guarantees.GuaranteeWarning")


class Hurdle(gym.Env):
    """A hurdle of random height. An action above it succeeds at once; a failure takes 5 steps."""

    observation_space = action_space = gym.spaces.Box(0, 1, (1,))
    resets = 0

    def __init__(self, flag="is_success", silent_failures=False, highest=1):
        self.flag, self.silent_failures, self.highest = flag, silent_failures, highest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Hurdle.resets += 1
        height = (options or {}).get("height", self.highest * self.np_random.random())
        self.height, self.steps = np.array([height], np.float32), 0
        return self.height, {}

    def step(self, action):
        self.steps += 1
        cleared = bool(action[0] > self.height[0])
        info = {self.flag: cleared} if cleared or not self.silent_failures else {}
        return self.height, float(cleared), cleared or self.steps == 5, False, info


def jump(height):
    return lambda observation: np.full_like(observation, height)


def test_collection_stops_at_the_verdict_which_is_that_of_the_same_episodes_collected():
    Hurdle.resets = 0
    verdict = mg.check(Hurdle, policy=jump(0.5), horizon=5, max_episodes=5000)
    assert (verdict.result, Hurdle.resets < 100) == ("fail", True)
    episodes = mg.collect(Hurdle, 100, policy=jump(0.5), horizon=5)
    for same in (episodes, episodes.success):
        assert mg.check(same, max_episodes=5000).interval == verdict.interval


@pytest.mark.slow
def test_the_verdict_is_the_same_for_any_workers():
    options = {"policy": "random", "horizon": 30, "at_least": 15, "max_episodes": 300}
    one, two = (mg.check("CartPole-v1", success_rate=0.6, n_jobs=n, **options) for n in (1, 2))
    assert one.to_dict() == two.to_dict()
    assert 20 < one.n_episodes < 300


def test_an_env_that_flags_only_successes_has_the_same_verdict():
    options = {"policy": jump(0.1), "horizon": 5, "n_episodes": 60}
    quiet = mg.check(Hurdle, env_options={"flag": "success", "silent_failures": True}, **options)
    assert quiet.interval == mg.check(Hurdle, **options).interval
    assert 0 < quiet.estimate < 0.3


def test_two_policies_play_the_same_starts_and_are_paired():
    verdict = mg.compare(Hurdle, policy=jump(0.6), baseline=jump(0.5), horizon=5, max_episodes=300)
    new, old = (mg.collect(Hurdle, 300, policy=jump(h), horizon=5) for h in (0.6, 0.5))
    assert verdict
    assert verdict.interval == mg.compare(new, old, paired=True, max_episodes=300).interval
    assert verdict.to_dict()["paired"]


def test_collected_episodes_are_paired_by_seed_or_not_at_all():
    new, old = (mg.collect(Hurdle, 60, policy=jump(h), horizon=5) for h in (0.7, 0.5))
    paired = mg.compare(new, old, paired=True)
    assert mg.compare(new, old[::-1], paired=True).interval == paired.interval
    with pytest.warns(mg.GuaranteeWarning, match="share 60 seeds"):
        mg.compare(new, old)
    other = mg.collect(Hurdle, 60, policy=jump(0.5), horizon=5, seed=1)
    assert not mg.compare(new, other).notes
    with pytest.raises(ValueError, match="not pairs"):
        mg.compare(new, other, paired=True)
    logged = [replace(e, source=replace(e.source, seeded=False)) for e in (new, other)]
    with pytest.warns(mg.GuaranteeWarning, match="do not share their start"):
        mg.compare(*logged, paired=True)


def test_copied_episodes_and_another_horizon_are_named():
    episodes = mg.collect(Hurdle, 20, policy=jump(0.9), horizon=5)
    with pytest.warns(mg.GuaranteeWarning, match="20 of the 40 trials"):
        mg.check(episodes[[*range(20)] * 2])
    with pytest.warns(mg.GuaranteeWarning, match="differ in env, horizon or start"):
        mg.compare(episodes, mg.collect(Hurdle, 20, policy=jump(0.9), horizon=9, seed=1))


def test_a_log_that_was_given_less_time_is_named():
    played = [mg.collect("tamarisk", 20, horizon=steps, seed=steps) for steps in (2, 5)]
    logs = [replace(one, source=replace(one.source, logged=True)) for one in played]
    with pytest.warns(mg.GuaranteeWarning, match="differ in env, horizon or start"):
        mg.compare(*logs, at_least=-20)


def test_a_built_in_policy_is_paired_with_a_function():
    options = {"horizon": 5, "n_episodes": 40}
    verdict = mg.compare("tamarisk", policy=lambda observation: 0, baseline="random", **options)
    assert verdict.to_dict()["paired"]
    assert "wins on return" in str(verdict)


def hurdles(*options):
    return gym.vector.SyncVectorEnv([partial(Hurdle, **own) for own in options])


def test_a_vector_env_is_read_in_a_fixed_turn_and_not_by_who_finishes_first():
    # Successes take 1 step and failures 5, so the first to finish would succeed far more often.
    options = {"policy": jump(0.5), "horizon": 5, "batched": True, "success_rate": 0.65}
    one, again = (mg.check(hurdles(*[{}] * 50), max_episodes=400, **options) for _ in range(2))
    assert (one.result, one.to_dict()) == ("fail", again.to_dict())
    look = mg.check(hurdles(*[{}] * 50), n_episodes=333, **options)
    assert (look.n_episodes, look.estimate) == (333, pytest.approx(0.5, abs=0.12))


def test_two_policies_on_a_vector_env_are_not_paired():
    env, options = hurdles(*[{}] * 4), {"horizon": 5, "max_episodes": 200}
    verdict = mg.compare(env, policy=jump(0.9), baseline=jump(0.4), **options)
    assert (verdict.result, verdict.to_dict()["paired"]) == ("pass", False)
    with pytest.raises(ValueError, match="cannot be paired"):
        mg.compare(env, policy=jump(0.9), baseline=jump(0.4), paired=True, **options)


def test_sub_envs_that_differ_are_named_though_the_test_stopped_before_them():
    env = hurdles(*[{"highest": 0.1}] * 40, *[{}] * 40)
    with pytest.warns(mg.GuaranteeWarning, match="sub-envs that differ"):
        verdict = mg.check(env, policy=jump(0.3), horizon=5, max_episodes=200)
    assert verdict.n_episodes < 40


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mdp_guarantees.GuaranteeWarning")
def test_zoo_runs_are_played_each_with_its_own_normalisation(data):
    pytest.importorskip("stable_baselines3")
    normalised, plain = data / "zoo/a2c/Pendulum-v1_1", data / "zoo/sac/Pendulum-v1_1"
    options = {"bounds": (-3300, 0), "n_episodes": 8}
    forth, back = mg.compare(normalised, plain, **options), mg.compare(plain, normalised, **options)
    assert forth.estimate == pytest.approx(-back.estimate)
    assert abs(forth.estimate) < 200


def test_a_policy_given_twice_is_noticed():
    same = jump(0.5)
    verdict = mg.compare(Hurdle, policy=same, baseline=same, horizon=5, margin=0.2, max_episodes=50)
    assert verdict
    assert "given twice" in verdict.notes[0]


def test_reset_options_make_the_verdict_about_that_start():
    options = {"horizon": 10, "at_least": -20, "success_rate": 0.5, "max_episodes": 100}
    easy, hard = (
        mg.check("tamarisk", reset_options={"start": start}, **options)
        for start in ("NNNNNNN", "IIIIIII")
    )
    assert (easy.result, hard.result) == ("pass", "fail")
    assert "under 50% from this very start, IIIIIII" in str(hard)
    options = {"policy": "random", "horizon": 5, "at_least": 5, "n_episodes": 8}
    spread = mg.check("CartPole-v1", reset_options={"low": -0.1, "high": 0.1}, **options)
    assert "over starts drawn with low=-0.1, high=0.1" in str(spread)


def test_episodes_that_are_all_the_same_say_nothing_of_others():
    options = {"policy": jump(0.9), "horizon": 5, "n_episodes": 30}
    verdict = mg.check(Hurdle, reset_options={"height": 0.5}, **options)
    assert "Every episode" in verdict.notes[0]


def test_cut_episodes_are_refused_until_the_user_says_how_they_count():
    whole = mg.collect(Hurdle, 20, policy=jump(1), horizon=5)
    cut = replace(whole, terminated=np.arange(20) % 4 > 0)
    with pytest.raises(ValueError, match="cut="):
        mg.check(cut, at_least=1)
    assert mg.check(cut, at_least=1, cut="while-running").estimate == 1
    missed = mg.check(cut, at_least=1, cut="miss")
    assert missed.estimate == 0.75
    assert "5 episodes" in missed.notes[0]


def test_a_flag_is_not_credited_to_a_shorter_horizon():
    episodes = mg.collect(Hurdle, 5, policy=jump(0), horizon=5)
    flags = {"is_success": np.tile([0.0, 0, 0, 0, 1], (5, 1))}
    late = replace(episodes, success=np.ones(5, bool), infos=flags)
    assert (mg.check(late).estimate, mg.check(late, horizon=4).estimate) == (1, 0)
    with pytest.raises(ValueError, match="whole episodes"):
        mg.check(replace(late, source=replace(late.source, logged=True)), horizon=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_least": 5}, "how many episodes"),
        ({"at_least": 5, "n_episodes": 5, "max_episodes": 5}, "how many episodes"),
        ({"max_episodes": 5000}, "Give a goal"),
        ({"max_episodes": 5, "keep": slice(5)}, "describe a file"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        mg.check("CartPole-v1", policy="random", horizon=5, **options)
