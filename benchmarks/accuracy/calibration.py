"""Whether a screen's p-values hold on null data that defeats the textbook test, and at what cost in power.

Every design draws a few sets of columns and many responses for each, so that a rate of 10⁻⁶ mostly
rests on twenty expected rejections.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import anndata
import numpy as np
from scipy import special, stats

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target

ROWS, COLUMNS, RESPONSES, REPLICATES = 2000, 20_000, 100, 10
LEVELS = {"10⁻⁴": 1e-4, "10⁻⁶": 1e-6}
MOST_RATIO = 1.5
LEAST_POWER_RATIO = 0.95

Call = dict[str, Any]


class Draws(NamedTuple):
    """The parts that the designs are made of. Responses are (n, q)."""

    rng: np.random.Generator
    n: int
    m: int
    q: int

    def variants(self, carriers: float | np.ndarray, rows: int | None = None) -> np.ndarray:
        """Columns (rows, m) of genotypes, with about that many minor alleles in 2,000 rows."""
        frequency = np.float32(carriers) / 4000
        uniform = self.rng.random((self.m, rows or self.n), np.float32)
        return ((uniform < 1 - (1 - frequency) ** 2) * np.int8(1) + (uniform < frequency**2)).T

    def rare(self, rows: int | None = None) -> np.ndarray:
        return self.variants(np.geomspace(3, 200, self.m)[:, None], rows)

    def common(self, rows: int | None = None) -> np.ndarray:
        return self.variants(np.linspace(200, 2000, self.m)[:, None], rows)

    def normal(self, rows: int | None = None) -> np.ndarray:
        return self.rng.standard_normal((rows or self.n, self.q))

    def cases(self, logit: float | np.ndarray, rows: int | None = None) -> np.ndarray:
        return 1.0 * (self.rng.random((rows or self.n, self.q)) < special.expit(logit))

    def counts(self, mean: float | np.ndarray, size: float) -> np.ndarray:
        return self.rng.negative_binomial(size, size / (size + mean), (self.n, self.q))

    def weights(self) -> np.ndarray:
        return self.rng.lognormal(size=self.n)

    def covariate(self) -> np.ndarray:
        return self.rng.standard_normal((self.n, 1))

    def clusters(self, count: int) -> np.ndarray:
        """Labels of clusters whose sizes differ by a factor of about five."""
        sizes = self.rng.lognormal(sigma=0.5, size=count)
        return self.rng.choice(count, self.n, p=sizes / sizes.sum())


def _with_covariate(d: Draws, X: np.ndarray, y: Callable, **options: Any) -> Call:
    z = d.covariate()
    return dict(X=X, y=y(z), covariates=z, **options)


def _stratified(d: Draws) -> Call:
    """Variants and counts that are both commoner at one end of a covariate."""
    z = d.covariate()
    X = d.variants(np.geomspace(3, 800, d.m)[:, None] * 2 * special.expit(2 * z.T))
    return {"X": X, "y": d.counts(np.exp(z), 1), "covariates": z, "family": "poisson"}


def _case_control(d: Draws) -> Call:
    """Cases were sampled twenty times as often as controls, and the responses go with being one."""
    is_case = d.cases(-1)[:, :1]
    y = d.cases(3 * is_case - 1.5)
    return {
        "X": d.common(),
        "y": y,
        "weights": np.where(is_case[:, 0], 1, 20),
        "family": "binomial",
    }


def _donors(d: Draws, count: int, X: Callable, y: Callable, **options: Any) -> Call:
    """Columns and responses that are each a donor's."""
    groups = d.clusters(count)
    return dict(X=X(count)[groups], y=y(count)[groups], groups=groups, **options)


def _cells(d: Draws, donors: int) -> Call:
    """Counts with an effect of each donor on each gene, against a trait of the donors."""
    groups = d.clusters(donors)
    genes = d.m // 10
    means = d.rng.lognormal(-1, 1.5, genes) * d.rng.lognormal(0, 0.4, (donors, genes))
    y = d.rng.permuted(np.arange(donors)[:, None] % 2 * np.ones(d.q), axis=0)
    return {"X": d.rng.poisson(means[groups]).astype("f4"), "y": y[groups], "groups": groups}


