"""Regressors that are also transformers to a few indices."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin

from screening._data.problems import Missing
from screening._reduction.mave import mave
from screening._reduction.mave_sier import mave_sier
from screening._reduction.results import Subspace
from screening._reduction.sier import sier
from screening._reduction.spls import spls
from screening.estimators.base import Estimator, Training, WarningScore
from screening.estimators.splitting import Splitting


class _Reducer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, WarningScore, RegressorMixin, Estimator
):
    """`components_` is (d, m). A linear model also has `coef_` (q, m) and `intercept_`."""

    _many_responses = True
    _function: Any

    def _fit(self, data: Training, **options: Any) -> Self:
        self.result_ = found = self._function(data.X, data.y, **data.by_row, **options)
        if isinstance(found, Subspace):
            self.components_, self.dim_ = found.basis.T, found.dim
        else:
            self.components_, self.n_components_ = found.weights.T, found.n_components
            self.coef_, self.intercept_ = found.coef.T, found.intercept
        self.support_, self._n_features_out = found.support, len(self.components_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        X = self._new(X)
        return self.result_.transform(X)

    def predict(self, X: Any) -> np.ndarray:
        X = self._new(X)
        return self.result_.predict(X)


class _TunedReducer(Splitting, _Reducer):
    def fit(self, X: Any, y: Any, groups: Any = None, **metadata: Any) -> Self:
        """Find the indices, and a model of y on them. Rows are matched by position.

        Args:
            X: (n, m): an array, a sparse matrix or a data frame.
            y: (n,) or (n, q).
            groups: (n,) labels of rows that must stay on one side of each split.
            metadata: whatever the splitter in `cv` requests, under metadata routing.

        Returns:
            The estimator.

        >>> X = np.random.default_rng(0).standard_normal((30, 5))
        >>> SPLS(1, eta=0.9).fit(X, X[:, 2]).support_
        array([False, False,  True, False, False])
        """
        data = self._training(X, y, True, groups=groups)
        folds = self._folds_of(X, data, metadata)
        return self._fit(data, folds=folds, **self._options())


class MAVE(_Reducer):
    """`mave`. It keeps at least one direction, so that the next step of a pipeline has a column."""

    def __init__(
        self,
        dim: int | None = None,
        *,
        method: str = "mave",
        space: str = "mean",
        anchors: int | str | None = None,
        solver: str | None = None,
        max_dim: int | None = None,
        keep: int | None = None,
        standardize_y: bool = True,
        missing: Missing = "raise",
    ) -> None:
        self.dim = dim
        self.method = method
        self.space = space
        self.anchors = anchors
        self.solver = solver
        self.max_dim = max_dim
        self.keep = keep
        self.standardize_y = standardize_y
        self.missing = missing

    def fit(self, X: Any, y: Any) -> Self:
        """Find the directions, and a smoother of y on them. Rows are matched by position.

        Args:
            X: (n, m): an array, a sparse matrix or a data frame.
            y: (n,) or (n, q).

        Returns:
            The estimator.

        >>> X = np.random.default_rng(0).standard_normal((30, 5))
        >>> MAVE(1).fit(X, X[:, 2]).components_.shape
        (1, 5)
        """
        return self._fit(self._training(X, y, True), **self.get_params())

    @staticmethod
    def _function(X: Any, y: np.ndarray, **options: Any) -> Subspace:
        found = mave(X, y, **options)
        options["dim"] = 1
        return found if found.dim or found.status else mave(X, y, **options)


class SiER(_TunedReducer):
    """`sier`."""

    _function = staticmethod(sier)
    _usual_folds = 5

    def __init__(
        self,
        n_components: int | None = None,
        *,
        tau: float | None = None,
        lam: float | None = None,
        standardize: bool | None = None,
        standardize_y: bool | None = None,
        cv: Any = "auto",
        random_state: Any = 0,
        missing: Missing = "raise",
    ) -> None:
        self.n_components = n_components
        self.tau = tau
        self.lam = lam
        self.standardize = standardize
        self.standardize_y = standardize_y
        self.cv = cv
        self.random_state = random_state
        self.missing = missing


class SPLS(_TunedReducer):
    """`spls`."""

    _function = staticmethod(spls)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        eta: float | None = None,
        standardize_y: bool | None = None,
        cv: Any = "auto",
        random_state: Any = 0,
        missing: Missing = "raise",
    ) -> None:
        self.n_components = n_components
        self.eta = eta
        self.standardize_y = standardize_y
        self.cv = cv
        self.random_state = random_state
        self.missing = missing


class MAVESiER(_TunedReducer):
    """`mave_sier`."""

    _function = staticmethod(mave_sier)
    _usual_folds = 5

    def __init__(
        self,
        dim: int | None = None,
        *,
        tau: float | None = None,
        lam: float | None = None,
        bandwidth: float | None = None,
        standardize: bool | None = None,
        standardize_y: bool | None = None,
        cv: Any = "auto",
        random_state: Any = 0,
        missing: Missing = "raise",
    ) -> None:
        self.dim = dim
        self.tau = tau
        self.lam = lam
        self.bandwidth = bandwidth
        self.standardize = standardize
        self.standardize_y = standardize_y
        self.cv = cv
        self.random_state = random_state
        self.missing = missing
