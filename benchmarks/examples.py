"""The worked examples of the docs. Their data is not distributed with the project.

Run `python -m benchmarks.examples FOLDER` on a folder of .npz files with the arrays X and y, or Y.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import screening
from screening.estimators import (
    LassoClassifierCV,
    Screener,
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


def leukemia_classes(X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Error rates over five folds with shuffled classes, if the screen is inside the folds or not."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    shuffled = np.random.default_rng(0).permutation(y)
    pipeline = make_pipeline(Screener(), LassoClassifierCV(cv=5))
    trials = {
        "screened inside": (pipeline, X),
        "screened outside": (pipeline[-1], Screener().fit_transform(X, shuffled)),
    }
    return {
        name: float(np.mean(cross_val_predict(*trial, shuffled, cv=folds) != shuffled))
        for name, trial in trials.items()
    }


EXAMPLES = {
    "concrete": (concrete_strength, "y"),
    "yeast": (yeast_cycle, "Y"),
    "leukemia": (leukemia_classes, "y"),
}

if __name__ == "__main__":
    for name, (example, response) in EXAMPLES.items():
        data = np.load(Path(sys.argv[1], f"{name}.npz"))
        print(name, example(data["X"], data[response]), end="\n\n")
