import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, ks_2samp, rankdata
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mdp_guarantees.errors import GuaranteeWarning, TooFewError
from mdp_guarantees.novelty import (
    FractionEstimate,
    OpenCategoryDetector,
    certified_recall,
    missed_alarm_threshold,
)

pytestmark = pytest.mark.filterwarnings("ignore:The threshold raises false alarms")


def draw(n=500, seed=0, shift=4.0):
    clean, mixture = np.random.default_rng(seed).normal(size=(2, n, 3))
    mixture[: round(0.4 * n)] += shift
    return clean, mixture


def detector(scorer="nearest-neighbor", **options):
    return OpenCategoryDetector(scorer, **{"alien_fraction": 0.4, "random_state": 0} | options)


class PyodStyle:
    def fit(self, X):
        self.seen, self.centre = X, X.mean(axis=0)
        self.decision_scores_ = self.decision_function(X)

    def decision_function(self, X):
        return np.linalg.norm(X - self.centre, axis=1)


class RanksItsBatch(PyodStyle):
    def decision_function(self, X):
        return rankdata(super().decision_function(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    "scorer",
    [
        "nearest-neighbor",
        "isolation-forest",
        PyodStyle(),
        LocalOutlierFactor(novelty=True),
        KernelDensity(kernel="tophat", bandwidth=2),
        make_pipeline(StandardScaler(), GaussianMixture()),
        make_pipeline(StandardScaler(), IsolationForest(n_estimators=30)),
    ],
    ids=lambda scorer: str(scorer)[:20],
)
def test_any_scorer_catches_aliens_and_repeats_without_the_global_generator(scorer):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    clean, mixture = draw()
    fitted = detector(scorer, alien_fraction=0.39).fit(clean, mixture)
    alarms = fitted.is_alien(draw(seed=1)[1])
    assert alarms[:200].mean() > 0.8
    assert fitted.anomaly_score([[9, 9, 9]]) > np.quantile(fitted.clean_scores_, 0.9)
    assert alarms[200:].mean() < 0.2
    assert fitted.result_.certified_recall == certified_recall(
        n_clean=200, n_mixture=500, alien_fraction=0.39
    )
    assert clone(fitted).fit(clean, mixture).result_ == fitted.result_
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_the_scorer_is_a_copy_that_never_sees_the_rows_that_set_the_threshold():
    clean, mixture = draw()
    scorer = PyodStyle()
    fitted = detector(scorer).fit(clean, mixture)
    seen = fitted.scorer_.estimators[0].seen
    unseen = clean[~np.isin(clean[:, 0], seen[:, 0])]
    assert (len(seen), len(unseen), hasattr(scorer, "seen")) == (300, 200, False)
    assert sorted(fitted.clean_scores_) == pytest.approx(sorted(fitted.anomaly_score(unseen)))
    assert fitted.mixture_scores_ == pytest.approx(fitted.anomaly_score(mixture))


@pytest.mark.parametrize(("confidence", "rank"), [(None, 181), (0.8, 185), (0.99, 190)])
def test_the_false_alarm_rank_by_hand(confidence, rank):
    model = OpenCategoryDetector(false_alarm_rate=0.1, confidence=confidence, random_state=0)
    assert model.fit(draw()[0]).result_.threshold == np.sort(model.clean_scores_)[rank - 1]


def test_every_setting_reaches_the_threshold_on_misses():
    asked = {"alien_fraction": 0.4, "miss_rate": 0.2, "confidence": 0.99, "isotonic": True}
    fitted = detector(**asked).fit(*draw(shift=1.5))
    scores = fitted.clean_scores_, fitted.mixture_scores_
    assert fitted.result_ == missed_alarm_threshold(*scores, **asked)


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["nearest-neighbor", "isolation-forest"])
def test_known_rows_score_alike_in_both_samples_even_if_the_clean_rows_are_sorted(scorer):
    clean, mixture = draw(1500)
    clean = clean[np.argsort(clean[:, 0])]
    fitted = detector(scorer).fit(clean, mixture, labels=clean[:, 0] > 0)
    assert ks_2samp(fitted.clean_scores_, fitted.mixture_scores_[600:]).pvalue > 0.01


@pytest.mark.slow
def test_the_certified_recall_holds_on_new_aliens():
    aliens = np.random.default_rng(99).normal(size=(500, 3)) + 1.5
    failures = 0
    for seed in range(40):
        fitted = detector(random_state=seed).fit(*draw(1500, seed, shift=1.5))
        assert fitted.result_.certified_recall > 0.75
        failures += fitted.is_alien(aliens).mean() < fitted.result_.certified_recall
    assert failures <= 2


@pytest.mark.slow
def test_without_a_mixture_false_alarms_are_bounded():
    known, runs = np.random.default_rng(99).normal(size=(4000, 3)), 60
    rates = [
        OpenCategoryDetector(false_alarm_rate=0.1, random_state=seed)
        .fit(draw(250, seed)[0])
        .is_alien(known)
        .mean()
        for seed in range(runs)
    ]
    assert np.sum(np.array(rates) > 0.1) <= binom.ppf(0.999, runs, 0.05)
    assert np.mean(rates) > 0.03


