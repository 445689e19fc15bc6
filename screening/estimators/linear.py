"""Linear regressors and classifiers. `model_` is the chosen `LinearFit`."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from screening.arguments import one_of
from screening.errors import InputError
from screening.estimators.base import Estimator, MatchedScore
from screening.inputs import Missing
from screening.paths.results import LinearFit, least_loo_error
from screening.paths.ridge import ridge_path
from screening.paths.validation import lasso_cv
from screening.selection.sis import sis


class _Linear(Estimator):
    def _model(self, X: Any, y: np.ndarray, **options: Any) -> LinearFit:
        raise NotImplementedError

    def _keep(self, model: LinearFit) -> Self:
        self.model_, self.alpha_ = model, model.alpha
        self.coef_, self.intercept_ = model.dense(), model.intercept
        return self


class _Regressor(MatchedScore, RegressorMixin, _Linear):
    _many_responses = True

    def fit(self, X: Any, y: Any, weights: Any = None, groups: Any = None) -> Self:
        """`weights` are those of the functions, whose tests and folds count rows and not their weight."""
        X, y, options = self._training(X, y, True, weights=weights, groups=groups)
        return self._keep(self._model(X, y, **options))

    def predict(self, X: Any) -> np.ndarray:
        X = self._new(X)
        return self.model_.predict(X).T


class _Classifier(MatchedScore, ClassifierMixin, _Linear):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, weights: Any = None, groups: Any = None) -> Self:
        X, y, options = self._training(X, y, False, weights=weights, groups=groups)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise InputError(
                "Only binary classification is supported. Wrap this in OneVsRestClassifier."
            )
        if len(self.classes_) < 2:
            raise InputError("y has only one class; pass rows of both")
        self._keep(self._model(X, codes, **options, family="binomial"))
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        X = self._new(X)
        return self.model_.predict(X, kind="link")

    def predict_proba(self, X: Any) -> np.ndarray:
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]


class _SIS(_Linear):
    def __init__(
        self,
        k: int | None = None,
        *,
        iterate: bool = True,
        penalty: str = "scad",
        tune: str = "ebic",
        ebic_gamma: float = 1.0,
        method: Any = "pearson",
        permutations: int | None = None,
        cv: Any = 10,
        random_state: Any = 0,
        missing: Missing = "raise",
    ) -> None:
        self.k = k
        self.iterate = iterate
        self.penalty = penalty
        self.tune = tune
        self.ebic_gamma = ebic_gamma
        self.method = method
        self.permutations = permutations
        self.cv = cv
        self.random_state = random_state
        self.missing = missing

    def _model(self, X: Any, y: np.ndarray, **options: Any) -> LinearFit:
        self.result_ = sis(X, y, **options)
        return self.result_


class _Lasso(_Linear):
    def __init__(
        self,
        alphas: Any = None,
        *,
        l1_ratio: float = 1.0,
        penalty: str = "lasso",
        rule: str = "best",
        measure: str = "deviance",
        cv: Any = 10,
        random_state: Any = 0,
        tol: float = 1e-5,
        standardize: bool = True,
        fit_intercept: bool = True,
        missing: Missing = "raise",
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.penalty = penalty
        self.rule = rule
        self.measure = measure
        self.cv = cv
        self.random_state = random_state
        self.tol = tol
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.missing = missing

    def _model(self, X: Any, y: np.ndarray, **options: Any) -> LinearFit:
        rule = one_of(options.pop("rule"), "rule", ("best", "one_se"))
        self.result_ = lasso_cv(X, y, **options)
        self.alphas_ = self.result_.path.alphas
        return getattr(self.result_, rule)


class SISRegressor(_SIS, _Regressor):
    """`sis`, for each response."""


class SISClassifier(_SIS, _Classifier):
    """`sis`, for two classes."""


class LassoCV(_Lasso, _Regressor):
    """`lasso_cv`, for each response. `rule` is "best" or "one_se"."""


class LassoClassifierCV(_Lasso, _Classifier):
    """`lasso_cv`, for two classes. `rule` is "best" or "one_se"."""


class RidgeCV(_Regressor):
    """`ridge_path`, at each response's penalty of least leave-one-out error. It keeps no reference to X."""

    def __init__(
        self,
        alphas: Any = None,
        *,
        standardize: bool = True,
        fit_intercept: bool = True,
        missing: Missing = "raise",
    ) -> None:
        self.alphas = alphas
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.missing = missing

    def _model(self, X: Any, y: np.ndarray, **options: Any) -> LinearFit:
        if "groups" in options:
            raise InputError(
                "RidgeCV leaves out single rows, so it cannot honour groups; leave them out"
            )
        path = ridge_path(X, y, **options)
        self.alphas_, self.loo_mse_ = path.alphas, path.loo_mse
        self.result_ = least_loo_error(path)
        return self.result_
