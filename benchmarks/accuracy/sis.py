"""The examples that iterated SIS was invented for (Fan and Lv 2008; Fan, Samworth and Wu 2009)."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target
from screening import models

ROOT_HALF = 0.5**0.5
# The fourth column cancels what the first three have in common, so it is uncorrelated with y.
HIDING = np.array([1, 1, 1, -3 * ROOT_HALF])


@dataclass(frozen=True, eq=False)
class Design:
    """A model of (X, y), with the share of replicates in which `sis` must succeed."""

    rows: int
    beta: np.ndarray  # of the first columns; the rest have none
    target: float = 0.9
    columns: int = 1000
    correlated: bool = True
    family: str = "gaussian"
    intercept: float = 0.0
    noise: float = 1.0
    replicates: int = 200
    size_within: int = 1

    def __call__(self, key: jax.Array) -> tuple[jax.Array, ...]:
        design, response = jax.random.split(key)
        X = independent = jax.random.normal(design, (self.rows, self.columns))
        if self.correlated:
            # The fourth column is the common factor, and a fifth true one is independent of all.
            factor = independent[:, 3]
            X = (ROOT_HALF * (independent + factor[:, None])).at[:, 3].set(factor)
            if len(self.beta) == 5:
                X = X.at[:, 4].set(independent[:, 4])
        eta = self.intercept + X[:, : len(self.beta)] @ self.beta
        if self.family == "binomial":
            return X, jax.random.bernoulli(response, jax.nn.sigmoid(eta))
        if self.family == "poisson":
            return X, jax.random.poisson(response, jnp.exp(eta))
        return X, eta + self.noise * jax.random.normal(response, eta.shape)

    def measure(self, X: jax.Array, y: jax.Array) -> dict[str, np.ndarray]:
        fit = screening.sis(X, y, family=self.family)
        size = np.count_nonzero(fit.indices >= 0, axis=1)
        true = np.arange(len(self.beta))
        return {"success": models.coverage(fit, true) if len(true) else size == 0, "size": size}


DESIGNS = {
    "Fan–Lv II, n = 50": Design(50, 5 * HIDING, 0.7),
    "Fan–Lv II, n = 70": Design(70, 5 * HIDING, 0.95),
    "Fan–Lv II, n = 200, m = 50,000": Design(200, 5 * HIDING, 0.98, 50_000, replicates=100),
    "Fan–Lv III, n = 70": Design(70, np.append(5 * HIDING, 1), 0.95),
    "25 strong columns, n = 200": Design(200, np.ones(25), 0.9, correlated=False, size_within=3),
    "4 columns, noise 2, n = 200": Design(200, np.ones(4), 0.9, correlated=False, noise=2),
    "logistic case 2, n = 400": Design(400, 4 * HIDING, 0.9, family="binomial"),
    "logistic case 3, n = 400": Design(400, np.append(4 * HIDING, 4 / 3), 0.85, family="binomial"),
    "Poisson case 3, n = 200": Design(
        200, np.append(0.6 * HIDING, 0.15), 0.95, family="poisson", intercept=5
    ),
    "pure noise, n = 200": Design(200, np.ones(0), 0.9, correlated=False),
}


def tables(settings: Settings) -> Iterator[Table]:
    names = list(DESIGNS)[: 1 if settings.quick else None]
    rows = [row(name, settings.replicates(DESIGNS[name].replicates)) for name in names]
    yield Table("`sis` has every true column, or on pure noise no column", rows)


def row(name: str, replicates: int) -> Row:
    design = DESIGNS[name]
    seed = list(DESIGNS).index(name)
    study = screening.simulate(design, design.measure, replicates=replicates, seed=seed)
    true = len(design.beta)
    sizes = Target(max(true - design.size_within, 0), true + design.size_within)
    figures = {
        "share": Figure(study.mean["success"], study.se["success"], Target(design.target)),
        "median size": Figure(np.median(study.values["size"]), target=sizes),
    }
    return Row(name, figures, study.replicates, study.failed)
