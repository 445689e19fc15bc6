"""OPG and refined MAVE (Xia, Tong, Li and Zhu 2002), on whitened columns and centred responses.

A basis is orthonormal rows (width, p), in order of importance. Its first k rows are in use, and k is
traced, so that one compiled pass serves every dimension. Redundant columns are zeros.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import eigh
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.basis_step import (
    SOLVERS,
    IndexLoss,
    Quadratic,
    index_loss,
    outer_slopes,
)
from screening_kernels.reduction.local import (
    Anchors,
    Sample,
    neighbourhoods,
    over_anchors,
    steady_planes,
    usual_bandwidth,
)
from screening_kernels.reduction.smoothing import left_out_errors

TOLERANCE = 1e-4
MOST_PASSES = 200
LONGEST_STEP = 4.0
# As multiples of the usual bandwidth.
TRIED_BANDWIDTHS = (0.7, 1.1, 1.8, 3.5)
# Errors below this share of the response's deviation tell no two dimensions apart.
EXACT_FIT = 1e-4


def _orthonormal(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gram-Schmidt, and the factor that undoes it. Rows of zeros stay."""
    factor = jnp.linalg.cholesky(matmul(rows, rows.T) + jnp.diag(~rows.any(axis=1)))
    return jax.scipy.linalg.solve_triangular(factor, rows, lower=True), factor


def _indices(sample: Sample, basis: jax.Array, k: AnyArray) -> tuple[jax.Array, jax.Array]:
    index = matmul(basis * (jnp.arange(len(basis)) < k)[:, None], sample.x)
    return index, usual_bandwidth(sample.present.sum(), k).astype(index.dtype)


def opg_pass(sample: Sample, anchors: Anchors, basis: jax.Array, k: AnyArray) -> jax.Array:
    """The principal directions of the local slopes on all the columns."""
    z, _, present = sample
    index, h = _indices(sample, basis, k)

    def outer(tile: Anchors) -> tuple[jax.Array, None]:
        fits = steady_planes(sample, neighbourhoods(index, index[:, tile.rows], present > 0, k)(h))
        slope = fits.slope * tile.weight
        return einsum("kqa,lqa->kl", slope, slope), None

    total = over_anchors(outer, anchors, z.shape[1])[0]
    return _ordered(total, z.any(axis=1))[: len(basis)]


def _ordered(importance: jax.Array, used: jax.Array) -> jax.Array:
    """Eigenvectors as rows, the largest first, and last those of the coordinates not `used`."""
    last = (1 + jnp.arange(len(used))) * ~used * (1 + jnp.trace(importance))
    return eigh(importance - jnp.diag(last))[1].T[::-1]


def mave_pass(
    sample: Sample, anchors: Anchors, basis: jax.Array, k: AnyArray, solver: str
) -> jax.Array:
    """Fit planes on the indices, and then the basis that suits those planes best."""
    z, y, present = sample
    index, h = _indices(sample, basis, k)

    def terms(tile: Anchors) -> tuple[IndexLoss, tuple[jax.Array, jax.Array]]:
        weights = neighbourhoods(index, index[:, tile.rows], present > 0, k)(h)
        fits = steady_planes(sample._replace(x=index), weights)
        means = einsum("pn,an->pa", z, weights) / jnp.maximum(fits.mass, 1)
        return index_loss(fits, weights, tile.weight, index, y), (
            means,
            -outer_slopes(fits) * tile.weight,
        )

    by_row, by_anchor = over_anchors(terms, anchors, z.shape[1])
    means, at_means = by_anchor
    importance = by_row.curvature.sum(axis=2)
    loss = Quadratic(
        einsum("dn,pn->dp", by_row.negative_gradient, z),
        jnp.concatenate([z, means], axis=1),
        jnp.concatenate([by_row.curvature, at_means], axis=2),
        1e-5 * jnp.trace(importance) + jnp.finfo(z.dtype).tiny ** 0.5,
    )
    move = jnp.nan_to_num(SOLVERS[solver](loss))
    # Rows that are not in use make way, so that the span of those in use is free to turn.
    used = jnp.arange(len(basis)) < k
    moved = (basis + move - matmul(matmul(move, basis.T) * used, basis)) * used[:, None]
    orthonormal, factor = _orthonormal(moved)
    return matmul(_ordered(matmul(factor.T, matmul(importance, factor)), used), orthonormal)


def one_pass(
    sample: Sample, anchors: Anchors, basis: jax.Array, k: AnyArray, solver: str | None
) -> jax.Array:
    """One pass of MAVE, or of OPG if there is no solver."""
    return (
        opg_pass(sample, anchors, basis, k)
        if solver is None
        else mave_pass(sample, anchors, basis, k, solver)
    )


