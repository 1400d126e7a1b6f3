"""The contract that every estimator keeps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from mdp_guarantees import rejection as r
from tests.rejection.samples import blobs

COSTS = [[0, 1, 0.2], [1, 0, 0.2]]
COLUMNS = make_column_transformer(
    (OneHotEncoder(), ["site"]), (StandardScaler(), ["a", "b"]), sparse_threshold=0
)
MODEL = make_pipeline(COLUMNS, ExtraTreesClassifier(5, min_samples_leaf=5))
NEAR = {"nonconformity": "nearest-neighbor"}
ESTIMATORS = [
    r.ChowRejector(MODEL, calibration="sigmoid"),
    r.RiskRejector(MODEL, risk=0.4),
    r.CostRejector(MODEL, costs=COSTS),
    r.OneVsRestRejector(MODEL),
    r.DoubleHingeSVM(preprocessor=COLUMNS, n_components=10),
    r.CHRSVM(preprocessor=COLUMNS, n_components=10),
    r.SelectiveNet(preprocessor=COLUMNS, epochs=8),
    r.ConformalClassifier(MODEL, smoothed=True),
    r.ConformalClassifier(COLUMNS, **NEAR),
    r.FullConformalClassifier(MODEL),
    r.ConformalCascade(MODEL, MODEL, budget=0.6),
]


def needs_extra(estimator):
    extras = {r.DoubleHingeSVM: "cvxpy", r.CHRSVM: "cvxpy", r.SelectiveNet: "torch"}
    pytest.importorskip(extras.get(type(estimator), "numpy"))


def name(estimator):
    return type(estimator).__name__


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name)
def test_frames_strings_seeds_and_pickles(estimator):
    needs_extra(estimator)
    values, codes = blobs(200, classes=2, gap=3)
    X = pd.DataFrame(values, columns=["a", "b"], index=np.arange(200)[::-1])
    X["site"] = ["north", "south"] * 100
    y = pd.Series(np.array(["cat", "dog"])[codes], index=X.index)
    new = pd.DataFrame({"a": [3, 0, 1.5], "b": [0, 3, 1.5], "site": "north"})
    estimator = clone(estimator).set_params(random_state=0)
    with pytest.raises(NotFittedError):
        estimator.predict(new)

    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first = clone(estimator).fit(X, y)
    second = pickle.loads(pickle.dumps(clone(estimator).fit(X, y)))
    assert first.predict(new).tolist()[:2] == ["cat", "dog"]
    for method in ("predict", "accepts", "accept_scores", "p_values", "predict_sets"):
        if hasattr(first, method):
            assert np.array_equal(getattr(first, method)(new), getattr(second, method)(new))
    if not isinstance(first, r.ConformalCascade):
        accepted = first.accepts(new)
        assert (accepted.dtype, accepted.shape) == (bool, (3,))
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    with pytest.raises(ValueError, match="feature names"):
        first.predict(new[["b", "a", "site"]])
    with pytest.raises(ValueError, match=r"y\[1\] is missing"):
        first.fit(X[:3], ["cat", None, "dog"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        r.ChowRejector(GaussianNB()),
        r.RiskRejector(GaussianNB()),
        r.CostRejector(GaussianNB(), costs=COSTS),
        r.OneVsRestRejector(LogisticRegression()),
        r.DoubleHingeSVM(n_components=10),
        r.CHRSVM(n_components=10),
        r.SelectiveNet(accept_rate=0.5, epochs=10),
        r.ConformalClassifier(GaussianNB(), delta=0.5, smoothed=True),
        r.FullConformalClassifier(delta=0.5, **NEAR),
        r.ConformalCascade(GaussianNB(), GaussianNB(), budget=0.9, confidence=0.5),
    ],
    ids=name,
)
def test_scikit_learn_checks(estimator):
    needs_extra(estimator)
    results = check_estimator(estimator, on_fail=None)
    assert [(x["check_name"], x["exception"]) for x in results if x["status"] == "failed"] == []


@pytest.mark.parametrize("kind", [r.ConformalClassifier, r.FullConformalClassifier])
def test_lists_of_text(kind):
    texts, labels = ["good fine", "bad poor"] * 40, ["yes", "no"] * 40
    model = kind(make_pipeline(CountVectorizer(), MultinomialNB()), smoothed=True, random_state=0)
    assert model.fit(texts, labels).predict(["good fine", "bad poor"]).tolist() == ["yes", "no"]


@pytest.mark.parametrize("kind", [r.ConformalClassifier, r.RiskRejector])
def test_frozen_labels_must_be_spelt_alike(kind):
    X, y = blobs(100)
    with pytest.raises(ValueError, match="Spell them the same way"):
        kind(FrozenEstimator(GaussianNB().fit(X, y))).fit(X, y.astype(str))


def test_every_public_name_loads():
    assert [getattr(r, each).__name__ for each in r.__all__] == r.__all__
