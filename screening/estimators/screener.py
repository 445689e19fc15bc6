"""Marginal screening as a feature selector."""

from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from screening.errors import InputError
from screening.estimators.base import Estimator
from screening.inputs import Missing
from screening.marginal import screen
from screening.tables import is_categorical

# Whole numbers with more values than this are taken for a measurement.
MOST_NUMBERED_CLASSES = 20


class Screener(SelectorMixin, Estimator):
    """Keeps the columns that `screen` selects.

    The method "auto" is "anova" if y is classes, and otherwise "pearson". Text, categories and
    booleans are classes, and so are whole numbers with at most 20 values, each used twice on average.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        p: float | None = None,
        fdr: float | None = None,
        method: Any = "auto",
        family: str = "gaussian",
        missing: Missing = "raise",
    ) -> None:
        self.k = k
        self.p = p
        self.fdr = fdr
        self.method = method
        self.family = family
        self.missing = missing

    def fit(self, X: Any, y: Any, weights: Any = None, covariates: Any = None) -> Self:
        declared = is_categorical(y)
        X, y, options = self._training(X, y, False, weights=weights, covariates=covariates)
        if y.dtype.kind == "O" and not any(isinstance(value, str) for value in y):
            y = y.astype(float)
        if self.method == "auto":
            options["method"] = (
                "anova"
                if self.family == "gaussian" and (declared or _are_classes(y))
                else "pearson"
            )
        elif declared and self.method != "anova" and len(np.unique(y)) > 2:
            raise InputError(
                f"y has over two classes, which method {self.method!r} cannot order; use 'anova'"
            )
        self.result_ = screen(X, y, **options)
        self.scores_ = self.result_.dense()
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.result_.indices)


def _are_classes(y: np.ndarray) -> bool:
    if y.dtype.kind not in "iuf":
        return True
    y = y[y == y]
    return bool((y == y.round()).all()) and len(np.unique(y)) <= min(
        MOST_NUMBERED_CLASSES, len(y) // 2
    )
