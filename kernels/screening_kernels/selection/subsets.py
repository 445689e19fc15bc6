"""Unpenalised fits to a few columns, beside the intercept and the covariates, in NumPy or JAX."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import lapack

from screening_kernels.linalg.decompositions import inverse_cholesky
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.pytree import pytree, static
from screening_kernels.linalg.row_groups import divided
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.firth import firth
from screening_kernels.penalised.glm import Response, null_model
from screening_kernels.selection import lists

T = TypeVar("T")

# In NumPy a subset has this many slots, or twice or four times as many, and so on, as it needs.
LEAST_SLOTS = 16


def inline(kernel: Callable[..., T], *arguments: object) -> T:
    """Call a kernel as a part of the program that is being traced."""
    return kernel(*arguments)


class Optimum(NamedTuple):
    """The model of greatest likelihood on a basis."""

    free: AnyArray  # the coefficients of the basis
    separable: AnyArray  # whether they grow without end, as the likelihood has no maximum
    deviance: AnyArray  # its weighted mean over the rows, allowing for overdispersion
    residual: AnyArray  # (n,)
    variance: AnyArray  # (n,): of each residual, if the family is right


@pytree
class Fitter:
    """How models are fitted. Arrays may be NumPy's if `launch` compiles a kernel and returns those."""

    family: Family
    launch: Callable = static()  # calls the kernels that only JAX can run, as `inline` does

    def optimum(self, response: Response) -> Optimum:
        """The fit of a response to its own basis."""
        if not self.family.least_squares:
            return self.launch(_newton_optimum, self.family, response)
        y, weights, basis = response
        # A basis of nearly dependent columns is not quite orthonormal, which a second step makes up for.
        free = matmul(basis, weights * y)
        free += matmul(basis, weights * (y - matmul(free, basis)))
        residual = (y - matmul(free, basis)) * (weights > 0)
        never = y.__array_namespace__().asarray(False)
        return Optimum(free, never, dots(weights * residual, residual), residual, weights > 0)


def _newton_optimum(family: Family, response: Response) -> Optimum:
    null = null_model(family, response)
    eta = matmul(null.free, response.basis)
    deviance = family.criterion_deviance(response.y, eta, response.weights, 2 * null.loss)
    moments = response.residual(family, eta), response.curvature(family, eta)
    return Optimum(null.free, null.diverging, deviance, *moments)


class Span(NamedTuple):
    """A basis of k vectors, as Gram and Schmidt would make it. A vector of zeros gives a row of zeros."""

    basis: AnyArray  # (k, n), orthonormal under the weights
    mixing: AnyArray  # (k, k): the rows of the basis as combinations of the vectors

    @classmethod
    def of(cls, vectors: AnyArray, weights: AnyArray) -> Self:
        """For vectors (k, n) that are independent or zero."""
        xp = vectors.__array_namespace__()
        gram = matmul(vectors * weights, vectors.T)
        squares = xp.diagonal(gram)
        # The slight ridge keeps the factor real if weights have made the vectors nearly dependent.
        gram += xp.diag(xp.where(squares > 0, len(gram) * np.finfo(gram.dtype).eps * squares, 1))
        if xp is np:
            mixing = lapack.dtrtri(lapack.dpotrf(gram, lower=True)[0], lower=True)[0]
        else:
            mixing = inverse_cholesky(gram)
        return cls(matmul(mixing, vectors), mixing)

    def alone(self, vector: AnyArray) -> AnyArray:
        """(k,): the unit combination of the basis that only this one of the vectors brings."""
        dual = self.mixing[:, vector]
        return dual / dots(dual, dual) ** 0.5

    def without(self, vector: AnyArray) -> AnyArray:
        """(k, n): a basis of the other vectors. A reflection moves what this one brings to its row."""
        row = np.arange(len(self.basis)) == vector
        normal = self.alone(vector) + row
        along = matmul(normal, self.basis) / normal[vector]
        return (self.basis - normal[:, None] * along) * ~row[:, None]


class Fit(NamedTuple):
    """A model of up to D columns."""

    free: AnyArray  # (c,): the coefficients of the response's basis
    coef: AnyArray  # (D,)
    mean: AnyArray  # (D,): of the columns
    deviance: AnyArray
    separable: AnyArray


class Subset(NamedTuple):
    """Some columns of X in S slots, with the response that they are to explain."""

    response: Response
    vectors: AnyArray  # (c + S, n): the response's basis, and what it leaves of the columns
    scale: AnyArray  # (S,): what the latter were divided by, to lie within [-1, 1]
    slopes: AnyArray  # (S, c): of the columns on the response's basis
    span: Span  # of the vectors
    capacity: int  # D

    @classmethod
    def of(cls, response: Response, values: AnyArray, members: AnyArray) -> Self:
        """For the columns at the places `members` (D,) of `values` (W, n). A slot of -1 is empty.

        The response's basis starts with the intercept, and must not explain any of the columns.
        """
        xp = values.__array_namespace__()
        slots = len(members)
        if xp is np:
            last = int(np.flatnonzero(members >= 0).max(initial=0))
            slots = min(max(1 << last.bit_length(), LEAST_SLOTS), slots)
        columns = lists.taken(values, lists.widened(members, slots), 0)
        _, weights, basis = response
        # Shifted by one of its values, a column loses no digits to its offset.
        shift = columns[:, xp.argmax(weights), None]
        columns = columns - shift
        slopes = matmul(columns, (basis * weights).T)
        columns -= matmul(slopes, basis)
        columns *= weights > 0
        scale = xp.abs(columns).max(axis=1)
        vectors = xp.concatenate([basis, divided(columns, scale)])
        slopes += shift * (np.arange(len(basis)) == 0)
        return cls(response, vectors, scale, slopes, Span.of(vectors, weights), len(members))

    @property
    def spanned(self) -> Response:
        """The response, with the columns in its basis."""
        return self.response._replace(basis=self.span.basis)

    def fit(self, fitter: Fitter) -> Fit:
        """The model of greatest likelihood."""
        optimum = fitter.optimum(self.spanned)
        mean = lists.widened(self.slopes[:, 0], self.capacity, 0)
        return Fit(*self._unmixed(optimum.free), mean, optimum.deviance, optimum.separable)

    def finite_fit(self, fitter: Fitter, fit: Fit) -> Fit:
        """A separable `fit`, with Firth's coefficients in place of its own."""
        free, coef = self._unmixed(fitter.launch(firth, fitter.family, self.spanned))
        return fit._replace(free=free, coef=coef)

    def _unmixed(self, coefficients: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Coefficients of the span's basis, as those of the response's basis and of the columns."""
        given = len(self.response.basis)
        standardised = matmul(coefficients, self.span.mixing)
        coef = divided(standardised[given:, None], self.scale)[:, 0]
        free = standardised[:given] - matmul(coef, self.slopes)
        return free, lists.widened(coef, self.capacity, 0)