class _Descent(NamedTuple):
    basis: jax.Array
    ends: jax.Array  # the bases that the dimensions so far ended with


def descend(
    sample: Sample,
    anchors: Anchors,
    basis: jax.Array,
    passes: jax.Array,
    kept: int,
    solver: str | None,
) -> jax.Array:
    """Make `passes[k]` passes in each dimension k, from the highest down.

    Returns (kept + 1, kept, p): the leading rows of the basis that each dimension up to `kept` ends with.
    """

    def stage(i: jax.Array, state: _Descent) -> _Descent:
        k = len(passes) - 1 - i
        basis = lax.fori_loop(
            0, passes[k], lambda _, b: one_pass(sample, anchors, b, k, solver), state.basis
        )
        return _Descent(basis, state.ends.at[k].set(basis[:kept], mode="drop"))

    ends = jnp.zeros((kept + 1, kept, basis.shape[1]), basis.dtype)
    return lax.fori_loop(0, len(passes), stage, _Descent(basis, ends)).ends


class _Refinement(NamedTuple):
    passes: int | jax.Array
    basis: jax.Array
    move: jax.Array  # (p, p): the change in the projector that the last pass proposed
    step_length: jax.Array  # the multiple of that change which was taken
    move_size: jax.Array


def refine(
    sample: Sample, anchors: Anchors, basis: jax.Array, solver: str | None
) -> tuple[jax.Array, jax.Array]:
    """Make passes until the projector settles. Returns the basis, and whether it did."""

    def step(state: _Refinement) -> _Refinement:
        passes, old, last, length, _ = state
        new = one_pass(sample, anchors, old, len(old), solver)
        move = matmul(new.T, new) - matmul(old.T, old)
        # The weights change with the basis, so passes may swing to and fro, or else creep.
        agreement = (move * last).sum() / jnp.maximum((last**2).sum(), jnp.finfo(move.dtype).tiny)
        length = jnp.clip(length / jnp.maximum(1 - agreement, 0.67), 0.05, LONGEST_STEP)
        aligned = matmul(matmul(new, old.T), old)
        moved = _orthonormal(aligned + length * (new - aligned))[0]
        size = jnp.linalg.norm(move)
        return _Refinement(passes + 1, jnp.where(size > TOLERANCE, moved, new), move, length, size)

    zero = jnp.zeros((basis.shape[1],) * 2, basis.dtype)
    start = _Refinement(
        0, basis, zero, jnp.ones((), basis.dtype), jnp.full((), jnp.inf, basis.dtype)
    )
    end = lax.while_loop(
        lambda state: (state.passes < MOST_PASSES) & (state.move_size > TOLERANCE), step, start
    )
    return end.basis, end.move_size <= TOLERANCE


def log_error(sample: Sample, anchors: Anchors, k: AnyArray) -> jax.Array:
    """Twice the log of the mean leave-one-out error on k indices."""
    bandwidths = usual_bandwidth(sample.present.sum(), k) * jnp.array(TRIED_BANDWIDTHS)
    errors = left_out_errors(sample, anchors, k, bandwidths)
    count = anchors.weight.sum()
    error = jnp.linalg.norm(errors, axis=1).sum(axis=1).min() / count
    return 2 * jnp.log(error + EXACT_FIT)


class _DimensionSearch(NamedTuple):
    k: jax.Array  # the next dimension to try
    criteria: jax.Array


def dimension_criteria(
    sample: Sample, anchors: Anchors, ends: jax.Array, most: AnyArray, optimism: AnyArray
) -> jax.Array:
    """`log_error` in each dimension from 0, with a penalty of `optimism` / n for each parameter.

    That stands in for refitting the basis without each row. On many rows, a direction must still
    gain about half a standard error. The search ends at `most`, or two
    dimensions past the best, and those not tried are infinite.
    """
    n = sample.present.sum()
    columns = sample.x.any(axis=1).sum()

    def attempt(state: _DimensionSearch) -> _DimensionSearch:
        k, criteria = state
        error = log_error(sample._replace(x=_indices(sample, ends[k], k)[0]), anchors, k)
        penalty = optimism * k * (columns - (k - 1) / 2) / n
        penalty = jnp.maximum(penalty, 0.5 * k / jnp.sqrt(anchors.weight.sum()))
        return _DimensionSearch(k + 1, criteria.at[k].set(error + penalty))

    def unfinished(state: _DimensionSearch) -> jax.Array:
        return state.k <= jnp.minimum(most, state.criteria.argmin() + 2)

    start = _DimensionSearch(jnp.asarray(0), jnp.full(len(ends), jnp.inf))
    return lax.while_loop(unfinished, attempt, start).criteria
