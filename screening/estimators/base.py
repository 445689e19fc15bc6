"""What the estimators share: scikit-learn's checks of X and y, and its ways to give folds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from screening.design import Design
from screening.errors import InputError
from screening.tables import (
    is_categorical,
    is_categorical_type,
    is_frame,
    numbers,
    order_of,
    row_labels,
)

SPARSE = ["csr", "csc"]


class Estimator(BaseEstimator):
    """Its parameters are its function's, except that `cv` and `random_state` are `folds` and `seed`."""

    missing: str
    _many_responses = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "allow"
        tags.input_tags.sparse = True
        tags.target_tags.required, tags.target_tags.multi_output = True, self._many_responses
        return tags

    def _training(
        self, X: Any, y: Any, numeric: bool, **by_row: Any
    ) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """X, y, and the function's other arguments."""
        if isinstance(X, Design):
            raise InputError(
                "scikit-learn cannot split or transform a Design; pass it to screening.screen or "
                "another function, or pass an array here"
            )
        if is_frame(X) and any(map(is_categorical_type, set(X.dtypes))):
            numbers(X, "X")  # which names the column
        if numeric and (
            is_categorical(y) or any(isinstance(value, str) for value in np.asarray(y).flat[:1])
        ):
            raise InputError(
                "y holds text or categories; convert it if it is numbers, or for classes use "
                "SISClassifier or LassoClassifierCV"
            )
        given, y = y, _matched(X, y, "y")
        if hasattr(self, "transform") and y is not given:
            raise InputError(
                "y's labels are in another order than X's, and the next step of a pipeline would match "
                "them by position; pass y.loc[X.index]"
            )
        gaps = (
            self.missing != "raise" and np.asarray(y).dtype.kind == "f" and np.isnan(np.asarray(y))
        )
        if np.any(gaps):  # scikit-learn refuses them
            y = np.where(gaps, 0, y)
        by_row = {name: _matched(X, v, name) for name, v in by_row.items() if v is not None}
        # The function's own pass finds a NaN, so X is not read an extra time for that.
        X, y = validate_data(
            self,
            X,
            y,
            accept_sparse=SPARSE,
            ensure_all_finite=False,
            ensure_min_samples=2,
            multi_output=self._many_responses,
            y_numeric=numeric,
        )
        y = np.where(np.reshape(gaps, y.shape), np.nan, y) if np.any(gaps) else y
        options = self.get_params() | by_row
        if "cv" in options:
            options["folds"] = _folds(options.pop("cv"), X, y, by_row.get("groups"))
            options["seed"] = options.pop("random_state")
            if not isinstance(options["seed"], Integral):
                options["seed"] = int(check_random_state(options["seed"]).randint(2**31 - 1))
        return X, y, options

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(
            self,
            X,
            reset=False,
            accept_sparse=SPARSE,
            ensure_all_finite="allow-nan" if self.missing == "allow" else True,
        )


def _matched(X: Any, data: Any, name: str) -> Any:
    rows, own = row_labels(X), row_labels(data)
    if rows is None or own is None or own.equals(rows):
        return data
    return data.iloc[order_of(own, rows, name, "X")]


class MatchedScore:
    """scikit-learn's `score`, with labelled rows matched by label."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        weights = _matched(X, sample_weight, "sample_weight")
        return super().score(X, _matched(X, y, "y"), sample_weight=weights)  # type: ignore[misc]


def _folds(cv: Any, X: Any, y: np.ndarray, groups: Any) -> Any:
    if isinstance(cv, Integral):
        return min(int(cv), len(y) if groups is None else len(np.unique(groups)))
    held = [test for _, test in check_cv(cv).split(X, y, groups)]
    if not np.array_equal(np.sort(np.concatenate(held)), np.arange(len(y))):
        raise InputError(
            "cv must hold each row out exactly once, as KFold does; or pass a number of folds"
        )
    return np.repeat(np.arange(len(held)), list(map(len, held)))[np.argsort(np.concatenate(held))]
