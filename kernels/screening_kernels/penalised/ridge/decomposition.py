"""The three ways to decompose Z: by the Gram matrix of its rows, of its columns, or by Z itself.

Z is X, standardised and times the roots of the weights. With eigenvalues `values`, a fit's
*coordinates* are along / (values + α), and everything else about it is linear in those. The Gram
matrices may be NumPy's, and are then decomposed with no compiling.
"""

from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.spectrum import (
    Singular,
    Spectrum,
    singular_of_factor,
    spectrum_of_gram,
)
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.ridge.leave_one_out import (
    DOUBTFUL,
    LeftOut,
    Unfitted,
    left_out,
    unfitted,
    unfitted_in_full,
)
from screening_kernels.scan.grams import ColumnGram, ColumnScales, RowGram, standardised_columns


class Sample(NamedTuple):
    """The rows of a fit. Vectors are times the roots of the weights."""

    weights: AnyArray  # (n,), which sum to 1
    fixed: AnyArray  # (c, n): the unpenalised columns, as orthonormal rows or zeros
    y: AnyArray  # (q, n): what those leave of the responses


class Factors(NamedTuple):
    """A fit's coordinates times `vectors` are its coefficients on Z, or else its dual ones."""

    values: AnyArray  # (k,)
    along: AnyArray  # (q, k)
    vectors: AnyArray  # (k, m), or for the dual (k, n)
    scales: ColumnScales | None  # None for the dual, which needs X again
    fingerprint: AnyArray  # of that X, or else None


class Decomposed(NamedTuple):
    factors: Factors
    kept: AnyArray  # (k,): which directions count
    noise: AnyArray  # what an eigenvalue had to exceed
    explained: AnyArray  # (k, c): the coordinates times this are what X takes from `fixed`'s share
    offset: AnyArray  # (k,): and times this, the columns' means times their coefficients
    doubted: AnyArray  # whether a far row may have cost a Gram matrix its digits
    size: AnyArray  # of X's values, roughly, or NaN if their squares are not finite


@jax.custom_jvp
def undifferentiated(matrix: jax.Array) -> jax.Array:
    """A matrix to decompose. Its vectors have no derivative where two eigenvalues are equal."""
    return matrix


@undifferentiated.defjvp
def _refuse(primals: object, tangents: object) -> NoReturn:
    raise NotImplementedError(
        "only ridge_path and holp have a derivative in X, and only a first one; "
        "if none is wanted, pass jax.lax.stop_gradient(X)"
    )


def of_row_gram(gram: RowGram, sample: Sample) -> Decomposed:
    """For a wide X."""
    xp = gram.matrix.__array_namespace__()
    fixed = sample.fixed
    with_fixed = matmul(fixed, gram.matrix)
    half = gram.matrix - matmul(fixed.T, with_fixed)
    matrix = half - matmul(matmul(half, fixed.T), fixed)
    trace = gram.matrix.trace()
    spectrum = _spectrum(matrix, trace)
    left = spectrum.vectors
    # The fingerprint is linear in X, so it outlasts the squares.
    size = abs(gram.fingerprint[:-2]).max()
    return Decomposed(
        Factors(spectrum.values, matmul(sample.y, left.T), left, None, gram.fingerprint),
        spectrum.kept,
        spectrum.noise,
        explained=matmul(left, with_fixed.T),
        offset=dots(left, gram.offset),
        doubted=_is_doubted(spectrum, sample, len(left)),
        size=xp.where(xp.isfinite(trace), size, np.nan),
    )


