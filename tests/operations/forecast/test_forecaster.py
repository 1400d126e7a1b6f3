from dataclasses import replace

import numpy as np
import pytest

import mdp_guarantees as mg
from mdp_guarantees.operations.forecast.fitting import _split
from tests.operations import walks


@pytest.fixture(scope="module")
def episodes():
    return walks.collect(3500).split(n_test=1500)


@pytest.fixture(scope="module")
def forecaster(episodes):
    return mg.fit_forecaster(episodes[0][:500], steps=[5, 2])


def test_joint_coverage_is_the_target_on_average(episodes):
    """With 39 calibration episodes and delta 0.25, coverage is Beta(30, 10): 0.75, sd 0.068."""
    train, test = episodes
    parts = [train[first : first + 130] for first in range(0, 1950, 130)]
    options = {"steps": [2, 4, 6], "delta": 0.25, "confidence": None}
    rates = [mg.fit_forecaster(part, **options).evaluate(test).rate for part in parts]
    error = np.hypot(0.068 / np.sqrt(len(parts)), np.sqrt(0.75 * 0.25 / len(test)))
    assert np.mean(rates) == pytest.approx(0.75, abs=3 * error)


def test_exactly_the_ranked_share_of_calibration_episodes_is_inside_every_band(episodes):
    train = episodes[0][:330]
    forecaster = mg.fit_forecaster(train, steps=[2, 5], behavior="obs:0", confidence=None)
    calibration = train[_split(330, forecaster._spec, 0)[0]]
    disguised = replace(calibration, ids=calibration.ids + 1)
    assert forecaster.evaluate(disguised).rate == 90 / 99


def test_calibration_episodes_move_no_median(episodes, forecaster):
    train, test = episodes[0][:500], episodes[1][:20]
    rewards = train.rewards.copy()
    rewards[_split(500, forecaster._spec, 0)[0]] *= 3
    other = mg.fit_forecaster(replace(train, rewards=rewards), steps=[2, 5])
    for step in forecaster.steps:
        before, after = (fitted.predict(test, step=step) for fitted in (forecaster, other))
        np.testing.assert_array_equal(before.median, after.median)
        assert (after.upper - after.lower).mean() > (before.upper - before.lower).mean()


def test_a_forecast_uses_no_later_step(episodes, forecaster):
    test = episodes[1][:200]
    band, early = (forecaster.predict(seen, step=5) for seen in (test, test.shorten(5)))
    np.testing.assert_array_equal([band.lower, band.upper], [early.lower, early.upper])
    ended = test.terminated & (test.lengths <= 5)
    known = ended[:, None] | (np.arange(walks.HORIZON) < 5)
    assert 0 < ended.sum() < len(test)
    for edge in (band.lower, band.upper):
        np.testing.assert_array_equal(edge[known], test.rewards.cumsum(axis=1)[known])


def test_a_monitor_issues_the_same_forecasts_live(episodes, forecaster):
    model = mg.fit(episodes[0][:200], forest="shared")
    env, test = mg.Monitor(walks.Walk(), model, forecaster=forecaster), episodes[1][:25]
    for index, episode in enumerate(test):
        walks.play(env, test[[index]])
        latest = max(step for step in forecaster.steps if step <= episode.length)
        expected = forecaster.predict(episode, step=latest)
        np.testing.assert_array_equal(env.forecast.lower, expected.lower)
        np.testing.assert_array_equal(env.forecast.upper, expected.upper)


@pytest.mark.parametrize(("name", "step"), [("river", 10), ("battles", 25)])
def test_the_band_on_final_reward_halves(request, name, step):
    train, test = request.getfixturevalue(name)
    record = mg.fit_forecaster(train, steps=step).evaluate(test)
    assert record.interval[1] > 0.9
    assert record.final_widths[step] < record.final_widths[0] / 2


def test_a_floor_has_no_ceiling_and_bounds_clip_it(episodes):
    train, test = episodes
    floor = mg.fit_forecaster(
        train[:300], steps=3, behavior="reward", side="lower", bounds=(-1, None)
    )
    band = floor.predict(test[test.lengths > 3], step=3)
    assert np.isposinf(band.upper[:, 3:]).all()
    assert band.lower.min() == -1


def test_bad_input_is_refused(episodes, forecaster, river_model):
    train, test = episodes
    for call, message in (
        (lambda: mg.fit_forecaster(train, steps=[]), "at least one step"),
        (lambda: mg.fit_forecaster(train, steps=8), "below the horizon of 8"),
        (lambda: mg.fit_forecaster(train, steps=[2.5]), "whole number"),
        (lambda: mg.fit_forecaster(train[:20], steps=2), "39 in all"),
        (lambda: mg.fit_forecaster(train, steps=2, behavior="future_reward"), "cannot be known"),
        (lambda: mg.fit_forecaster(train[train.lengths < 7], steps=7), "still running"),
        (lambda: forecaster.predict(test, step=3), "guarantee covers: 0, 2, 5"),
        (lambda: forecaster.predict(test.starts, step=2), "needs episodes"),
        (lambda: forecaster.predict(test.shorten(3), step=5), "no state at step 5"),
        (lambda: mg.Watcher(river_model, forecaster=forecaster), "horizon of 12"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
