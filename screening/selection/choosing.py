"""Fits a penalised path to the columns that a round offers, and chooses one point of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from screening.arguments import one_of, real
from screening.cautions import dispersion
from screening.errors import InputError, Status, collected_troubles
from screening.inputs import Problems
from screening.paths.driver import SEPARATED
from screening.paths.folds import numbered_rows
from screening.paths.lasso import lasso_path
from screening.paths.measures import deviances
from screening.paths.results import Path
from screening.paths.validation import lasso_cv
from screening.resources import Resources, slices
from screening.significance import log_subsets
from screening.sources.tiling import padded
from screening_kernels.products import dots, matmul

# A classifier's path ends sooner, since it soon separates the classes.
RATIOS = {
    "gaussian": np.geomspace(1, 1e-3, 64),
    "poisson": np.geomspace(1, 1e-3, 64),
    "binomial": np.geomspace(1, 0.02, 48),
}
DEEP_RATIOS = np.geomspace(1, 1e-7, 100)
# A residual sum below this share of the first is an exact fit, which more columns cannot better.
EXACT_FIT = 1e-10


class Models(NamedTuple):
    """A model for each of P problems. Lists of columns are in X's order, padded with -1 and 0."""

    columns: np.ndarray  # (P, k)
    coef: np.ndarray
    mean: np.ndarray
    given: np.ndarray  # (P, 1 + c): the intercept and the covariates' coefficients
    alpha: np.ndarray  # (P,)
    criterion: np.ndarray
    status: np.ndarray

    @classmethod
    def empty(cls, problems: Problems, width: int) -> Self:
        count, c = (
            problems.y[..., 0].size,
            0 if problems.covariates is None else problems.covariates.shape[1],
        )
        shapes = ((width,), (width,), (1 + c,), (), ())
        return cls._make(
            [
                np.full((count, width), -1),
                *(np.zeros((count, *s)) for s in shapes),
                np.zeros(count, int),
            ]
        )

    @property
    def size(self) -> np.ndarray:
        return np.count_nonzero(self.columns >= 0, axis=1)

    def updated(self, lanes: np.ndarray, new: "Models") -> "Models":
        copy = Models(*map(np.copy, self))
        for field, values in zip(copy, new, strict=True):
            field[lanes] = values
        return copy


