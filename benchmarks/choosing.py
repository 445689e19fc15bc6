"""How often each method keeps all the true columns, on models that favour different ones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import screening
from benchmarks.papers.tables import table

ROWS, COLUMNS, KEPT = 200, 2000, 37
METHODS = ("pearson", "spearman", "holp", "sirs", "dcor")
# On independent columns. Each has the number of true ones, and y from them and standard noise.
MODELS = {
    "linear": (4, lambda xp, x, e: x.sum(axis=1) + 2 * e),
    "Cauchy noise": (4, lambda xp, x, e: x.sum(axis=1) + e / xp.roll(e, 1)),
    "exponential link": (4, lambda xp, x, e: xp.exp(x.sum(axis=1) + e)),
    "squares": (2, lambda xp, x, e: (x**2).sum(axis=1) + e),
    "changing variance": (2, lambda xp, x, e: 2 * x[:, 0] + xp.exp(x[:, 1]) * 2 * e),
}
HIDDEN = "hidden column"


def sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    replicates, rows = replicates or (4 if quick else 200), []
    counts = {name: true for name, (true, _) in MODELS.items()} | {HIDDEN: 4}
    for seed, (name, true) in enumerate(counts.items()):
        study = screening.simulate(
            partial(_model, name),
            partial(_coverage, true),
            replicates=replicates,
            seed=seed,
        )
        rows.append([name, *(f"{mean:.2f}" for mean in study.mean.values())])
    yield table(["model", *(f"`{name}`" for name in study.mean)], rows)


def _model(name: str, key: Any) -> tuple[Any, ...]:
    import jax

    if name == HIDDEN:
        from benchmarks.accuracy.sis import HIDING, Design

        return Design(ROWS, 5 * HIDING, columns=COLUMNS)(key)
    true, response = MODELS[name]
    design, noise = jax.random.split(key)
    X = jax.random.normal(design, (ROWS, COLUMNS))
    return X, response(jax.numpy, X[:, :true], jax.random.normal(noise, (ROWS,)))


def _coverage(true: int, X: Any, y: Any) -> dict[str, np.ndarray]:
    found: dict[str, Any] = {method: screening.scores(X, y, method=method) for method in METHODS}
    found["sis"] = screening.sis(X, y)
    return {name: screening.models.coverage(s, np.arange(true), KEPT) for name, s in found.items()}
