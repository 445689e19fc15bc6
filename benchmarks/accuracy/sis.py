"""The examples that iterated SIS was invented for (Fan and Lv 2008; Fan, Samworth and Wu 2009)."""

from collections.abc import Callable, Iterator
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


def rare_genotypes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.binomial(2, rng.uniform(0.005, 0.05, shape[-1]), shape).astype(np.float32)


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Skewed:
    """A design whose noise or weights are not what the family takes them for."""

    columns: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    family: str = "gaussian"
    weighted: bool = False  # with lognormal sampling weights; otherwise the noise is lognormal
    beta: tuple[float, ...] = ()  # of the first columns, which are normal

    def chosen(self, replicates: int, seed: int = 0) -> np.ndarray:
        """The indices of `sis` in each replicate of 200 rows and 1,000 columns."""
        rng = np.random.default_rng(seed)
        X = self.columns(rng, (replicates, 200, 1000))
        true = X[..., : len(self.beta)]
        true[:] = rng.standard_normal(true.shape)
        eta = true @ np.array(self.beta)
        noise = rng.standard_normal(eta.shape)
        weights = rng.lognormal(size=eta.shape) if self.weighted else None
        y = eta + (noise if self.weighted else np.exp(noise))
        if self.family == "poisson":
            y = rng.poisson(np.exp(2 + eta + noise))
        return screening.sis(X, y, family=self.family, weights=weights).indices


SKEWED = {
    "rare genotypes, lognormal noise": Skewed(rare_genotypes),
    "the same, with one true column": Skewed(rare_genotypes, beta=(1.2,)),
    "sampling weights": Skewed(normal, weighted=True),
    "counts with lognormal overdispersion": Skewed(normal, "poisson", beta=(1, -0.7)),
    "the same, on rare genotypes alone": Skewed(rare_genotypes, "poisson"),
}


def tables(settings: Settings) -> Iterator[Table]:
    names = list(DESIGNS)[: 1 if settings.quick else None]
    rows = [row(name, settings.replicates(DESIGNS[name].replicates)) for name in names]
    yield Table("`sis` has every true column, or on pure noise no column", rows)
    names = list(SKEWED)[: 1 if settings.quick else None]
    rows = [skewed_row(name, settings.replicates(100)) for name in names]
    yield Table("`sis` where its family's law is wrong", rows)


def skewed_row(name: str, replicates: int) -> Row:
    true = len(SKEWED[name].beta)
    indices = SKEWED[name].chosen(replicates)

    def share(happened: np.ndarray, target: Target) -> Figure:
        return Figure(happened.mean(), happened.std() / replicates**0.5, target)

    figures = {
        "some false column": share(indices.max(axis=1, initial=-1) >= true, Target(most=0.1))
    }
    if true:
        complete = np.isin(indices, range(true)).sum(axis=1) == true
        figures["every true column"] = share(complete, Target(0.9))
    return Row(name, figures, replicates)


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
