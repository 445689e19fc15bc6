"""The decomposition of the smaller Gram matrix of a group of rows, and its leave-one-out errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening._core.errors import InputError
from screening._passes.factored import Dual, Primal
from screening._passes.far_rows import DOUBTFUL, FAR, farness
from screening._passes.float64 import Tile, cut_like, of_tile
from screening._passes.lanes import Whitened
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, fetched
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.penalised.ridge import (
    Singular,
    Spectrum,
    Unfitted,
    loo_sums,
    singular,
    spectrum,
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
    values = found.spectrum.values * found.spectrum.vectors.any(axis=2)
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
    everything = slice(0, X.design.shape[-1])
    values = np.stack([X.columns(replicate, everything) for replicate in range(len(X.weights))])
    values = to_length(values, X.weights.shape[1])
    kernel = compiled(_singular, batched=True, scaling=X.scaling)
    found, rest, mean, gain, slopes = fetched(kernel(values, X.weights, group.fixed, group.y))
    kept = found.left.any(axis=2)[..., None]
    right = found.right * found.values[..., None] * kept
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    return Decomposed(
        Spectrum(found.values**2, found.left, found.noise**2),
        matmul(group.y, found.left.mT),
        matmul(right, slopes.mT),
        einsum("rkm,rm->rk", columns.vectors, mean),
        columns,
        rest,
    )


def _singular(
    x: jax.Array, weights: jax.Array, fixed: jax.Array, y: jax.Array, scaling: Scaling
) -> tuple[Singular, Unfitted, jax.Array, jax.Array, jax.Array]:
    values, mean, gain = standardise(x, weights, scaling, by_column=True)
    z = (values * jnp.sqrt(weights)).T
    found = singular(z, fixed)
    return found, unfitted_in_full(found, fixed, y), mean, gain, matmul(fixed, z)


def _over_replicates(kernel: Any, group: Whitened, *arrays: Any) -> Any:
    return group.X.resources.run_vectorised(kernel, *arrays)


def _wide(group: Whitened) -> Decomposed:
    sums = group.X.row_sums()
    found = _over_replicates(_projected_spectrum, group, sums.gram, group.fixed)
    left = found.vectors
    explained = matmul(left, matmul(sums.gram, group.fixed.mT))
    columns = Dual(left, group.X, sums.fingerprint)
    return Decomposed(
        found, matmul(group.y, left.mT), explained, einsum("rkn,rn->rk", left, sums.offset), columns
    )


def _tall(group: Whitened) -> Decomposed:
    mean, gain = group.X.column_statistics()
    sums = group.X.column_sums(mean, gain, np.concatenate([group.fixed, group.y], axis=1))
    slopes, cross = np.split(sums.cross, [group.fixed.shape[1]], axis=1)
    found = _over_replicates(
        spectrum, group, sums.gram - matmul(slopes.mT, slopes), sums.gram.trace(0, 1, 2)
    )
    root = np.sqrt(found.values)
    right = found.vectors * root[..., None]
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    along = matmul(cross, found.vectors.mT) / root[:, None]
    return Decomposed(
        found, along, matmul(right, slopes.mT), einsum("rkm,rm->rk", columns.vectors, mean), columns
    )


def _left_out(group: Whitened, found: Decomposed, alphas: np.ndarray) -> LeftOut:
    values, vectors, _ = found.spectrum
    weights = group.X.weights
    shared = values, found.along, alphas
    if found.unfitted is not None:
        program = compiled(_sums, batched=True)
        sums = fetched(program(vectors, *shared, found.unfitted, weights))
        return sums._replace(doubtful=np.zeros(len(weights)))
    columns = found.columns
    if isinstance(columns, Dual):
        sums = _over_replicates(_loo, group, vectors, group.fixed, group.y, weights, *shared)
        # Every row of a wide X has leverage 1, so that is no sign of a far one.
        return sums._replace(doubtful=np.zeros(len(weights)))
    to_left = vectors / np.sqrt(values)[..., None]

    def terms(tile: Tile) -> LeftOut:
        z = group.X.rows_of(tile, columns.mean, columns.gain)
        by_row = (cut_like(a, tile) for a in (group.fixed, group.y, weights))
        whole = (of_tile(a, tile) for a in (to_left, columns.slopes, *shared))
        return compiled(_loo_of_rows)(z, *by_row, *whole)

    return group.X.summed(1, terms, "leaving rows out")


def _projected_spectrum(matrix: jax.Array, fixed: jax.Array) -> Spectrum:
    half = matrix - matmul(fixed.T, matmul(fixed, matrix))
    return spectrum(half - matmul(matmul(half, fixed.T), fixed), jnp.trace(matrix))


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
    z: jax.Array,
    fixed: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    to_left: jax.Array,
    slopes: jax.Array,
    values: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
) -> LeftOut:
    left = einsum("rkm,rnm->rkn", to_left, z - matmul(fixed.mT, slopes))
    return jax.vmap(_loo)(left, fixed, y, weights, values, along, alphas)