def _deeper(d: Draws, share: float) -> Call:
    """An AnnData in which each response marks that share of the cells, which are 1.3 times deeper.

    A response is a group that is 1.7 times deeper, with half of the labels drawn again. Responses
    that were more alike would all reject the same gene, and so count one chance event many times.
    """
    group = d.rng.random((d.n, 1)) < share
    y = np.where(d.rng.random((d.n, d.q)) < 0.5, d.rng.random((d.n, d.q)) < share, group)
    means = d.rng.lognormal(0, 0.4, (d.n, 1)) * 1.7**group * d.rng.lognormal(-1, 1.5, d.m // 4)
    counts = d.rng.negative_binomial(5, 5 / (5 + means))
    return {"X": anndata.AnnData(counts.astype("f4")), "y": y}


NULL_DESIGNS: dict[str, Callable[[Draws], Call]] = {
    "common columns, lognormal y": lambda d: {"X": d.common(), "y": np.exp(d.normal())},
    "rare columns, lognormal y": lambda d: {"X": d.rare(), "y": np.exp(d.normal())},
    "rare columns, 2% cases": lambda d: {"X": d.rare(), "y": d.cases(-3.9), "family": "binomial"},
    "the same, by least squares": lambda d: {"X": d.rare(), "y": d.cases(-3.9)},
    "the same, with a covariate": lambda d: _with_covariate(
        d, d.rare(), lambda z: d.cases(z - 4.4), family="binomial"
    ),
    "overdispersed counts": lambda d: {"X": d.common(), "y": d.counts(2, 0.5), "family": "poisson"},
    "the same, rare columns": lambda d: {"X": d.rare(), "y": d.counts(2, 0.5), "family": "poisson"},
    "the same, both following a covariate": _stratified,
    "sampling weights": lambda d: {"X": d.common(), "y": d.normal(), "weights": d.weights()},
    "the same, rare columns, lognormal y": lambda d: {
        "X": d.rare(),
        "y": np.exp(d.normal()),
        "weights": d.weights(),
    },
    "the same, rare columns, 2% cases": lambda d: {
        "X": d.rare(),
        "y": d.cases(-3.9),
        "weights": d.weights(),
        "family": "binomial",
    },
    "the same, overdispersed counts": lambda d: {
        "X": d.rare(),
        "y": d.counts(2, 0.5),
        "weights": d.weights(),
        "family": "poisson",
    },
    "weights of a case-control sample": _case_control,
    "cells of 8 donors": lambda d: _cells(d, 8),
    "cells of 40 donors": lambda d: _cells(d, 40),
    "200 donors, rare columns, 10% cases": lambda d: _donors(
        d, 200, d.rare, lambda rows: d.cases(-2.2, rows), family="binomial"
    ),
    "30 clusters, rare columns, 2% cases, weights": lambda d: {
        "X": d.rare(),
        "y": d.cases(-3.9),
        "weights": d.weights(),
        "groups": d.clusters(30),
        "family": "binomial",
    },
    "half the cells 1.3 times deeper": lambda d: _deeper(d, 0.5),
    "a fifth of them deeper": lambda d: _deeper(d, 0.2),
}


# These shortlist so many columns, and reject so few, that they get a tenth of the replicates.
COSTLY = (
    "the same, rare columns, lognormal y",
    "the same, rare columns, 2% cases",
    "the same, overdispersed counts",
    "cells of 8 donors",
    "200 donors, rare columns, 10% cases",
    "30 clusters, rare columns, 2% cases, weights",
)


def _signal(d: Draws, X: np.ndarray, information: float) -> np.ndarray:
    """(n, q): response j follows column j, by enough for a power near a half at 10⁻⁴."""
    x = X[:, :: d.m // d.q][:, : d.q].astype(float)
    return 3.9 * (x - x.mean(axis=0)) / x.std(axis=0).clip(1e-9) / np.sqrt(d.n * information)


def _powered(d: Draws, X: np.ndarray, information: float, y: Callable, **options: Any) -> Call:
    return dict(X=X[:, :: d.m // d.q][:, : d.q], y=y(_signal(d, X, information)), **options)


def _inverse_variances(d: Draws) -> Call:
    w = d.weights()
    noise = d.normal() / np.sqrt(w)[:, None]
    return _powered(d, d.common(), w.mean(), lambda eta: eta + noise, weights=w)


POWER_DESIGNS: dict[str, Callable[[Draws], Call]] = {
    "normal y, rare columns": lambda d: _powered(d, d.rare(), 1, lambda eta: eta + d.normal()),
    "lognormal y, common columns": lambda d: _powered(
        d, d.common(), 1 / 4.7, lambda eta: eta + np.exp(d.normal())
    ),
    "balanced classes": lambda d: _powered(d, d.common(), 0.25, d.cases, family="binomial"),
    "Poisson counts": lambda d: _powered(
        d, d.common(), 2, lambda eta: d.rng.poisson(2 * np.exp(eta)), family="poisson"
    ),
    "inverse variances as weights": _inverse_variances,
}


def tables(settings: Settings) -> Iterator[Table]:
    replicates = 1 if settings.quick else settings.replicates(REPLICATES)
    size = (200, 2000, 2) if settings.quick else (ROWS, COLUMNS, RESPONSES)
    rows = [
        null_row(name, size, max(replicates // 10, 1) if name in COSTLY else replicates)
        for name in NULL_DESIGNS
    ]
    yield Table("Null data: rejections over the nominal number", rows)
    rows = [power_row(name, (size[0], size[2], size[2]), 4 * replicates) for name in POWER_DESIGNS]
    yield Table("Power at 10⁻⁴ where the classical test holds", rows, digits=3)


def null_row(name: str, size: tuple[int, int, int], replicates: int) -> Row:
    counts = np.zeros((2, len(LEVELS)))
    tests = 0
    for replicate in range(replicates):
        call = NULL_DESIGNS[name](Draws(np.random.default_rng(replicate), *size))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "too few clusters")
            hits = screening.screen(**call, p=max(LEVELS.values()), effects=False)
        tests += np.size(hits.status) * hits.columns
        counts[0] += [_rejections(hits, level) for level in LEVELS.values()]
        if not replicate:  # The classical test is wrong by so much that one draw shows it.
            call.pop("groups", None)
            hits = screening.screen(**call, p=max(LEVELS.values()), test="classical", effects=False)
            counts[1] = [replicates * _rejections(hits, level) for level in LEVELS.values()]
    ratios = counts / tests / list(LEVELS.values())
    figures = {"classical, 10⁻⁴": Figure(float(f"{ratios[1, 0]:.2g}"))}
    for heading, count, ratio in zip(LEVELS, counts[0], ratios[0], strict=True):
        error = max(count, 1) ** 0.5 / tests / LEVELS[heading]
        figures[heading] = Figure(ratio, error, Target(most=MOST_RATIO))
    return Row(name, figures | {"tests": Figure(tests)}, replicates)


def _rejections(hits: screening.Screen, level: float) -> int:
    return int(np.count_nonzero(np.asarray(hits.p) <= level))


def power_row(name: str, size: tuple[int, int, int], replicates: int) -> Row:
    found = np.zeros((2, replicates))
    for replicate in range(replicates):
        call = POWER_DESIGNS[name](Draws(np.random.default_rng(replicate), *size))
        for i, options in enumerate([call | {"test": "classical"}, call]):
            hits = screening.screen(**options, p=1e-4, effects=False)
            found[i, replicate] = (hits.indices == np.arange(size[2])[:, None]).any(axis=1).mean()
    classical, auto = (Figure(power.mean(), float(stats.sem(power))) for power in found)
    ratio = Figure(
        round(auto.value / max(classical.value, 1e-9), 3), None, Target(LEAST_POWER_RATIO)
    )
    return Row(name, {"classical": classical, "auto": auto, "ratio": ratio}, replicates)
