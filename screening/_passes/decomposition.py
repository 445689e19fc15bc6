"""The decomposition of the smaller Gram matrix of a group of rows, and its leave-one-out errors."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening._core.errors import InputError
from screening._passes.factored import Dual, Primal
from screening._passes.far_rows import DOUBTFUL, FAR, farness
from screening._passes.lanes import Whitened
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, fetched
from screening._sources.gram import standardised_rows
from screening._sources.tiles import ColumnScales, Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.linalg.spectrum import Singular, Spectrum, spectrum_of_gram
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.penalised.ridge import (
    Unfitted,
    loo_sums,
    singular,
    unfitted,
    unfitted_in_full,
)

# For each value of an X that is decomposed whole; and what that may take, however small `memory` is.
UNSQUARED_BYTES = 64
LEAST_UNSQUARED_MEMORY = 2**28


class Decomposed(NamedTuple):
    """One group of rows. A fit's coordinates are s = along / (values + α). Arrays lead with (R,)."""

    spectrum: Spectrum
    along: np.ndarray  # (q, k)
    explained: np.ndarray  # (k, c): s times this is what X takes from the basis's coefficients
    offset: np.ndarray  # (k,): s times this is the columns' means times their coefficients
    columns: Primal | Dual
    unfitted: Unfitted | None = None  # if X was held whole; the spectrum then has its left vectors


class LeftOut(NamedTuple):
    """Sums over rows, for each replicate."""

    errors: AnyArray  # (q, L): of the squared leave-one-out errors
    weight: AnyArray  # of the rows that have one
    doubtful: AnyArray  # the number of rows whose leverage is nearly 1


def decomposed(group: Whitened) -> Decomposed:
    """Through the smaller Gram matrix, unless a far row has cost that its digits."""
    rows, columns = group.X.design.shape[-2:]
    found = _wide(group) if rows <= columns else _tall(group)
    values = found.spectrum.values * found.spectrum.kept
    sound = (values > DOUBTFUL * values.max(axis=1, keepdims=True)).sum(axis=1)
    free_rows = np.count_nonzero(group.X.weights, axis=1) - group.fixed.any(axis=2).sum(axis=1)
    doubted = sound < np.minimum(free_rows, columns)
    doubted |= ((group.fixed**2).sum(axis=1) > 1 - DOUBTFUL).any(axis=1)
    return _unsquared(group) if _needs_unsquared(group, doubted) else found


def with_loo_mse(
    group: Whitened, found: Decomposed, alphas: np.ndarray
) -> tuple[Decomposed, np.ndarray]:
    """The errors (R, q, L), after the decomposition that gave them, which a far value may change."""
    sums = _left_out(group, found, alphas)
    if _needs_unsquared(group, sums.doubtful > 0):
        found = _unsquared(group)
        sums = _left_out(group, found, alphas)
    return found, sums.errors / np.where(sums.weight > 0, sums.weight, np.nan)[:, None, None]


def _needs_unsquared(group: Whitened, doubted: np.ndarray) -> bool:
    far = farness(group, doubted)
    size = UNSQUARED_BYTES * group.X.weights.size * group.X.design.shape[-1]
    if size <= LEAST_UNSQUARED_MEMORY or group.X.resources.memory.fits(size):
        return far > FAR
    if far > 10 * FAR:
        raise InputError(
            f"some rows are so far from the rest (one column's spread is {far:.0e} times that of its "
            f"typical rows) that X must be decomposed whole; pass memory={size:.1e} or more, or "
            "correct those rows, which may hold a code for missing values"
        )
    return False


def _unsquared(group: Whitened) -> Decomposed:
    """From the singular values of X itself, which is held whole."""
    X = group.X
    replicates = X.first_replicate + np.arange(len(X.weights))
    every_column = np.tile(np.arange(X.design.shape[-1]), (len(replicates), 1))
    values = X.design._padded_columns(replicates, every_column)
    values = to_length(values, X.weights.shape[1])
    kernel = compiled(_singular, batched=True, scaling=X.scaling)
    found, rest, mean, gain, slopes = fetched(kernel(values, X.weights, group.fixed, group.y))
    kept = found.spectrum.kept[..., None]
    right = found.right * found.values[..., None] * kept
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    return Decomposed(
        found.spectrum,
        matmul(group.y, found.left.mT),
        matmul(right, slopes.mT),
        einsum("rkm,rm->rk", columns.vectors, mean),
        columns,
        rest,
    )


def _singular(
    x: jax.Array, weights: jax.Array, fixed: jax.Array, y: jax.Array, scaling: Scaling
) -> tuple[Singular, Unfitted, AnyArray, AnyArray, AnyArray]:
    values, mean, gain = standardise(x, weights, scaling, by_column=True)
    z = (values * jnp.sqrt(weights)).T
    found = singular(z, fixed)
    return found, unfitted_in_full(found, fixed, y), mean, gain, matmul(fixed, z)