@dataclass(frozen=True)
class Chooser:
    family: str
    penalty: str
    tune: str
    gamma: float
    folds: Any
    groups: Any
    seed: int

    @classmethod
    def of(cls, family: str, penalty: str, tune: str, gamma: Any, *splitting: Any) -> Self:
        one_of(penalty, "penalty", ("scad", "mcp", "lasso"))
        one_of(tune, "tune", ("ebic", "bic", "aic", "cv"))
        if tune != "cv" and splitting[1] is not None:
            raise InputError(
                f"tune {tune!r} cannot honour groups; leave them out, or pass tune='cv'"
            )
        return cls(family, penalty, tune, real(gamma, "ebic_gamma", 0, ends="[)"), *splitting)

    def fit(
        self, problems: Problems, lanes: np.ndarray, columns: np.ndarray, resources: Resources
    ) -> Models:
        """For some of the problems, each on its own `columns` (lanes, k)."""
        each = 16 * problems.y.shape[2] * (columns.shape[1] + 3 * len(RATIOS[self.family]))
        parts = [
            self._fit(problems, lanes[p], columns[p], resources)
            for p in slices(len(lanes), resources.memory // each)
        ]
        return Models(*map(np.concatenate, zip(*parts, strict=True)))

    def _fit(
        self,
        problems: Problems,
        lanes: np.ndarray,
        columns: np.ndarray,
        resources: Resources,
        deep: bool = False,
    ) -> Models:
        (count, width), (_, responses, n) = columns.shape, problems.y.shape
        replicate = lanes // responses
        X = np.zeros((count, padded(max(width, 16), 2), n))
        X[:, :width] = problems.design.padded_columns(replicate, columns)

        def own(array: np.ndarray) -> np.ndarray:
            return array[replicate % len(array)]

        y, used = problems.y.reshape(-1, n)[lanes], problems.used.reshape(-1, n)[lanes]
        weights = used * (1.0 if problems.weights is None else own(problems.weights))
        covariates = None if problems.covariates is None else own(problems.covariates).mT
        options: dict[str, Any] = {
            "ratios": DEEP_RATIOS if deep else RATIOS[self.family],
            "tol": 1e-10 if deep else 1e-5,
            "penalty": self.penalty,
            "family": self.family,
            "weights": None if problems.weights is None else weights,
            "covariates": covariates,
            "missing": "raise" if used.all() else "allow",
            "memory": resources.memory,
            "devices": resources.devices,
        }
        with collected_troubles():  # only those of the chosen point matter
            if self.tune == "cv":
                folds, groups = (
                    numbered_rows(problems, getattr(self, name), name)
                    for name in ("folds", "groups")
                )
                validated = lasso_cv(X.mT, y, folds=folds, groups=groups, seed=self.seed, **options)
            path = validated.path if self.tune == "cv" else lasso_path(X.mT, y, **options)
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        coef = path.dense()
        eta = matmul(coef, X) + path.intercept[..., None]
        eta += 0 if covariates is None else matmul(path.covariate_coef, covariates.mT)
        each = deviances(self.family, np.nan_to_num(y)[:, None], eta * used[:, None])
        losses = dots(each, shares[:, None])
        criteria = (
            validated.loss
            if self.tune == "cv"
            else self._criteria(path, losses, used.sum(axis=1), problems.columns)
        )

        at = np.arange(count), np.nan_to_num(criteria, nan=np.inf).argmin(axis=1)
        coef, (null, chosen) = coef[at][:, :width], (losses[:, 0], losses[at])
        status = np.where(
            np.isin(path.status, (Status.NOT_CONVERGED, Status.SEPARABLE)), Status.OK, path.status
        )
        assert path.converged is not None
        status[(status == Status.OK) & ~path.converged[at]] = Status.NOT_CONVERGED
        status[
            (path.status == Status.SEPARABLE) & ((chosen <= SEPARATED * null) | (at[1] == 0))
        ] = Status.SEPARABLE
        order = np.argsort(coef == 0, axis=1, kind="stable")
        lists = np.where(coef == 0, -1, columns), coef, dots(X[:, :width], shares[:, None])
        given = np.column_stack([path.intercept[at], path.covariate_coef[at]])
        found = Models._make(
            [
                *(np.take_along_axis(a, order, 1) for a in lists),
                given,
                path.alphas[at],
                criteria[at],
                status,
            ]
        )
        # Beside a dominant column, the path may end before it reaches the level of the noise.
        noise = np.sqrt(losses[:, -1] / np.maximum(used.sum(axis=1), 1))
        short = np.flatnonzero((path.alphas[:, -1] > 2 * noise) & (columns >= 0).any(axis=1))
        if deep or self.family != "gaussian" or not len(short):
            return found
        return found.updated(
            short, self._fit(problems, lanes[short], columns[short], resources, True)
        )

    def _criteria(
        self, path: Path, losses: np.ndarray, rows: np.ndarray, columns: int
    ) -> np.ndarray:
        """(P, L), from the mean deviances. A Gaussian one is a ratio, so y's unit does not matter."""
        assert path.n_nonzero is not None
        n, size = np.maximum(rows, 2)[:, None], path.n_nonzero
        if self.family == "gaussian":
            losses = np.log(
                np.maximum(losses / np.where(losses[:, :1] > 0, losses[:, :1], 1), EXACT_FIT)
            )
        charges = size * (2 if self.tune == "aic" else np.log(n))
        if self.tune == "ebic":
            charges = charges + 2 * self.gamma * log_subsets(columns, size)
        criteria = n * losses + charges
        if self.family == "poisson":
            # What the best model leaves beyond Poisson's variance is noise too.
            at = np.arange(len(n)), np.nan_to_num(criteria, nan=np.inf).argmin(axis=1)
            spare = n[:, 0] - size[at] - 1 - path.covariate_coef.shape[2]
            criteria = n * losses / dispersion(n[:, 0] * losses[at], spare)[:, None] + charges
        # Near as many columns as rows, any y is fitted.
        return np.where(2 * size <= n - path.covariate_coef.shape[2], criteria, np.inf)
