"""The probability that a linear estimate C y makes an acute angle with θ, under normal noise.

With a = Cᵀ S θ it is Φ(aᵀ X θ / (σ √(aᵀ W a))). Only the vector a is needed, never C.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from screening._core import types
from screening._core.arguments import one_of, real
from screening._core.errors import InputError, NotFiniteError
from screening._core.tables import label, numbers, order_of
from screening._core.types import Missing, Numbers
from screening._data.covariance import Covariance, covariance
from screening._data.design import Design, as_design
from screening._data.problems import Rows, filled
from screening._directions.matrix import Inverse, Matrix
from screening._linear.grids import penalties
from screening._passes.grams import gram_bytes
from screening._runtime.shards import Device
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.linalg.row_groups import divided

ESTIMATORS = ("optimal", "blue", "ols")


def sign_probability(
    X: types.Matrix,
    theta: Numbers,
    *,
    estimator: str | Numbers = "optimal",
    sigma: float = 1.0,
    noise_cov: Numbers | None = None,
    metric: Numbers | None = None,
    assumed_cov: Numbers | None = None,
    wrong: bool = False,
    log: bool = False,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """Pr(θᵀ S θ̂ > 0), of shape (…), if y = Xθ + noise of covariance σ² W. X is used as given.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        theta: the true coefficients, (m,), or (R, m) for replicates.
        estimator: "optimal", which is `direction`; "blue", generalised least squares; "ols", ordinary
            least squares; or a matrix C, (m, n) or (R, m, n), for θ̂ = C y. Least squares is of least
            norm, so X may be wide.
        sigma: σ, the scale of the noise.
        noise_cov: W: (n, n), or its diagonal.
        metric: S: (m, m), or its diagonal.
        assumed_cov: what "optimal" or "blue" takes for W, if not the truth.
        wrong: give the probability of the opposite, which keeps its digits where this one rounds to 1.
        log: give the natural logarithm, which does not underflow.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The probability, (…). It is 0 if θᵀ S θ̂ is always 0, as for θ = 0.

    >>> X, W = [[0.5, 0.25], [1, 1]], [0.1, 0.9]
    >>> [f"{sign_probability(X, [1, -1], estimator=e, noise_cov=W):.4f}" for e in ("optimal", "blue")]
    ['0.7854', '0.7003']
    """
    question = _Question(
        X, theta, sigma, noise_cov, metric, assumed_cov, missing, memory, devices, progress
    )
    z = question.of_estimator(estimator)[0]
    return _tail(z, wrong, log)


def p_efficiency(
    X: types.Matrix,
    theta: Numbers,
    *,
    estimator: str | Numbers,
    sigma: float = 1.0,
    noise_cov: Numbers | None = None,
    metric: Numbers | None = None,
    assumed_cov: Numbers | None = None,
    log: bool = False,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """The optimal estimator's probability of the wrong sign over this one's: (…), from 0 to 1.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        theta: the true coefficients, (m,), or (R, m) for replicates.
        estimator: "optimal", "blue", "ols" or a matrix, as in `sign_probability`.
        sigma: σ, the scale of the noise.
        noise_cov: W: (n, n), or its diagonal.
        metric: S: (m, m), or its diagonal.
        assumed_cov: what "optimal" or "blue" takes for W, if not the truth.
        log: give the natural logarithm, which does not underflow.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The efficiency, (…), which is 1 for an estimator that is as good as the optimal one.

    >>> print(f"{p_efficiency([[0.5, 0.25], [1, 1]], [1, -1], estimator='blue', noise_cov=[0.1, 0.9]):.3f}")
    0.716
    """
    question = _Question(
        X, theta, sigma, noise_cov, metric, assumed_cov, missing, memory, devices, progress
    )
    z, best = question.of_estimator(estimator)
    # The logarithms are near −z² / 2, so they would magnify rounding between two equals.
    equal = z >= best * (1 - 1e-14 * np.sign(best))
    ratio = np.where(equal, 0, special.log_ndtr(-best) - special.log_ndtr(-z))[()]
    return ratio if log else np.exp(ratio)


def ridge_sign_probability(
    X: types.Matrix,
    theta: Numbers,
    alphas: Numbers,
    *,
    sigma: float = 1.0,
    noise_cov: Numbers | None = None,
    metric: Numbers | None = None,
    assumed_cov: Numbers | None = None,
    wrong: bool = False,
    log: bool = False,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """`sign_probability`, (…, L), of ridge regression (Xᵀ X + α I)⁻¹ Xᵀ y at each of `alphas`.

    `noise_cov` describes the noise and does not change the estimator. With `assumed_cov` A, that is
    (Xᵀ A⁻¹ X + α I)⁻¹ Xᵀ A⁻¹ y.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        theta: the true coefficients, (m,), or (R, m) for replicates.
        alphas: (L,), the penalties α, of 0 or more.
        sigma: σ, the scale of the noise.
        noise_cov: W: (n, n), or its diagonal.
        metric: S: (m, m), or its diagonal.
        assumed_cov: A: (n, n), or its diagonal. By default it is the identity.
        wrong: give the probability of the opposite, which keeps its digits where this one rounds to 1.
        log: give the natural logarithm, which does not underflow.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The probability at each penalty, (…, L).

    >>> ridge_sign_probability([[0.5, 0.25], [1, 1]], [1, 0.5], [0, 1, 1e6]).round(3)
    array([0.734, 0.948, 0.948])
    """
    question = _Question(
        X, theta, sigma, noise_cov, metric, assumed_cov, missing, memory, devices, progress
    )
    grid = penalties(alphas, "alphas", question.batch, zero_allowed=True)
    z = question.standard_scores(question.assumed or question.white, alphas=grid)[0]
    return _tail(z.reshape(*question.batch, -1), wrong, log)


def _tail(z: np.ndarray, wrong: bool, log: bool) -> np.ndarray:
    return (special.log_ndtr if log else special.ndtr)(-z if wrong else z)


class _Question:
    """The checked arguments that these functions share."""

    def __init__(
        self,
        X: types.Matrix,
        theta: Numbers,
        sigma: float,
        noise_cov: Numbers | None,
        metric: Numbers | None,
        assumed_cov: Numbers | None,
        missing: Missing,
        memory: float | None,
        devices: Sequence[Device] | None,
        progress: bool | None,
    ) -> None:
        design = as_design(X)
        self.sigma = real(sigma, "sigma", 0)
        self.resources = design._resources(memory, devices, progress)
        self.batch = design.shape[:-2]
        n, m = design.shape[-2:]
        self.labels = Rows(
            design, design.row_labels, noise_cov=noise_cov, assumed_cov=assumed_cov
        ).labels
        self.white = Covariance.identity(n)
        self.noise = covariance(noise_cov, "noise_cov", n, "row", self.labels)
        self.assumed = (
            None
            if assumed_cov is None
            else covariance(assumed_cov, "assumed_cov", n, "row", self.labels)
        )
        self.metric = covariance(metric, "metric", m, "column", design.names)
        self.theta = _by_column(theta, "theta", design, ())[:, None]
        self.design = filled(design, missing, self.resources)

    def of_estimator(self, estimator: str | Numbers) -> list[np.ndarray]:
        kind = (
            one_of(estimator, "estimator", ESTIMATORS)
            if isinstance(estimator, str | None)
            else None
        )
        if self.assumed and kind not in ("optimal", "blue"):
            raise InputError('assumed_cov is for the estimators "optimal" and "blue"; leave it out')
        assumed = self.white if kind == "ols" else self.assumed or self.noise
        alphas = np.zeros((self.design.source.shape[0], 1)) if kind in ("blue", "ols") else None
        C = None if kind else self._matrix(estimator)
        return [z.reshape(self.batch) for z in self.standard_scores(assumed, alphas, C)]

    def _matrix(self, given: Numbers) -> np.ndarray:
        C = _by_column(given, "estimator", self.design, self.design.shape[-2:-1])
        if self.labels is not None and hasattr(given, "index") and hasattr(given, "columns"):
            return C[..., order_of(given.columns, self.labels, "estimator", "X")]
        return C

    def standard_scores(
        self, assumed: Covariance, alphas: np.ndarray | None = None, C: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The arguments of Φ, (R, L) and (R, 1): of C, or ridge, or Xᵀ A⁻¹; and of the optimum."""
        n, m = self.design.shape[-2:]
        found = []
        each = 32 * (m + n)
        if alphas is not None:
            each += gram_bytes(self.design) + 32 * n * alphas.shape[1]
        for X in Matrix.panels(self.design, each, self.resources):
            theta = self.theta if len(self.theta) == 1 else self.theta[X.replicates]
            both = np.concatenate([theta, _scaled(self.metric.times(_scaled(theta)))], axis=1)
            both = np.broadcast_to(both, (len(X.weights), 2, m))
            images = X.times(both)
            mean = images[:, :1]
            if alphas is not None:
                a, centre = Inverse(X, assumed).response_to(both, images, alphas[X.replicates])
            else:
                panel_C = C if C is None or len(C) == 1 else C[X.replicates]
                a = _scaled(
                    assumed.solve(mean) if panel_C is None else matmul(both[:, 1:], panel_C)
                )
                centre = dots(a, mean)
            optimal = _scaled(self.noise.solve(mean))
            found.append([self._score(a, centre), self._score(optimal, dots(optimal, mean))])
        z, best = map(np.concatenate, zip(*found, strict=True))
        return z, best

    def _score(self, a: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """The mean of aᵀ y, which is `centre`, over its standard deviation."""
        spread = np.linalg.norm(self.noise.colour_transposed(_scaled(a)), axis=-1)
        spread *= self.sigma * np.abs(a).max(axis=-1)
        return np.divide(centre, spread, np.full(spread.shape, -np.inf), where=spread > 0)


def _scaled(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors of which only the directions matter, to keep their squares in range."""
    return divided(vectors, np.abs(vectors).max(axis=-1))


def _by_column(given: Numbers, name: str, design: Design, trailing: tuple[int, ...]) -> np.ndarray:
    """A finite array (R or 1, m, *trailing), matched by label to X's columns."""
    table = numbers(given, name).matched(design.names, "X")
    one = (design.shape[-1], *trailing)
    if table.values.shape not in (one, (*design.shape[:-2], *one)):
        each = f", or {(design.shape[0], *one)} for each replicate" * design.batched
        raise InputError(
            f"{name} has shape {table.values.shape}, but with X of shape {design.shape} it must be "
            f"{one}{each}"
        )
    values = np.asarray(table.values, np.float64).reshape(-1, *one)
    if not np.isfinite(values).all():
        column = label(design.names, np.argwhere(~np.isfinite(values))[0, 1])
        raise NotFiniteError(
            f"{name} has NaN or infinity at column {column}; make every entry finite"
        )
    return values
