"""The worked examples of the docs. Their data is not distributed with the project.

Run `python -m benchmarks.examples FOLDER` on a folder of .npz files with the arrays X and y, or Y.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import screening
from screening.estimators import (
    LassoClassifierCV,
    LassoCV,
    RidgeCV,
    Screener,
    SISClassifier,
    SISRegressor,
)


def _split(rows: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(0).permutation(rows)
    return order[rows // 4 :], order[: rows // 4]


def _errors(predictions: dict[str, Any], truth: np.ndarray) -> dict[str, float]:
    return {name: float(np.sqrt(((p - truth) ** 2).mean())) for name, p in predictions.items()}


def concrete_strength(X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    train, test = _split(len(X))
    fit = screening.mave(X[train], y[train])
    print(fit)
    linear = screening.ridge_path(X[train], y[train], 0).at(0)
    return _errors(
        {"mave": fit.predict(X[test]), "least squares": linear.predict(X[test])}, y[test]
    )


def yeast_cycle(X: np.ndarray, Y: np.ndarray) -> dict[str, float]:
    train, test = _split(len(X))
    fits = [
        method(X[train], Y[train])
        for method in (screening.sier, screening.spls, screening.mave_sier)
    ]
    print(*fits, sep="\n")
    predictions = {fit.method: fit.predict(X[test]) for fit in fits}
    return _errors(predictions | {"mean only": Y[train].mean(axis=0)}, Y[test])


def riboflavin_genes(X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Errors over five folds. Each model screens anew inside each of them."""
    print(screening.sis(X, y), screening.stability_selection(X, y), sep="\n")
    models = {
        "screen and ridge": make_pipeline(Screener(200), RidgeCV()),
        "lasso": LassoCV(),
        "sis": SISRegressor(),
        "mean only": DummyRegressor(),
    }
    folds = KFold(5, shuffle=True, random_state=0)
    return _errors({name: cross_val_predict(m, X, y, cv=folds) for name, m in models.items()}, y)


def leukemia_classes(X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Error rates over five folds; and with shuffled classes, what screening outside the folds claims."""
    folds, shuffled = (
        StratifiedKFold(5, shuffle=True, random_state=0),
        np.random.default_rng(0).permutation(y),
    )
    pipeline = make_pipeline(Screener(), LassoClassifierCV(cv=5))
    trials = {
        "screen and lasso": (pipeline, X, y),
        "sis": (SISClassifier(), X, y),
        "shuffled, screened inside": (pipeline, X, shuffled),
        "shuffled, screened outside": (
            pipeline[-1],
            Screener().fit_transform(X, shuffled),
            shuffled,
        ),
    }
    return {
        name: float(np.mean(cross_val_predict(*t, cv=folds) != t[2])) for name, t in trials.items()
    }


EXAMPLES = {
    "concrete": (concrete_strength, "y"),
    "yeast": (yeast_cycle, "Y"),
    "riboflavin": (riboflavin_genes, "y"),
    "leukemia": (leukemia_classes, "y"),
}

if __name__ == "__main__":
    for name, (example, response) in EXAMPLES.items():
        data = np.load(Path(sys.argv[1], f"{name}.npz"))
        print(name, example(data["X"], data[response]), end="\n\n")