def test_labels_give_each_class_its_own_model():
    clean = draw(400)[0]
    labels = np.repeat(["left", "right"], 200)
    clean[200:] += 12
    between = [[6, 6, 6]]
    pooled = OpenCategoryDetector(PyodStyle(), random_state=0)
    assert pooled.fit(clean).predict(between).tolist() == [1]
    assert pooled.fit(clean, labels=labels).predict(between).tolist() == [-1]
    labels[:5] = "rare"
    with pytest.warns(GuaranteeWarning, match="'rare'"):
        assert len(pooled.fit(clean, labels=labels).scorer_.estimators) == 2


@pytest.mark.slow
def test_the_default_estimates_the_fraction_and_certifies_nothing():
    result = OpenCategoryDetector(random_state=0).fit(*draw()).result_
    assert result.alien_fraction == pytest.approx(0.4, abs=0.06)
    assert (result.fraction_estimator, result.certified_recall) == ("bt_patrasen", 0)


def test_an_estimate_of_no_aliens_falls_back_to_false_alarms_and_says_so():
    with pytest.warns(GuaranteeWarning, match="found no aliens"):
        fitted = detector(alien_fraction=FractionEstimate(value=0, method="roc")).fit(*draw())
    assert (fitted.result_.target_recall, fitted.result_.certified_false_alarm_rate) == (None, 0.05)


def test_a_scorer_that_depends_on_its_batch_certifies_nothing():
    with pytest.warns(GuaranteeWarning, match="different scores"):
        assert detector(RanksItsBatch()).fit(*draw()).result_.certified_recall == 0
    with pytest.warns(GuaranteeWarning, match="different scores"):
        result = OpenCategoryDetector(RanksItsBatch(), random_state=0).fit(draw()[0]).result_
    assert "at most 5%" in str(result) and "Certified: nothing" in str(result)


def test_clean_rows_in_the_mixture_certify_nothing_but_discrete_repeats_do():
    clean, mixture = draw()
    assert detector().fit(clean.round(), mixture.round()).result_.certified_recall > 0
    mixture[200:] = clean[200:]
    with pytest.warns(GuaranteeWarning, match="copies of clean rows"):
        assert detector().fit(clean, mixture).result_.certified_recall == 0


def test_data_frames_must_keep_their_columns():
    clean, mixture = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in draw())
    fitted = detector().fit(clean, mixture)
    assert fitted.is_alien(mixture).tolist() == fitted.is_alien(mixture.to_numpy()).tolist()
    with pytest.raises(ValueError, match="column 'b' where the clean rows have 'a'"):
        fitted.is_alien(mixture[["b", "a", "c"]])


@pytest.mark.parametrize("share", [0.05, 0.4, 0.99])
def test_the_number_of_rows_that_an_error_asks_for_is_the_least_that_works(share):
    clean = draw(2000)[0]
    model = OpenCategoryDetector(calibration_size=share, random_state=0)
    with pytest.raises(TooFewError) as caught:
        model.fit(clean[:3])
    assert model.fit(clean[: caught.value.needed]).result_.n_clean >= 59
    with pytest.raises(TooFewError):
        model.fit(clean[: caught.value.needed - 1])


def test_too_few_rows_offer_the_least_rates_that_work():
    clean = draw(100)[0]
    with pytest.raises(TooFewError, match=r"100 support .*=0\.073 at .*=0\.025 with confidence=N"):
        OpenCategoryDetector(false_alarm_rate=0.01).fit(clean)
    for rate, confidence in ((0.073, 0.95), (0.025, None)):
        model = OpenCategoryDetector(false_alarm_rate=rate, confidence=confidence)
        assert model.fit(clean).result_.certified_false_alarm_rate == rate
        with pytest.raises(TooFewError):
            model.set_params(false_alarm_rate=rate - 0.001).fit(clean)


def test_bad_input():
    clean, mixture = draw(100)
    with pytest.raises(NotFittedError):
        detector().is_alien(clean)
    for model, samples, message in [
        (detector(), (clean,), "none was given"),
        (detector(), (clean, np.zeros(100)), "labels="),
        (detector(), (clean, mixture[:, :2]), "mixture has 2 features"),
        (detector(), (clean, mixture[:0]), "no rows"),
        (detector(), (clean, mixture * [1, np.nan, 1]), r"mixture\[0, 1\] is nan"),
        (detector("isolation_forest"), (clean, mixture), "Did you mean 'isolation-forest'"),
        (detector(LocalOutlierFactor()), (clean, mixture), "novelty=True"),
        (detector(FrozenEstimator(GaussianMixture().fit(clean))), (clean, mixture), "frozen"),
        (detector(alien_fraction="bt-patrasen"), (clean, mixture), "Did you mean"),
        (detector(random_state=-1), (clean, mixture), "random_state=-1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*samples)
