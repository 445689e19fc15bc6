"""Unpenalised fits to a few columns, beside the intercept and the covariates."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from screening_kernels.linalg.decompositions import inverse_cholesky
from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.row_groups import Residual, RowGroups, divided, residualise
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.firth import firth
from screening_kernels.penalised.glm import Response, null_model


class Fit(NamedTuple):
    """A model of D columns, of which any may be zeros."""

    free: AnyArray  # (c,): the coefficients of the response's basis
    coef: AnyArray  # (D,)
    mean: AnyArray  # (D,): of the columns
    deviance: AnyArray  # its weighted mean over the rows, allowing for overdispersion
    separable: AnyArray  # whether the likelihood has no maximum


def adjusted(vectors: AnyArray, response: Response, resolution: float) -> Residual:
    """What the basis leaves of vectors (…, k, n), times the roots of the weights. NumPy may do it."""
    whitened = response.basis * response.weights[..., None, :] ** 0.5
    return residualise(vectors, RowGroups(response.weights, whitened, None, None), resolution)


class Span(NamedTuple):
    """A basis of k vectors, as Gram and Schmidt would make it. A vector of zeros gives a row of zeros."""

    basis: jax.Array  # (k, n), orthonormal under the weights
    mixing: jax.Array  # (k, k): the rows of the basis as combinations of the vectors

    @classmethod
    def of(cls, vectors: jax.Array, weights: jax.Array) -> Self:
        """For vectors (k, n) that are independent or zero, and far from constant."""
        gram = matmul(vectors * weights, vectors.T)
        squares = jnp.diagonal(gram)
        # The slight ridge keeps the factor real if weights have made the vectors nearly dependent.
        ridge = jnp.where(squares > 0, len(gram) * np.finfo(gram.dtype).eps * squares, 1)
        mixing = inverse_cholesky(gram + jnp.diag(ridge))
        return cls(matmul(mixing, vectors), mixing)

    def alone(self, vector: jax.Array) -> jax.Array:
        """(k,): the unit combination of the basis that only this one of the vectors brings."""
        dual = self.mixing[:, vector]
        return dual / jnp.linalg.norm(dual)

    def without(self, vector: jax.Array) -> jax.Array:
        """(k, n): a basis of the other vectors. A reflection moves what this one brings to its row."""
        row = jnp.arange(len(self.basis)) == vector
        normal = self.alone(vector) + row
        reflected = self.basis - jnp.outer(normal, matmul(normal, self.basis)) / normal[vector]
        return reflected * ~row[:, None]


class Subset(NamedTuple):
    """D columns, of which any may be zeros, with the response that they are to explain."""

    response: Response
    vectors: jax.Array  # (c + D, n): the response's basis, and what it leaves of the columns
    scale: jax.Array  # (D,): what the latter were divided by, to reach unit length
    slopes: jax.Array  # (D, c): of the columns on the response's basis
    span: Span  # of the vectors

    @classmethod
    def of(cls, response: Response, columns: jax.Array, resolution: float) -> Self:
        """For columns (D, n) of X, whose relative rounding is `resolution`."""
        left = adjusted(columns, response, resolution)
        standardised = divided(left.direction.T, jnp.sqrt(response.weights)).T
        vectors = jnp.concatenate([response.basis, standardised])
        slopes = matmul(columns, (response.basis * response.weights).T)
        span = Span.of(vectors, response.weights)
        return cls(response, vectors, left.length * left.unit, slopes, span)

    def fit(self, family: Family) -> Fit:
        """The model of greatest likelihood."""
        free, separable = maximum_likelihood(family, self.response._replace(basis=self.span.basis))
        return self._as_fit(family, free, separable)

    def finite_fit(self, family: Family) -> Fit:
        """Firth's model, for columns whose likelihood has no maximum."""
        free = firth(family, self.response._replace(basis=self.span.basis))
        return self._as_fit(family, free, jnp.array(True))

    def _as_fit(self, family: Family, free: jax.Array, separable: jax.Array) -> Fit:
        deviance = deviance_at(family, self.response, matmul(free, self.span.basis))
        given, standardised = jnp.split(matmul(free, self.span.mixing), [len(self.response.basis)])
        coef = divided(standardised[:, None], self.scale)[:, 0]
        free = given - matmul(coef, self.slopes)
        return Fit(free, coef, self.slopes[:, 0], deviance, separable)


def maximum_likelihood(family: Family, response: Response) -> tuple[jax.Array, jax.Array]:
    """The coefficients of the response's basis, and whether they grow without end."""
    if not family.least_squares:
        null = null_model(family, response)
        return null.free, null.diverging
    # A basis of nearly dependent columns is not quite orthonormal, which a second step makes up for.
    free = matmul(response.basis, response.weights * response.y)
    left = response.y - matmul(free, response.basis)
    return free + matmul(response.basis, response.weights * left), jnp.array(False)


def deviance_at(family: Family, response: Response, eta: jax.Array) -> jax.Array:
    """The mean deviance by which a criterion judges the predictor `eta`."""
    plain = 2 * response.loss(family, eta)
    return family.criterion_deviance(response.y, eta, response.weights, plain)