def _wide(group: Whitened) -> Decomposed:
    gram = group.X.row_gram()
    spectrum = group.X.resources.run_vectorised(_projected_spectrum, gram.matrix, group.fixed)
    left = spectrum.vectors
    return Decomposed(
        spectrum,
        along=matmul(group.y, left.mT),
        explained=matmul(left, matmul(gram.matrix, group.fixed.mT)),
        offset=einsum("rkn,rn->rk", left, gram.offset),
        columns=Dual(left, group.X, gram.fingerprint),
    )


class Projected(NamedTuple):
    """The Gram matrix of what the basis leaves of a tall X, and X's products with the other vectors."""

    gram: np.ndarray  # (m, m)
    cross: np.ndarray  # (q, m): y times the standardised columns
    slopes: np.ndarray  # (c, m): of those columns on the basis
    squares: np.ndarray  # (m,): their sums of squares, before the basis took its part
    scales: ColumnScales


def projected_gram(group: Whitened) -> Projected:
    sums = group.X.column_gram(np.concatenate([group.fixed, group.y], axis=1))
    slopes, cross = np.split(sums.cross, [group.fixed.shape[1]], axis=1)
    gram = sums.matrix - matmul(slopes.mT, slopes)
    return Projected(gram, cross, slopes, sums.matrix.diagonal(0, 1, 2), sums.scales)


def _tall(group: Whitened) -> Decomposed:
    gram, cross, slopes, squares, (mean, gain) = projected_gram(group)
    spectrum = group.X.resources.run_vectorised(spectrum_of_gram, gram, squares.sum(axis=1))
    root = np.sqrt(spectrum.values)
    right = spectrum.vectors * root[..., None]
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    return Decomposed(
        spectrum,
        along=matmul(cross, spectrum.vectors.mT) / root[:, None],
        explained=matmul(right, slopes.mT),
        offset=einsum("rkm,rm->rk", columns.vectors, mean),
        columns=columns,
    )


def _left_out(group: Whitened, found: Decomposed, alphas: np.ndarray) -> LeftOut:
    X = group.X
    values, vectors, _ = found.spectrum
    shared = values, found.along, alphas
    none_doubtful = np.zeros(len(X.weights))
    if found.unfitted is not None:
        sums = fetched(compiled(_sums, batched=True)(vectors, *shared, found.unfitted, X.weights))
        return sums._replace(doubtful=none_doubtful)
    primal = found.columns.primal
    if primal is None:
        sums = X.resources.run_vectorised(_loo, vectors, group.fixed, group.y, X.weights, *shared)
        # Every row of a wide X has leverage 1, so that is no sign of a far one.
        return sums._replace(doubtful=none_doubtful)
    to_left = vectors / np.sqrt(values)[..., None]
    on_basis = matmul(to_left, primal.slopes.mT)
    scales = ColumnScales(primal.mean, primal.gain)

    def terms(tile: Tile) -> LeftOut:
        z = standardised_rows(tile, X.weights, scales, X.scaling)
        by_row = (tile.of_lines(array) for array in (group.fixed, group.y, X.weights))
        whole = (tile.of_replicates(array) for array in (on_basis, *shared))
        product = z.deferred_times(tile.of_replicates(to_left))
        return compiled(_loo_of_rows, batched=True)(product, *by_row, *whole)

    return X.summed(Axis.ROWS, terms, "leaving rows out", outputs=values.shape[1])


def _projected_spectrum(matrix: jax.Array, fixed: jax.Array) -> Spectrum:
    half = matrix - matmul(fixed.T, matmul(fixed, matrix))
    return spectrum_of_gram(half - matmul(matmul(half, fixed.T), fixed), jnp.trace(matrix))


def _sums(
    left: jax.Array,
    values: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
    rest: Unfitted,
    weights: jax.Array,
) -> LeftOut:
    errors = loo_sums(left, values, along, alphas, rest)
    return LeftOut(errors, (weights * rest.defined).sum(), (rest.spare < DOUBTFUL).sum())


def _loo(
    left: jax.Array,
    fixed: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    values: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
) -> LeftOut:
    return _sums(left, values, along, alphas, unfitted(left, fixed, y, along), weights)


def _loo_of_rows(
    product: Callable[[], jax.Array],
    fixed: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    on_basis: jax.Array,
    values: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
) -> LeftOut:
    """`product` gives the left singular vectors on these rows, with their part `on_basis` still in."""
    return _loo(product() - matmul(on_basis, fixed), fixed, y, weights, values, along, alphas)
