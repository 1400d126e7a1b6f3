"""Support vector machines that learn to reject, as quadratic programmes solved through cvxpy."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.utils import check_array

from mdp_guarantees.errors import check_choice, check_count, import_extra
from mdp_guarantees.rejection.base import ScoredRejector, check_cost, seeded
from mdp_guarantees.rejection.rows import Rows, dense
from mdp_guarantees.stats.seeds import Seed, draw_seed, make_rng

KERNELS = ("linear", "rbf", "laplacian", "poly")
MAX_ROWS = 20_000
MAX_FEATURES = 2_000
MAX_ENTRIES = 2_000_000


class _RejectingSVM(ScoredRejector):
    """The features, limits and solver that both machines use."""

    _two_classes = True
    _f: "_Function"
    preprocessor: BaseEstimator | None
    n_components: int

    def decision_function(self, X: Rows) -> np.ndarray:
        """Return f, shape (n,): positive for the second of `classes_`."""
        X = self._start_predict(X)
        return self._f(self._inputs(X))

    def _prepare(
        self, X: Rows, y: ArrayLike, kernels: list[str], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the preprocessed rows and labels of -1 and +1, if the programme is in bounds."""
        components = check_count("n_components", self.n_components)
        X, labels = self._start_fit(X, y)
        n = len(labels)
        _check_size(n, 0)
        self.preprocessor_ = None
        if self.preprocessor is not None:
            self.preprocessor_ = seeded(self.preprocessor, rng).fit(X, labels)
            X = self.preprocessor_.transform(X)
        X = check_array(X, accept_sparse=True, dtype=float)
        _check_size(n, sum(X.shape[1] if k == "linear" else min(components, n) for k in kernels))
        return dense(X), np.where(labels == self.classes_[1], 1.0, -1.0)

    def _inputs(self, X: Rows) -> np.ndarray:
        X = X if self.preprocessor_ is None else self.preprocessor_.transform(X)
        return dense(check_array(X, accept_sparse=True, dtype=float))

    def _function(
        self, X: np.ndarray, kernel: str, gamma: float | None, rng: np.random.Generator
    ) -> "_Function":
        if kernel == "linear":
            return _Function(None)
        features = Nystroem(
            kernel,
            gamma=gamma or 1 / (X.shape[1] * (X.var() or 1)),
            n_components=min(self.n_components, len(X)),
            random_state=draw_seed(rng),
        )
        return _Function(features.fit(X))


class _Function:
    """w . features(x) + b, first as unknowns of a programme and then as numbers."""

    weights: np.ndarray
    bias: float

    def __init__(self, kernel: Nystroem | None) -> None:
        self.kernel = kernel

    def features(self, X: np.ndarray) -> np.ndarray:
        return X if self.kernel is None else self.kernel.transform(X)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        blocks = np.array_split(X, math.ceil(len(X) / 10_000))
        return np.concatenate([self.features(block) @ self.weights for block in blocks]) + self.bias


