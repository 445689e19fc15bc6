"""The simulation models of the two papers that this package implements."""

import jax
import jax.numpy as jnp
import numpy as np

from screening._core.arguments import real, whole
from screening._core.errors import InputError
from screening._studies.drawing import Model
from screening.models.designs import ar1, checked_key, equicorrelated
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.pytree import pytree, static

ACTIVE = 3
CORRELATED = 150


@pytree
class GillardZhigljavsky(Model):
    n: int = static()
    m: int = static()
    rho: float
    beta: float
    sigma: float

    @property
    def theta(self) -> np.ndarray:
        """(m,): the true coefficients."""
        return self.beta * (np.arange(self.m) < ACTIVE)

    def __call__(self, key: jax.Array) -> tuple[jax.Array, ...]:
        design, noise = jax.random.split(checked_key(key))
        X = equicorrelated(design, self.n, self.m, self.rho)
        signal = self.beta * X[:, :ACTIVE].sum(axis=1)
        return X, signal + self.sigma * jax.random.normal(noise, (self.n,))


def gillard_zhigljavsky(
    n: int = 20, m: int = 100, rho: float = 0.0, beta: float = 0.05, sigma: float = 1.0
) -> GillardZhigljavsky:
    """The model of Gillard and Zhigljavsky (2018): y = β (x₀ + x₁ + x₂) + σ ε.

    Args:
        n: the number of rows.
        m: the number of columns, which are standard normal.
        rho: the correlation of any two columns.
        beta: β, the coefficient of each of the three true columns.
        sigma: σ, the standard deviation of the noise.

    Returns:
        A model for `simulate`, which draws (X, y) from a key. Its `theta` is the true coefficients.

    >>> gillard_zhigljavsky(m=5, beta=2).theta
    array([2., 2., 2., 0., 0.])
    """
    _refuse_a_key(n, "gillard_zhigljavsky")
    m = whole(m, "m", ACTIVE)
    return GillardZhigljavsky(
        whole(n, "n"),
        m,
        real(rho, "rho", -1 / (m - 1), 1, "[]"),
        real(beta, "beta"),
        real(sigma, "sigma", 0, ends="[)"),
    )


@pytree
class AhmedMohammad(Model):
    case: int = static()
    n: int = static()
    m: int = static()
    test_rows: int = static()
    rho: float
    r: float
    sigma: float

    @property
    def basis(self) -> np.ndarray:
        """(m, 3): the true directions, on 15, 30 and 60 columns, of length 1, 0.5 and 0.25."""
        basis = np.zeros((self.m, 3))
        for k, (first, end) in enumerate([(0, 15), (15, 45), (45, 105)]):
            basis[first:end, k] = 0.5**k / np.sqrt(end - first)
        return basis

    def __call__(self, key: jax.Array) -> tuple[jax.Array, ...]:
        rows = self.n + self.test_rows
        first, rest, noise = jax.random.split(checked_key(key), 3)
        faint = 0.1 * jax.random.normal(rest, (rows, self.m - CORRELATED))
        X = jnp.concatenate([ar1(first, rows, CORRELATED, self.rho), faint], axis=1)
        u = matmul(X, jnp.asarray(self.basis))
        error = self.sigma * ar1(noise, rows, 3, self.r)
        Y = u + error if self.case == 1 else u / (0.5 + (u + 1.5) ** 2) + 0.5 * error
        return X[: self.n], Y[: self.n], X[self.n :], Y[self.n :]


def ahmed_mohammad(
    case: int = 1,
    n: int = 100,
    m: int = 500,
    rho: float = 0.3,
    r: float = 0.2,
    sigma: float | None = None,
    test_rows: int = 500,
) -> AhmedMohammad:
    """The model of Ahmed and Mohammad (2022), with three responses.

    The first 150 columns are AR(1) with correlation `rho`; the rest are noise of deviation 0.1. With
    u = X basis, case 1 is Y = u + σ ε, and case 2 is Y = u / (0.5 + (u + 1.5)²) + 0.5 σ ε, where ε is
    AR(1) with correlation `r`.

    Args:
        case: 1 for the linear link, or 2 for the nonlinear one.
        n: the number of training rows.
        m: the number of columns, at least 150.
        rho: the correlation of neighbours among the first 150 columns.
        r: the correlation of neighbouring responses' noise.
        sigma: σ. The paper gives none; by default σ² is 0.1 / 3 in case 1 and 1 in case 2.
        test_rows: the number of further rows, for judging predictions.

    Returns:
        A model for `simulate`, which draws (X, Y, X_test, Y_test) from a key. Its `basis` is the
        true directions.

    >>> ahmed_mohammad(m=200).basis.shape
    (200, 3)
    """
    _refuse_a_key(case, "ahmed_mohammad")
    case = whole(case, "case", 1, 2)
    sigma = ((0.1 / 3) ** 0.5 if case == 1 else 1.0) if sigma is None else sigma
    return AhmedMohammad(
        case,
        whole(n, "n"),
        whole(m, "m", CORRELATED),
        whole(test_rows, "test_rows", 0),
        real(rho, "rho", -1, 1, "[]"),
        real(r, "r", -1, 1, "[]"),
        real(sigma, "sigma", 0, ends="[)"),
    )


def _refuse_a_key(first: object, name: str) -> None:
    """Catch a maker of models that was passed to `simulate` uncalled, and so is given a key."""
    if isinstance(first, jax.Array):
        raise InputError(
            f"{name} makes a model from plain numbers; pass {name}(), with the brackets"
        )
