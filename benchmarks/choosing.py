"""How often each method keeps all the true columns, on models that favour different ones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import screening
from benchmarks.papers.tables import estimate, table

ROWS, COLUMNS, KEPT = 200, 2000, 37
METHODS = ("pearson", "spearman", "holp", "sirs", "dcor")
# Each has the columns' correlation, the number of true columns, and y from them and standard noise.
MODELS = {
    "linear": (0, 4, lambda xp, x, e: x.sum(axis=1) + 2 * e),
    "Cauchy noise": (0, 4, lambda xp, x, e: x.sum(axis=1) + e / xp.roll(e, 1)),
    "exponential link": (0, 4, lambda xp, x, e: xp.exp(x.sum(axis=1) + e)),
    "squares": (0, 2, lambda xp, x, e: (x**2).sum(axis=1) + e),
    "changing variance": (0, 2, lambda xp, x, e: 2 * x[:, 0] + xp.exp(x[:, 1]) * 2 * e),
    "hidden column": (0.5, 4, lambda xp, x, e: x @ xp.array([5, 5, 5, -7.5]) + e),
}


def sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    replicates, rows = replicates or (4 if quick else 200), []
    for seed, (name, (_, true, _)) in enumerate(MODELS.items()):
        study = screening.simulate(
            partial(_model, name, COLUMNS),
            partial(_coverage, true),
            replicates=replicates,
            seed=seed,
        )
        rows.append([name, *(f"{mean:.2f}" for mean in study.mean.values())])
    yield table(["model", *(f"`{name}`" for name in study.mean)], rows)

    model = partial(_model, "hidden column", 5000 if quick else 50_000)
    study = screening.simulate(model, _iterated, replicates=replicates, seed=99)
    yield table(
        ["`sis`", ""], [[name, estimate(mean, study.se[name])] for name, mean in study.mean.items()]
    )


def _model(name: str, columns: int, key: Any) -> tuple[Any, ...]:
    import jax

    (rho, true, response), (design, noise) = MODELS[name], jax.random.split(key)
    X = screening.models.equicorrelated(design, ROWS, columns, rho)
    errors = jax.random.normal(noise, (2, ROWS))
    return X, response(jax.numpy, X[:, :true], errors[0]), errors[1]


def _coverage(true: int, X: Any, y: Any, unrelated: Any) -> dict[str, np.ndarray]:
    found: dict[str, Any] = {method: screening.scores(X, y, method=method) for method in METHODS}
    found["sis"] = screening.sis(X, y)
    return {name: screening.models.coverage(s, np.arange(true), KEPT) for name, s in found.items()}


def _iterated(X: Any, y: Any, unrelated: Any) -> dict[str, Any]:
    fit = screening.sis(X, np.stack([y, 1e-6 * y, unrelated], axis=2))
    covered = screening.models.coverage(fit, np.arange(4))
    return {
        "finds all four columns": covered[:, 0],
        "the same, with y in another unit": covered[:, 1],
        "false columns beside them": screening.models.false_discoveries(fit, np.arange(4))[:, 0],
        "selects nothing on pure noise": (fit.indices[:, 2] < 0).all(axis=1),
    }