def projected(gram: ColumnGram, count: int) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The Gram matrix of what `count` unpenalised columns leave of Z, and Z's products with y and them.

    Those columns must have come first among the vectors that Z was multiplied by.
    """
    slopes = gram.cross[..., :count, :]
    return gram.matrix - matmul(slopes.mT, slopes), gram.cross[..., count:, :], slopes


def of_column_gram(gram: ColumnGram, sample: Sample) -> Decomposed:
    """For a tall X, which was multiplied by `fixed` and then by y."""
    xp = gram.matrix.__array_namespace__()
    matrix, cross, slopes = projected(gram, len(sample.fixed))
    squares = gram.matrix.diagonal()
    spectrum = _spectrum(matrix, squares.sum())
    root = xp.sqrt(spectrum.values)
    return _primal(
        spectrum,
        matmul(cross, spectrum.vectors.T) / root,
        spectrum.vectors * root[:, None],
        slopes,
        gram.scales,
        doubted=_is_doubted(spectrum, sample, (squares > 0).sum()),
        size=xp.where(xp.isfinite(squares.sum()), gram.deviation.max(), np.nan),
    )


def of_matrix(
    x: jax.Array, sample: Sample, scaling: Scaling
) -> tuple[Decomposed, jax.Array, Unfitted]:
    """From the singular values of Z itself. The left vectors (k, n) come too, and what they leave."""
    z, scales = standardised_columns(x, sample.weights, scaling)
    found = singular(z, sample.fixed)
    right = found.right * (found.values * found.spectrum.kept)[:, None]
    along = matmul(sample.y, found.left.T)
    slopes = matmul(sample.fixed, z)
    size = jnp.abs(z).max()
    decomposed = _primal(found.spectrum, along, right, slopes, scales, jnp.array(False), size)
    return decomposed, found.left, unfitted_in_full(found, sample.fixed, sample.y)


def singular(Z: jax.Array, fixed: jax.Array) -> Singular:
    """Of what the orthonormal `fixed` (c, n) leaves of Z (n, m)."""
    Z = undifferentiated(Z)
    slopes = matmul(fixed, Z)
    found = singular_of_factor(Z - matmul(fixed.T, slopes), removed=jnp.linalg.norm(slopes))
    # The vectors of small values lean towards `fixed`, by the rounding of the largest.
    return found._replace(left=found.left - matmul(matmul(found.left, fixed.T), fixed))


def to_left_vectors(found: Decomposed) -> AnyArray:
    """(k, m): a tall Z times these gives its left vectors, with their part along `fixed` still in."""
    return found.factors.vectors / found.factors.values[..., None]


def left_out_of_rows(
    product: AnyArray, rows: Sample, found: Decomposed, alphas: AnyArray
) -> LeftOut:
    """For some rows of a tall Z, whose `product` with `to_left_vectors` is (k, rows)."""
    values, along, *_ = found.factors
    left = product - matmul(found.explained / values[:, None], rows.fixed)
    rest = unfitted(left, rows.fixed, rows.y, along)
    return left_out(left, values, along, alphas, rest, rows.weights)


def _spectrum(matrix: AnyArray, trace: AnyArray) -> Spectrum:
    """LAPACK is never shown a NaN, which the result's `size` reports."""
    if isinstance(matrix, np.ndarray):
        return spectrum_of_gram(matrix if np.isfinite(trace) else np.zeros_like(matrix), trace)
    return spectrum_of_gram(jnp.where(jnp.isfinite(trace), undifferentiated(matrix), 0), trace)


def _primal(
    spectrum: Spectrum,
    along: AnyArray,
    right: AnyArray,
    slopes: AnyArray,
    scales: ColumnScales,
    doubted: AnyArray,
    size: AnyArray,
) -> Decomposed:
    factors = Factors(spectrum.values, along, right, scales, None)
    offset = dots(right, scales.mean * scales.gain)
    explained = matmul(right, slopes.T)
    return Decomposed(factors, spectrum.kept, spectrum.noise, explained, offset, doubted, size)


def _is_doubted(spectrum: Spectrum, sample: Sample, most_rank: AnyArray) -> AnyArray:
    """Whether a direction is weaker than it need be, or the unpenalised columns nearly fit a row."""
    values = spectrum.values * spectrum.kept
    sound = (values > DOUBTFUL * values.max()).sum()
    free_rows = (sample.weights > 0).sum() - sample.fixed.any(axis=1).sum()
    leverage = (sample.fixed**2).sum(axis=0)
    return ((sound < free_rows) & (sound < most_rank)) | (leverage > 1 - DOUBTFUL).any()
