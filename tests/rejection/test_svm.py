import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.svm import SVC

from mdp_guarantees.rejection import CHRSVM, DoubleHingeSVM
from tests.rejection.samples import blobs

pytest.importorskip("cvxpy")


@pytest.mark.parametrize("cost", [0.1, 0.25, 0.4])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_both_losses_switch_at_chows_thresholds(cost, kernel):
    positives = np.rint(50 * np.array([cost - 0.04, cost + 0.04, 0.96 - cost, 1.04 - cost]))
    X, y = np.repeat(np.eye(4), 50, axis=0), (np.arange(50) < positives[:, None]).ravel()
    shared = {"cost": cost, "C": 1e3, "kernel": kernel, "n_components": 40, "random_state": 0}
    hinge = DoubleHingeSVM(**shared).fit(X, y)
    assert hinge.decision_function(np.eye(4)) == pytest.approx([-1, 0, 0, 1], abs=1e-3)
    for model in (hinge, CHRSVM(rejector_C=1e3, rejector_kernel=kernel, **shared).fit(X, y)):
        assert model.accepts(np.eye(4)).tolist() == [True, False, False, True]
        assert model.predict(np.eye(4)[[0, 3]]).tolist() == [False, True]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_double_hinge_becomes_an_ordinary_svm_at_cost_one_half(kernel):
    X, y = blobs(80, classes=2)
    ours = DoubleHingeSVM(cost=0.499999, C=2, kernel=kernel).fit(X, y)
    theirs = SVC(C=2, kernel=kernel, tol=1e-6).fit(X, y)
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=0.01)


def test_chr_rejects_a_band_around_the_boundary():
    model = CHRSVM(kernel="linear", n_components=30, random_state=0).fit(*blobs(400, 2, gap=1))
    assert model.accepts([[2, -1], [0.5, 0.5], [-1, 2]]).tolist() == [True, False, True]


def test_chr_reaches_the_least_loss_that_a_linear_programme_finds():
    X = np.random.default_rng(0).uniform(-1, 1, size=(100, 2))
    y = np.where(X[:, 1] > 0.4, np.arange(100) % 2, X[:, 0] > 0) * 2 - 1
    model = CHRSVM(kernel="linear", rejector_kernel="linear", C=1e5, rejector_C=1e5).fit(X, y)
    f, r = model.decision_function(X), model.accept_scores(X)
    loss = np.maximum(1 + (r - y * f) / 2, 0.25 * (1 - 2 * r)).clip(0).sum()
    # The unknowns are f's three coefficients, r's three, and a loss for each row.
    Z, slack = np.c_[X, np.ones(100)], -np.eye(100)
    hinges = np.block([[-y[:, None] * Z / 2, Z / 2, slack], [0 * Z, -Z / 2, slack]])
    bounds = [(None, None)] * 6 + [(0, None)] * 100
    best = linprog([0] * 6 + [1] * 100, hinges, np.repeat([-1, -0.25], 100), bounds=bounds)
    assert loss == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (DoubleHingeSVM(kernel="linear"), (20_002, 1), "at most 20,000 rows.*got 20,002"),
        (DoubleHingeSVM(kernel="linear"), (4, 2001), "4 rows of 2,001 features"),
        (CHRSVM(), (7000, 1), "7,000 rows of 300 features"),
        (CHRSVM(rejector_C=0), (4, 1), "rejector_C=0"),
        (CHRSVM(kernel="rfb"), (4, 1), "kernel='rfb'"),
        (DoubleHingeSVM(gamma="scale"), (4, 1), "gamma='scale'"),
        (DoubleHingeSVM(cost=0.6), (4, 1), "below 0.5"),
    ],
)
def test_limits_and_bad_input(model, shape, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.zeros(shape), np.arange(shape[0]) % 2)