class DoubleHingeSVM(_RejectingSVM):
    """One function f, which rejects where it is near zero (Bartlett and Wegkamp 2008).

    Minimises |w|^2 / 2 + C sum max(0, 1 - z, 1 - z (1 - cost) / cost), where z = y f(x), and
    rejects where |f| <= threshold. Two classes; no guarantee of its own. It refuses more than
    20,000 rows, 2,000 features or 2,000,000 rows times features.

    Args:
        cost: The cost of a rejection, below 0.5, where an error costs 1.
        C: The weight of the loss against the penalty.
        kernel: "linear", "rbf", "laplacian" or "poly".
        gamma: The kernel's coefficient; by default 1 / (columns * variance of X).
        threshold: Reject where |f| is no larger.
        n_components: A kernel becomes this many Nystroem features; exact up to that many rows.
        preprocessor: A transformer to apply first, such as StandardScaler().
        random_state: Seeds the choice of rows for the kernel features.
    """

    def __init__(
        self,
        *,
        cost: float = 0.25,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | None = None,
        threshold: float = 0.5,
        n_components: int = 150,
        preprocessor: BaseEstimator | None = None,
        random_state: Seed = None,
    ) -> None:
        self.cost = cost
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.threshold = threshold
        self.n_components = n_components
        self.preprocessor = preprocessor
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Solve for f."""
        cost, rng = check_cost(self.cost), make_rng(self.random_state)
        _check_positive(C=self.C, gamma=1 if self.gamma is None else self.gamma)
        if self.threshold != 0:
            _check_positive(threshold=self.threshold)
        X, signs = self._prepare(X, y, [check_choice("kernel", self.kernel, KERNELS)], rng)
        self._f = self._function(X, self.kernel, self.gamma, rng)
        _minimise(
            X,
            [(self._f, signs, self.C)],
            lambda z: [1 - z, 1 - (1 - cost) / cost * z],
        )
        self.threshold_ = math.nextafter(self.threshold, math.inf)
        self._fitted = True
        return self

    def _rate(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        values = self._f(self._inputs(X))
        return self.classes_[(values > 0).astype(int)], np.abs(values)


class CHRSVM(_RejectingSVM):
    """A classifier f and a rejector r, learnt together (Cortes, DeSalvo and Mohri 2016).

    Minimises |w|^2 / 2C + |u|^2 / 2 rejector_C + sum max(0, 1 + (r - y f) / 2,
    cost (1 - r / (1 - 2 cost))), and rejects where r <= 0. Two classes; no guarantee of its own.
    The limits are those of `DoubleHingeSVM`, counting the features of f and r together.

    Args:
        cost, C, kernel, gamma, n_components, preprocessor, random_state: See `DoubleHingeSVM`.
        rejector_C, rejector_kernel, rejector_gamma: The same, for r. A linear r can reject only
            a half-space, never a band around the boundary.
    """

    def __init__(
        self,
        *,
        cost: float = 0.25,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | None = None,
        rejector_C: float = 1.0,
        rejector_kernel: str = "rbf",
        rejector_gamma: float | None = None,
        n_components: int = 150,
        preprocessor: BaseEstimator | None = None,
        random_state: Seed = None,
    ) -> None:
        self.cost = cost
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.rejector_C = rejector_C
        self.rejector_kernel = rejector_kernel
        self.rejector_gamma = rejector_gamma
        self.n_components = n_components
        self.preprocessor = preprocessor
        self.random_state = random_state

    def fit(self, X: Rows, y: ArrayLike) -> Self:
        """Solve for f and r."""
        cost, rng = check_cost(self.cost), make_rng(self.random_state)
        gammas = {"gamma": self.gamma, "rejector_gamma": self.rejector_gamma}
        _check_positive(C=self.C, rejector_C=self.rejector_C)
        _check_positive(**{name: value for name, value in gammas.items() if value is not None})
        kernels = [
            check_choice("kernel", self.kernel, KERNELS),
            check_choice("rejector_kernel", self.rejector_kernel, KERNELS),
        ]
        X, signs = self._prepare(X, y, kernels, rng)
        self._f = self._function(X, self.kernel, self.gamma, rng)
        self._r = self._function(X, self.rejector_kernel, self.rejector_gamma, rng)
        _minimise(
            X,
            [(self._f, signs, self.C), (self._r, np.ones(len(X)), self.rejector_C)],
            lambda z, r: [1 + (r - z) / 2, cost * (1 - r / (1 - 2 * cost))],
        )
        self.threshold_ = math.nextafter(0, 1)
        self._fitted = True
        return self

    def _rate(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        X = self._inputs(X)
        return self.classes_[(self._f(X) > 0).astype(int)], self._r(X)


def _minimise(
    X: np.ndarray,
    parts: list[tuple[_Function, np.ndarray, float]],
    hinges: Callable[..., list[object]],
) -> None:
    """Fit each (function, sign per row, C) to the sum over rows of max(0, *hinges(values))."""
    cp = import_extra("cvxpy", extra="svm", purpose="An SVM that rejects")
    unknowns, values, constraints, penalty = [], [], [], 0
    for function, signs, C in parts:
        features = function.features(X)
        weights, bias, value = cp.Variable(features.shape[1]), cp.Variable(), cp.Variable(len(X))
        # Naming the values puts the dense feature matrix in the programme once, not per hinge.
        constraints.append(cp.multiply(signs, value) == features @ weights + bias)
        penalty += cp.sum_squares(weights) / (2 * C)
        unknowns.append((function, weights, bias))
        values.append(value)
    loss = cp.Variable(len(X), nonneg=True)
    constraints += [loss >= hinge for hinge in hinges(*values)]
    problem = cp.Problem(cp.Minimize(penalty + cp.sum(loss)), constraints)
    try:
        problem.solve(solver=cp.CLARABEL, max_threads=1)
    except cp.SolverError:
        status = "a numerical error"
    else:
        status = problem.status
    if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise ValueError(
            f"The solver stopped with {status}. Scale the columns, with "
            "preprocessor=StandardScaler(), or lower C."
        )
    for function, weights, bias in unknowns:
        function.weights, function.bias = weights.value, float(bias.value)


def _check_positive(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise ValueError(f"{name}={value!r} must be a positive number, such as 1.0.")


def _check_size(rows: int, features: int) -> None:
    if rows > MAX_ROWS or features > MAX_FEATURES or rows * features > MAX_ENTRIES:
        size = f"{rows:,} rows" + (f" of {features:,} features" if features else "")
        raise ValueError(
            f"The SVMs that reject take at most {MAX_ROWS:,} rows, {MAX_FEATURES:,} features and "
            f"{MAX_ENTRIES:,} rows times features; got {size}. Use fewer rows or columns, lower "
            "n_components, or use OneVsRestRejector."
        )
