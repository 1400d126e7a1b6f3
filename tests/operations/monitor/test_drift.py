import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import mdp_guarantees as mg
from mdp_guarantees.operations.monitor.martingale import RankBets, _Ranks
from mdp_guarantees.stats.ranks import conformal_p_values


def fortunes(reference, scores, complete=None, seed=0):
    martingale = RankBets(np.array(reference, dtype=float), np.random.default_rng(seed))
    for index, score in enumerate(scores):
        martingale.update(score, score if complete is None or complete[index] else np.inf)
        yield martingale.fortune


def test_the_first_bet_by_hand():
    u = 1 - np.random.default_rng(0).random()
    exponents = np.array([0.1, 0.25, 0.45, 0.65, 0.85])
    # Among 1, 2, 3 and itself, 2.5 has one score above it and two below.
    rising, falling = ((exponents * (p / 4) ** (exponents - 1)).mean() for p in (1 + u, 3 - u))
    (fortune,) = fortunes([1, 2, 3], [2.5])
    assert fortune == pytest.approx((100 + 0.75 * rising + 0.25 * falling) / 101)


def test_each_score_joins_the_reference():
    scores = np.random.default_rng(0).integers(20, size=500).astype(float)
    ranks = _Ranks(scores[:10])
    for n in range(10, 500):
        expected = conformal_p_values(np.sort(scores[:n]), scores[n], 0.3)
        assert ranks.p_value(scores[n], 0.3) == pytest.approx(expected)
        ranks.add(scores[n])


@pytest.mark.parametrize("distinct", [1, 3, 10**9])
def test_false_alarms_are_bounded_with_few_calibration_scores_and_ties(distinct):
    rng, streams, rate = np.random.default_rng(distinct), 200, 0.1
    alarms = 0
    for seed in range(streams):
        scores = rng.integers(distinct, size=420).tolist()
        alarms += max(fortunes(scores[:20], scores[20:], seed=seed)) >= 1 / rate
    assert alarms <= binom.ppf(0.99, streams, rate)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=30))
def test_cutting_episodes_short_never_adds_evidence(pairs):
    scores, hidden = np.array(pairs).T
    cut = fortunes(range(10), scores - np.maximum(hidden - 1, 0), hidden == 0)
    whole = fortunes(range(10), scores)
    assert all(a <= b * (1 + 1e-12) for a, b in zip(cut, whole, strict=True))


def test_the_fortune_stays_finite_and_a_fall_is_noticed_too():
    assert 1e100 < max(fortunes(range(100), range(100, 3000))) < np.inf
    assert max(fortunes(range(100), range(0, -10, -1))) > 100


def test_arrivals_are_caught_soon_after_a_long_quiet_time(river, river_model):
    detector = mg.DriftDetector(river_model)
    assert not detector.update(river[1][:1000])
    assert str(detector).startswith("No drift in 1,000")
    changed = mg.collect("tamarisk-arrivals", 30, horizon=12, seed=1)
    with pytest.warns(mg.GuaranteeWarning, match="does not carry over"):
        assert detector.update(changed)
    assert 995 <= detector.changed_at < detector.drifted_at <= 1030
    assert detector.update(river[1][1000:])
    assert "Refit" in str(detector)


def test_drift_is_caught_even_if_every_episode_is_stopped_at_its_alarm(river_model):
    watcher = mg.Watcher(river_model)
    for episode in mg.collect("tamarisk", 40, horizon=12, policy="do-nothing", seed=1):
        status = watcher.reset(episode.observations[0])
        for observation, reward in zip(episode.observations[1:], episode.rewards, strict=True):
            if watcher.step(observation, reward).alarm:
                break
    assert status.drifted
    assert "refit" in str(status)


def test_bad_input_is_refused(river, river_model):
    with pytest.raises(ValueError, match=r"write 0\.05"):
        mg.DriftDetector(river_model, false_alarm_rate=5)
    with pytest.raises(ValueError, match="overlap"):
        mg.DriftDetector(river_model).update(river[0][0])
