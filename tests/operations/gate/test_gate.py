from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import mdp_guarantees as mg
from mdp_guarantees.episodes.goal import Goal
from tests.operations.walks import one_step_episodes


@pytest.fixture(scope="module")
def gate(river):
    return mg.fit_gate(river[0], at_least=-150)


def test_goals_by_hand():
    values = np.array([[0, 5, 2], [1, 2, 3], [2, 2, 0.5]])
    for limits, when, reached, margins in (
        ((1, None), "end", [True, True, False], [1, 2, -0.5]),
        ((1, None), "throughout", [False, True, False], [-1, 0, -0.5]),
        ((None, 2), "end", [True, False, True], [0, -1, 1.5]),
        ((0, 3), "throughout", [False, True, True], [-2, 0, 0.5]),
    ):
        goal = Goal(at_least=limits[0], at_most=limits[1], when=when)
        assert goal.reached(values).tolist() == reached
        assert goal.margins(values).tolist() == margins


@pytest.mark.filterwarnings("ignore:The gate rejects every start")
def test_the_risk_and_the_false_alarm_rate_hold_as_often_as_promised():
    """The chance of failure is known, so each gate's true risk is too."""
    rng, repeats = np.random.default_rng(0), 40
    future = rng.random((4000, 2))
    risks, alarms, rates = [], [], []
    for seed in range(repeats):
        starts = rng.random((500, 2))
        episodes = one_step_episodes(starts, rng.random(500) > 0.7 * starts[:, 0])
        gate = mg.fit_gate(episodes, at_least=1, risk=0.2, confidence=0.9, seed=seed)
        accepted = gate.accepts(future)
        risks.append(0.7 * future[accepted, 0].mean() if accepted.any() else 0)
        alarms.append(gate.is_unfamiliar(future).mean() > gate.false_alarm_rate)
        rates.append(accepted.mean())
    allowed = binom.ppf(0.99, repeats, 0.1)
    assert sum(risk > 0.2 for risk in risks) <= allowed
    assert sum(alarms) <= allowed
    assert np.mean(rates) > 0.25  # The best possible is 4/7.


def test_calibration_outcomes_change_only_the_threshold(river, gate):
    train, test = river
    held_out = np.random.default_rng(0).permutation(len(train))[gate.card["n_train"] :]
    rewards, starts = train.rewards.copy(), train.starts.copy()
    rewards[held_out], starts[held_out] = 0, starts[held_out[0]]
    other = mg.fit_gate(replace(train, rewards=rewards, starts=starts), at_least=-150)
    np.testing.assert_array_equal(other.chance(test), gate.chance(test))
    np.testing.assert_array_equal(other.is_unfamiliar(test), gate.is_unfamiliar(test))
    assert other.threshold < gate.threshold


def test_it_accepts_the_safe_starts_of_the_river(river, gate):
    train, test = river
    record, accepted = gate.evaluate(test), gate.accepts(test.starts)
    assert record.risk == (test.rewards.cumsum(axis=1)[accepted, -1] < -150).mean()
    assert record.interval[0] < 0.1 < record.ungated_risk
    assert record.accept_rate == accepted.mean() > 0.6
    go, reject = gate.decide(["EEENENI", "IIIIIIE"])
    assert go
    assert not reject
    assert go.chance > gate.threshold > reject.chance
    assert "never a promise about one start" in gate.promise
    with pytest.raises(ValueError, match="overlap"):
        gate.evaluate(train)


@given(st.lists(st.integers(0, 1999), min_size=1, max_size=4))
def test_an_answer_does_not_depend_on_the_batch_or_the_spelling(river, gate, rows):
    test = river[1][rows]
    together = gate.decide(test.starts)
    assert together == [gate.decide(episode.label)[0] for episode in test]
    assert together == gate.decide(list(test.observations[:, 0]))
    assert [decision.go for decision in together] == gate.accepts(test).tolist()


