"""Every public function and estimator, with what a user would call instead.

A call returns a weight for each column, of which the first two must be the largest, or else None.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import screening as s
from benchmarks import plain
from screening._cli.benchmark.jobs import GAP
from screening._linear.results import least_loo_error

Use = Callable[[Any, np.ndarray], Any]
PERMUTATIONS, KEPT = 1000, 20
RIDGES = np.geomspace(1, 1e6, 100)


class Entry(NamedTuple):
    ours: Use
    peer: str = "one read"
    theirs: Use | None = None
    every_input: bool = False  # or else only the shapes, and not the types and forms


def _sklearn(name: str) -> Any:
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"sklearn.{module}"), attribute)


def _standard(X: Any) -> np.ndarray:
    return _sklearn("preprocessing.StandardScaler")().fit_transform(X)


def _pearson(X: Any, y: np.ndarray) -> np.ndarray:
    return _sklearn("feature_selection.r_regression")(X, y)


def _k_best(X: Any, y: np.ndarray) -> np.ndarray:
    return (
        _sklearn("feature_selection.SelectKBest")(
            _sklearn("feature_selection.f_regression"), k=KEPT
        )
        .fit(X, y)
        .scores_
    )


def _spearman(X: Any, y: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return _pearson(rankdata(X, axis=0), rankdata(y))


def _threshold(X: np.ndarray, y: np.ndarray) -> None:
    Z, rng, maxima = _standard(X), np.random.default_rng(0), []
    for _ in range(PERMUTATIONS // 100):
        maxima.append(
            np.abs(rng.permuted(np.tile(y.astype(Z.dtype), (100, 1)), axis=1) @ Z).max(axis=1)
        )
    np.quantile(maxima, 0.95)


def _least_squares(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(X, y)[0]


def _ridge(X: Any, y: np.ndarray) -> np.ndarray:
    return _sklearn("linear_model.RidgeCV")(RIDGES).fit(_standard(X), y).coef_


def _our_ridge(X: Any, y: np.ndarray) -> np.ndarray:
    return least_loo_error(s.ridge_path(X, y, RIDGES)).dense()


def _lasso_cv(X: Any, y: np.ndarray) -> np.ndarray:
    options = {"eps": 0.01, "cv": 10, "tol": GAP / 2, "max_iter": 10**5, "n_jobs": -1}
    return _sklearn("linear_model.LassoCV")(**options).fit(_standard(X), y).coef_


def _mave(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    best, weights = np.argsort(-np.abs(_pearson(X, y)))[:10], np.zeros(X.shape[1])
    weights[best] = plain.mave(X[:, best].astype(float), y, 1)[:, 0]
    return weights


def _theta(X: Any) -> np.ndarray:
    return 1.0 * (np.arange(X.shape[1]) < 2)


def _unjudged(call: Use) -> Use:
    def run(X: Any, y: np.ndarray) -> None:
        call(X, y)

    return run


def _estimator(name: str, *given: Any, classes: bool = False, **options: Any) -> Use:
    def fit(X: Any, y: np.ndarray) -> Any:
        model = getattr(s.estimators, name)(*given, **options).fit(
            X, y > np.median(y) if classes else y
        )
        return next(
            getattr(model, n) for n in ("coef_", "scores_", "components_") if hasattr(model, n)
        )

    return fit


# "glmnet" is run by the sweep itself.
CALLS = {
    "scores": Entry(lambda X, y: s.scores(X, y), "r_regression", _pearson, True),
    "screen": Entry(lambda X, y: s.screen(X, y, KEPT).dense(), "SelectKBest", _k_best, True),
    "lasso_path": Entry(
        lambda X, y: s.lasso_path(X, y, tol=GAP).at(-1).dense(), "glmnet", None, True
    ),
    "ridge_path": Entry(_our_ridge, "RidgeCV", _ridge, True),
    "sis": Entry(lambda X, y: s.sis(X, y).dense(), every_input=True),
    "spearman": Entry(lambda X, y: s.scores(X, y, method="spearman"), "SciPy", _spearman),
    "holp": Entry(
        lambda X, y: s.scores(X, y, method="holp"),
        "lstsq",
        lambda X, y: _least_squares(_standard(X), y),
    ),
    "direction": Entry(lambda X, y: s.direction(X, y), "NumPy", lambda X, y: y.astype(X.dtype) @ X),
    "random_balance": Entry(
        lambda X, y: s.random_balance(X, y), "NumPy", lambda X, y: y.astype(X.dtype) @ X / len(y)
    ),
    "least_squares": Entry(lambda X, y: s.least_squares(X, y), "lstsq", _least_squares),
    "sign_probability": Entry(_unjudged(lambda X, y: s.sign_probability(X, _theta(X)))),
    "p_efficiency": Entry(_unjudged(lambda X, y: s.p_efficiency(X, _theta(X), estimator="ols"))),
    "ridge_sign_probability": Entry(
        _unjudged(lambda X, y: s.ridge_sign_probability(X, _theta(X), RIDGES))
    ),
    "misspecification": Entry(_unjudged(lambda X, y: s.misspecification(X))),
    "prepare": Entry(
        _unjudged(lambda X, y: s.prepare(X)), "a copy", _unjudged(lambda X, y: X.copy())
    ),
    "permutation_threshold": Entry(
        _unjudged(lambda X, y: s.permutation_threshold(X, y)), "NumPy", _threshold
    ),
    "lasso_cv": Entry(lambda X, y: s.lasso_cv(X, y, tol=GAP).best.dense(), "glmnet"),
    "stability_selection": Entry(lambda X, y: s.stability_selection(X, y).frequencies),
    "mave": Entry(lambda X, y: s.mave(X, y, 1, keep=10).basis, "NumPy", _mave),
    "sparse_mave": Entry(lambda X, y: s.sparse_mave(X, y, 1).basis),
    "sier": Entry(lambda X, y: s.sier(X, y).coef),
    "spls": Entry(lambda X, y: s.spls(X, y).coef),
    "mave_sier": Entry(lambda X, y: s.mave_sier(X, y, 1).basis),
    "Screener": Entry(_estimator("Screener", KEPT), "SelectKBest", _k_best),
    "RidgeCV": Entry(_estimator("RidgeCV", RIDGES), "RidgeCV", _ridge),
    "LassoCV": Entry(_estimator("LassoCV", tol=GAP), "LassoCV", _lasso_cv),
    "LassoClassifierCV": Entry(_estimator("LassoClassifierCV", classes=True)),
    "SISRegressor": Entry(_estimator("SISRegressor")),
    "SISClassifier": Entry(_estimator("SISClassifier", classes=True)),
    "MAVE": Entry(_estimator("MAVE", 1, keep=10), "NumPy", _mave),
    "SiER": Entry(_estimator("SiER")),
    "SPLS": Entry(_estimator("SPLS")),
    "MAVESiER": Entry(_estimator("MAVESiER", 1)),
}
