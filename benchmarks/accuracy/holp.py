"""Wang and Leng's (2016) six examples: how often the best n columns hold all the true ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import screening
from benchmarks.accuracy import coefficients
from benchmarks.accuracy.rows import Row, Settings, Table
from screening import models

# (n, m), and the replicates for it.
SIZES = {(100, 1000): 200, (200, 10_000): 100}
R_SQUARED = (0.5, 0.9)
METHODS = {"holp": "HOLP", "pearson": "Pearson"}


class Draw(NamedTuple):
    X: jax.Array
    beta: jax.Array  # of the first columns; the rest have none
    signal_variance: jax.Array | float  # βᵀΣβ, in the population


Design = Callable[[jax.Array, int, int], Draw]


def independent(key: jax.Array, n: int, m: int) -> Draw:
    design, effects = jax.random.split(key)
    beta = coefficients.fan_lv(effects, 5, n)
    return Draw(jax.random.normal(design, (n, m)), beta, beta @ beta)


def compound_symmetry(rho: float, key: jax.Array, n: int, m: int) -> Draw:
    return Draw(models.equicorrelated(key, n, m, rho), jnp.full(5, 5.0), 25 * (5 + 20 * rho))


def autoregressive(rho: float, key: jax.Array, n: int, m: int) -> Draw:
    beta = np.array([3, 0, 0, 1.5, 0, 0, 2])
    covariance = rho ** np.abs(np.subtract.outer(range(7), range(7)))
    return Draw(models.ar1(key, n, m, rho), jnp.asarray(beta), beta @ covariance @ beta)


def factor(count: int, key: jax.Array, n: int, m: int) -> Draw:
    """Each column is `count` common factors, with standard normal loadings, plus its own noise."""
    common, weights, noise = jax.random.split(key, 3)
    loadings = jax.random.normal(weights, (count, m))
    X = jax.random.normal(common, (n, count)) @ loadings + jax.random.normal(noise, (n, m))
    beta = jnp.full(5, 5.0)
    return Draw(X, beta, ((loadings[:, :5] @ beta) ** 2).sum() + beta @ beta)


def group(variance: float, key: jax.Array, n: int, m: int) -> Draw:
    """The 15 true columns are five noisy copies of each of three; the rest are independent."""
    common, noise = jax.random.split(key)
    X = jax.random.normal(noise, (n, m))
    copies = jnp.tile(jax.random.normal(common, (n, 3)), (1, 5)) + variance**0.5 * X[:, :15]
    return Draw(X.at[:, :15].set(copies), jnp.full(15, 3.0), 3 * 15**2 + 15 * 3**2 * variance)


def extreme(key: jax.Array, n: int, m: int) -> Draw:
    """Each true column has two false near copies, and every other column is closer to y than it."""
    common, noise = jax.random.split(key)
    z, w = jax.random.normal(noise, (n, m)), jax.random.normal(common, (n, 5))
    true = (z[:, :5] + w) / 2**0.5
    copies = jnp.tile(true, (1, 2)) + 0.1 * z[:, 5:15]
    others = (z[:, 15:] + w.sum(axis=1, keepdims=True)) / 2
    return Draw(jnp.hstack([true, copies, others]), jnp.full(5, 5.0), 5 * 5**2)


DESIGNS: dict[str, Design] = {
    "independent": independent,
    **{f"compound symmetry, ρ = {r}": partial(compound_symmetry, r) for r in (0.3, 0.6, 0.9)},
    **{f"autoregressive, ρ = {r}": partial(autoregressive, r) for r in (0.3, 0.6, 0.9)},
    **{f"factor, k = {k}": partial(factor, k) for k in (2, 10, 20)},
    **{f"group, δ² = {v}": partial(group, v) for v in (0.1, 0.05, 0.01)},
    "extreme correlation": extreme,
}


def tables(settings: Settings) -> Iterator[Table]:
    names = list(DESIGNS)[: 1 if settings.quick else None]
    for (n, m), usual in list(SIZES.items())[: 1 if settings.quick else None]:
        rows = [row(name, n, m, settings.replicates(usual)) for name in names]
        yield Table(f"All true columns are among the best {n}, of {m:,} with {n} rows", rows)


def row(name: str, n: int, m: int, replicates: int) -> Row:
    study = screening.simulate(
        partial(model, DESIGNS[name], n, m),
        _coverage,
        replicates=replicates,
        seed=list(DESIGNS).index(name),
    )
    return Row.of(name, study)


def model(design: Design, n: int, m: int, key: jax.Array) -> tuple[jax.Array, ...]:
    """Draws X, a response for each of `R_SQUARED`, and the true coefficients."""
    columns, noise = jax.random.split(key)
    X, beta, signal_variance = design(columns, n, m)
    sigma = jnp.sqrt(signal_variance * (1 / jnp.array(R_SQUARED) - 1))
    signal = X[:, : len(beta)] @ beta
    Y = signal[:, None] + sigma[None] * jax.random.normal(noise, (n, len(R_SQUARED)))
    return X, Y, jnp.pad(beta, (0, m - len(beta)))


def _coverage(X: jax.Array, Y: jax.Array, beta: jax.Array) -> dict[str, np.ndarray]:
    covered = {
        title: models.coverage(screening.scores(X, Y, method=method), beta, k=X.shape[1])
        for method, title in METHODS.items()
    }
    return {
        f"{title}, R² {share:.0%}": covered[title][:, i]
        for i, share in enumerate(R_SQUARED)
        for title in covered
    }