def test_any_behavior_at_most_throughout(river):
    train, test = river
    gate = mg.fit_gate(train, behavior="info:invaded_edges", at_most=2, when="throughout")
    accepted = gate.accepts(test)
    failed = test.infos["invaded_edges"].max(axis=1) > 2
    assert gate.goal == "invaded edges at most 2 at all 12 steps"
    assert gate.evaluate(test).risk == failed[accepted].mean() < 0.11 < failed.mean()


def test_goals_that_always_and_never_hold(river):
    train, test = river[0][:300], river[1]
    easy = mg.fit_gate(train, at_most=0)
    np.testing.assert_array_equal(easy.accepts(test), ~easy.is_unfamiliar(test))
    with pytest.warns(mg.GuaranteeWarning, match="rejects every start.*Ease the goal"):
        closed = mg.fit_gate(train, at_least=1)
    assert closed.evaluate(test).risk is None
    assert "no set of starts" in closed.decide("EEENENI")[0].reason


def test_large_armies_are_unfamiliar(battles):
    train, test = battles
    gate = mg.fit_gate(train, at_least=0)
    large = mg.collect("starcraft-sim", 50, horizon=1, env_options={"blue": 40})
    assert gate.is_unfamiliar(large).all()
    (decision,) = gate.decide("40v8")
    assert decision.chance > gate.threshold
    assert (decision.go, decision.unfamiliar) == (False, True)
    assert gate.is_unfamiliar(test).sum() <= binom.ppf(0.99, len(test), gate.false_alarm_rate)
    assert "simulator" in repr(gate)


def test_the_default_false_alarm_rate_is_the_least_that_the_episodes_allow(gate):
    assert gate.false_alarm_rate == 0.0074  # 1 - 0.05 ** (1 / 405), rounded up.
    starts = np.random.default_rng(0).random((9000, 2))
    assert (
        mg.fit_gate(one_step_episodes(starts, starts[:, 0]), at_least=0).false_alarm_rate == 0.001
    )


def test_deployment_starts_bound_missed_alarms():
    rng = np.random.default_rng(0)
    starts, mixture, aliens = rng.normal(size=(3, 3000, 2))
    mixture[:1500] += 3
    episodes = one_step_episodes(starts, np.ones(3000))
    gate = mg.fit_gate(episodes, at_least=1, deployment_starts=mixture, alien_fraction=0.5)
    assert gate.false_alarm_rate is None
    assert "flags at least" in gate.promise
    assert gate.is_unfamiliar(aliens + 3).mean() > 0.92
    assert gate.is_unfamiliar(aliens).mean() < 0.1
    assert mg.fit_gate(episodes, at_least=1).is_unfamiliar(aliens + 3).mean() < 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_least": None}, "needs a goal"),
        ({"at_least": np.nan}, "finite number"),
        ({"at_most": -200}, "Swap them"),
        ({"when": "always"}, "end, throughout"),
        ({"risk": 10}, "write 0.1"),
        ({"risk": 0.001}, "2,995 calibration episodes"),
        ({"false_alarm_rate": 0.001}, "needs about 8,878 episodes"),
        ({"alien_fraction": 0.1}, "both or neither"),
        ({"miss_rate": 0.1}, "needs deployment_starts"),
        ({"deployment_starts": [], "alien_fraction": 0.1}, "is empty"),
        ({"deployment_starts": [], "alien_fraction": 0.1, "false_alarm_rate": 0.1}, "not both"),
    ],
)
def test_bad_options_are_refused(river, options, message):
    with pytest.raises(ValueError, match=message):
        mg.fit_gate(river[0], **{"at_least": -150, **options})


@pytest.mark.filterwarnings("ignore:The gate rejects every start")
def test_the_fewest_episodes_that_it_names_are_not_refused(river):
    with pytest.raises(mg.TooFewError) as caught:
        mg.fit_gate(river[0][:10], at_most=0)
    assert mg.fit_gate(river[0][: caught.value.needed], at_most=0).card["n_calibration"] == 29
