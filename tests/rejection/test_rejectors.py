import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from mdp_guarantees import rejection as r
from mdp_guarantees.errors import GuaranteeWarning
from tests.rejection.samples import blobs, echo


def test_chow_by_hand():
    X = np.array([[0.82, 0.18], [0.81, 0.19], [0.1, 0.9]])
    model = r.ChowRejector(echo("ab"), cost=0.18).fit(X, ["a", "a", "b"])
    assert model.accepts(X).tolist() == [True, False, True]
    assert model.predict(X).tolist() == ["a", "a", "b"]


@pytest.mark.parametrize("calibration", ["sigmoid", "isotonic"])
def test_calibration_stops_chow_trusting_an_overconfident_model(calibration):
    X, y = blobs(2000, classes=2, gap=1)
    tree = DecisionTreeClassifier(random_state=0).fit(*blobs(500, classes=2, seed=1, gap=1))
    for estimator in (tree, FrozenEstimator(tree)):
        assert r.ChowRejector(estimator).fit(X, y).accepts(X).all()
        model = r.ChowRejector(estimator, calibration=calibration, random_state=0).fit(X, y)
        assert not model.accepts(X).any()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_risk_rejector_holds_on_new_rows(estimator, classes):
    X, y = blobs(20_000, classes, seed=99)
    risks = []
    for seed in range(15):
        model = r.RiskRejector(estimator, risk=0.1, random_state=seed).fit(
            *blobs(8000, classes, seed)
        )
        accepted = model.accepts(X)
        assert accepted.mean() > 0.1
        risks.append(np.mean(model.predict(X)[accepted] != y[accepted]))
    # Four or more misses in 15 trials at 5% each has probability under 0.006.
    assert np.sum(np.array(risks) > 0.1) <= 3


def test_risk_rejector_does_not_calibrate_on_training_rows():
    X, y = blobs(2000, gap=0)
    with pytest.warns(GuaranteeWarning, match="cannot be met"):
        model = r.RiskRejector(DecisionTreeClassifier(), random_state=0).fit(X, y)
    assert model.threshold_.n == 500
    assert not model.accepts(X).any()


@pytest.mark.parametrize("search", [{}, {"method": "small-sample"}, {"grid": [0.9, 0.8, 0.7]}])
def test_risk_rejector_bounds_another_rejector(search):
    asked = {"risk": 0.1, "confidence": 0.99, **search}
    X, y = blobs(2000)
    inner = r.ChowRejector(LogisticRegression()).fit(*blobs(300, seed=1))
    model = r.RiskRejector(FrozenEstimator(inner), **asked).fit(X, y)
    expected = r.risk_threshold(inner.accept_scores(X), inner.predict(X) == y, **asked)
    assert (model.threshold_, model.threshold_.bound) == (expected, expected.bound)
    assert expected < 1


def mean_cost(scores, positive, costs, lower, upper):
    actions = np.where(scores >= upper, 1, np.where(scores < lower, 0, 2))
    return np.asarray(costs)[positive.astype(int), actions].mean()


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=40),
    st.tuples(*[st.sampled_from([1, 2, 3.3, 10])] * 2),
    st.tuples(*[st.sampled_from([0, 0.1, 0.3, 0.5, 1, 4])] * 2),
    st.sampled_from([0, -2]),
)
@example([(0, False), (0, True), (1, False), (1, True)], (1, 1), (0.1, 0.1), 0)
def test_costs_equal_exhaustive_search(rows, errors, rejections, shift):
    scores, positive = np.array(rows).T
    costs = np.array([[0, errors[0], rejections[0]], [errors[1], 0, rejections[1]]], dtype=float)
    costs[1] += shift
    pairs = itertools.combinations_with_replacement(range(11), 2)
    least = min(mean_cost(scores, positive, costs, *pair) for pair in pairs)
    for method in ("isotonic", "roc-hull"):
        found = r.cost_thresholds(scores, positive, costs=costs, method=method)
        assert found.lower <= found.forced <= found.upper
        assert found.cost == pytest.approx(least)
        assert mean_cost(scores, positive, costs, found.lower, found.upper) == pytest.approx(least)


@pytest.mark.parametrize("method", ["isotonic", "roc-hull"])
def test_cost_rejector_finds_the_thresholds_of_calibrated_probabilities(method):
    rng = np.random.default_rng(0)
    chance = rng.random(100_000)
    X, y = np.column_stack([1 - chance, chance]), np.where(rng.random(100_000) < chance, "b", "a")
    model = r.CostRejector(echo("ab"), costs=[[0, 1, 0.2], [2, 0, 0.2]], method=method).fit(X, y)
    found = model.thresholds_
    assert (found.lower, found.forced, found.upper) == pytest.approx((0.1, 1 / 3, 0.8), abs=0.03)
    new = [[0.95, 0.05], [0.8, 0.2], [0.6, 0.4], [0.1, 0.9]]
    assert model.predict(new).tolist() == list("aabb")
    assert model.accepts(new).tolist() == [True, False, False, True]
    assert model.set_params(costs=[[0, 1, 0.6], [1, 0, 0.6]]).fit(X, y).accepts(X).all()


def test_one_vs_rest_switches_at_chows_threshold():
    shares = [[85, 10, 5], [75, 20, 5], [34, 33, 33], [5, 5, 90]]
    X = np.repeat(np.eye(4), 100, axis=0)
    y = np.concatenate([np.repeat(["a", "b", "c"], counts) for counts in shares])
    model = r.OneVsRestRejector(LogisticRegression(C=1e4), cost=0.2).fit(X, y)
    assert model.accepts(np.eye(4)).tolist() == [True, False, False, True]
    assert model.predict(np.eye(4))[[0, 1, 3]].tolist() == ["a", "a", "c"]


def test_one_vs_rest_rejects_when_two_say_yes():
    model = r.OneVsRestRejector(LogisticRegression()).fit(*blobs(600, gap=4))
    assert model.accepts([[9, 9, -9], [9, 0, 0]]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (r.ChowRejector(LinearSVC()), "calibration='sigmoid'"),
        (r.ChowRejector(echo(range(4)), calibration="sigmoid"), "must hold its classes"),
        (r.RiskRejector(LinearSVC), "must be an object"),
        (r.RiskRejector(LinearSVC(), calibration_size=25), "write 0.25"),
        (r.RiskRejector(LinearSVC(), random_state=-1), "random_state=-1"),
        (r.CostRejector(LinearSVC(), costs=[[0, 1], [1, 0]]), "2 rows"),
        (r.CostRejector(LinearSVC(), costs=[[1, 0, 0.2], [0, 1, 0.2]]), "right answer"),
        (r.CostRejector(LinearSVC(), costs=[[0, 1, 0.2], [1, 0, 0.2]]), "Only binary"),
        (r.OneVsRestRejector(LinearSVC(), cost=0.5), "below 0.5"),
        (r.OneVsRestRejector(KNeighborsClassifier()), "sample_weight"),
        (r.OneVsRestRejector(echo(range(3))), "FrozenEstimator"),
    ],
)
def test_bad_input(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*blobs(100))
