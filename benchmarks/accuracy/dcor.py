"""Li, Zhong and Zhu's (2012) Example 1: four models of which none is linear in all its columns."""

import math
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import screening
from benchmarks.accuracy import coefficients
from benchmarks.accuracy.rows import Figure, Row, Settings, Table
from screening import models

ROWS, COLUMNS, REPLICATES = 200, 2000, 500
KEPT = int(ROWS / math.log(ROWS))
CORRELATIONS = (0.5, 0.8)
MODELS = ("1.a", "1.b", "1.c", "1.d")
TRUE = np.array([0, 1, 11, 21])
METHODS = {"dcor": "dcor", "pearson": "Pearson", "sirs": "SIRS"}


def tables(settings: Settings) -> Iterator[Table]:
    correlations = CORRELATIONS[: 1 if settings.quick else None]
    found = [row for rho in correlations for row in rows(rho, settings.replicates(REPLICATES))]
    title = f"All four columns are among the best {KEPT}, and the median size that holds them"
    yield Table(title, found)


def rows(rho: float, replicates: int) -> Iterator[Row]:
    study = screening.simulate(
        partial(model, rho), _sizes, replicates=replicates, seed=CORRELATIONS.index(rho)
    )
    for i, name in enumerate(MODELS):
        shares = {
            title: Figure(study.mean[title][i], study.se[title][i]) for title in METHODS.values()
        }
        medians = {
            f"{title} size": Figure(np.median(study.values[f"{title} size"][:, i]))
            for title in METHODS.values()
        }
        yield Row(f"{name}, ρ = {rho}", shares | medians, study.replicates, study.failed)


def model(rho: float, key: jax.Array) -> tuple[jax.Array, ...]:
    """Draws X and a response for each of `MODELS`. The names count from 1, as the paper does."""
    design, effects, noise = jax.random.split(key, 3)
    X = models.ar1(design, ROWS, COLUMNS, rho)
    x1, x2, x12, x22 = X[:, TRUE].T
    b1, b2, b3, b4 = coefficients.fan_lv(effects, 4, ROWS)
    error = jax.random.normal(noise, (ROWS,))
    responses = [
        2 * b1 * x1 + 0.5 * b2 * x2 + 3 * b3 * (x12 < 0) + 2 * b4 * x22 + error,
        2 * b1 * x1 * x2 + 3 * b2 * (x12 < 0) + 2 * b3 * x22 + error,
        2 * b1 * x1 * x2 + 3 * b2 * (x12 < 0) * x22 + error,
        2 * b1 * x1 + 0.5 * b2 * x2 + 3 * b3 * (x12 < 0) + jnp.exp(2 * jnp.abs(x22)) * error,
    ]
    return X, jnp.stack(responses, axis=1)


def _sizes(X: jax.Array, Y: jax.Array) -> dict[str, np.ndarray]:
    measures: dict[str, np.ndarray] = {}
    for method, title in METHODS.items():
        size = models.minimum_model_size(screening.scores(X, Y, method=method), TRUE)
        measures |= {title: size <= KEPT, f"{title} size": size}
    return measures
