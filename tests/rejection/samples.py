"""Data with known class probabilities, and a classifier that reads them off."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator


def blobs(n, classes=3, seed=0, gap=1.5):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    return rng.normal(size=(n, classes)) + gap * np.eye(classes)[y], y


class Echo(ClassifierMixin, BaseEstimator):
    """Its probabilities are the rows of X."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.asarray(X, dtype=float)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Spy(TransformerMixin, BaseEstimator):
    """Notes the first column of the rows that it trained on, and of those that it saw last."""

    def fit(self, X, y=None):
        self.trained_ = set(X[:, 0])
        return self

    def transform(self, X):
        self.last_ = set(X[:, 0])
        return X


def echo(classes):
    return FrozenEstimator(Echo().fit(None, list(classes)))
