"""OPG and refined MAVE (Xia, Tong, Li and Zhu 2002), on whitened columns and centred responses.

A basis is orthonormal rows (width, p), in order of importance. Its first k rows are in use, and k is
traced, so that one compiled pass serves every dimension. Redundant columns are zeros.
`lock_step` is as in `loops.iterate`. `bins` is 0 for the rows themselves, or else what `fine_bins`
gave for MAVE or `coarse_bins` for OPG.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from screening_kernels.linalg.decompositions import eigh
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.basis_step import PlaneSums, Quadratic, best_move, outer_slopes
from screening_kernels.reduction.bins import Points, Runs, fine_bins, points_of
from screening_kernels.reduction.local import Anchors, Sample, over_anchors, usual_bandwidth
from screening_kernels.reduction.loops import iterate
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


def _in_use(basis: jax.Array, k: AnyArray) -> jax.Array:
    return basis * (jnp.arange(len(basis)) < k)[:, None]


def _indices(sample: Sample, basis: jax.Array, k: AnyArray) -> tuple[jax.Array, jax.Array]:
    index = matmul(_in_use(basis, k), sample.x)
    return index, usual_bandwidth(sample.present.sum(), k).astype(index.dtype)


def opg_pass(
    sample: Sample, anchors: Anchors, basis: jax.Array, k: AnyArray, bins: int
) -> jax.Array:
    """The principal directions of the local slopes on all the columns."""
    z, _, present = sample
    index, h = _indices(sample, basis, k)
    points = Runs(sample, _in_use(basis, k), k, bins) if bins else Points(index, present)
    planes = points.steady_planes(sample)

    def outer(tile: Anchors) -> tuple[jax.Array, None]:
        fits = planes(points.neighbourhoods(points.at(tile.rows), k)(h))
        slope = fits.slope * tile.weight
        return einsum("kqa,lqa->kl", slope, slope), None

    total = over_anchors(outer, anchors, len(points.counts))[0]
    return _ordered(total, z.any(axis=1))[: len(basis)]


def _ordered(importance: jax.Array, used: jax.Array) -> jax.Array:
    """Eigenvectors as rows, the largest first, and last those of the coordinates not `used`."""
    last = (1 + jnp.arange(len(used))) * ~used * (1 + jnp.trace(importance))
    return eigh(importance - jnp.diag(last))[1].T[::-1]


def mave_pass(
    sample: Sample,
    anchors: Anchors,
    basis: jax.Array,
    k: AnyArray,
    solver: str,
    lock_step: bool,
    bins: int,
) -> jax.Array:
    """Fit planes on the indices, and then the basis that suits those planes best."""
    z, y, present = sample
    index, h = _indices(sample, basis, k)
    points = points_of(index, present, bins)
    planes = points.steady_planes(sample._replace(x=index))
    totals = points.totals(z)

    def terms(tile: Anchors) -> tuple[PlaneSums, tuple[jax.Array, jax.Array]]:
        weights = points.neighbourhoods(points.at(tile.rows), k)(h)
        fits = planes(weights)
        means = einsum("pn,an->pa", totals, weights) / jnp.maximum(fits.mass, 1)
        return PlaneSums.of(fits, weights, tile.weight), (means, -outer_slopes(fits) * tile.weight)

    sums, by_anchor = over_anchors(terms, anchors, len(points.counts))
    means, at_means = by_anchor
    by_row = sums.loss(points, index, y)
    importance = by_row.curvature.sum(axis=2)
    loss = Quadratic(
        einsum("dn,pn->dp", by_row.negative_gradient, z),
        jnp.concatenate([z, means], axis=1),
        jnp.concatenate([by_row.curvature, at_means], axis=2),
        1e-5 * jnp.trace(importance) + jnp.finfo(z.dtype).tiny ** 0.5,
    )
    move = jnp.nan_to_num(best_move(loss, solver, lock_step))
    # Rows that are not in use make way, so that the span of those in use is free to turn.
    used = jnp.arange(len(basis)) < k
    moved = (basis + move - matmul(matmul(move, basis.T) * used, basis)) * used[:, None]
    orthonormal, factor = _orthonormal(moved)
    return matmul(_ordered(matmul(factor.T, matmul(importance, factor)), used), orthonormal)


def one_pass(
    sample: Sample,
    anchors: Anchors,
    basis: jax.Array,
    k: AnyArray,
    solver: str | None,
    lock_step: bool = False,
    bins: int = 0,
) -> jax.Array:
    """One pass of MAVE, or of OPG if there is no solver."""
    if solver is None:
        return opg_pass(sample, anchors, basis, k, bins)
    return mave_pass(sample, anchors, basis, k, solver, lock_step, bins)


class _Descent(NamedTuple):
    passes: int | jax.Array
    basis: jax.Array
    ends: jax.Array  # for each dimension, the latest basis of that dimension or a higher one


def descend(
    sample: Sample,
    anchors: Anchors,
    basis: jax.Array,
    dims: jax.Array,
    kept: int,
    solver: str | None,
    lock_step: bool,
    bins: int,
) -> jax.Array:
    """Make a pass in each of the falling dimensions `dims`, which may be followed by zeros.

    Returns (kept + 1, kept, p): the leading rows of the basis that each dimension up to `kept` ends with.
    """

    def step(state: _Descent) -> _Descent:
        k = dims[state.passes]
        basis = one_pass(sample, anchors, state.basis, k, solver, lock_step, bins)
        reached = jnp.arange(kept + 1)[:, None, None] <= k
        return _Descent(state.passes + 1, basis, jnp.where(reached, basis[:kept], state.ends))

    count = jnp.count_nonzero(dims)
    start = _Descent(0, basis, jnp.tile(basis[:kept], (kept + 1, 1, 1)))
    return iterate(lambda state: state.passes < count, step, start, lock_step, len(dims)).ends


class _Refinement(NamedTuple):
    passes: int | jax.Array
    basis: jax.Array
    move: jax.Array  # (p, p): the change in the projector that the last pass proposed
    step_length: jax.Array  # the multiple of that change which was taken
    move_size: jax.Array


def refine(
    sample: Sample,
    anchors: Anchors,
    basis: jax.Array,
    solver: str | None,
    k: AnyArray | None = None,
    lock_step: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """Make passes until the projector settles. Returns the basis, and whether it did.

    Rows beyond the first k become zeros.
    """
    k = len(basis) if k is None else k
    # The result is a fixed point, so the bins are finer than comparisons need. OPG's moments are
    # too many to hold for each bin.
    bins = 0 if solver is None else _bins(len(sample.present), len(basis), 0.5)

    def step(state: _Refinement) -> _Refinement:
        passes, old, last, length, _ = state
        new = _in_use(one_pass(sample, anchors, old, k, solver, lock_step, bins), k)
        move = matmul(new.T, new) - matmul(old.T, old)
        # The weights change with the basis, so passes may swing to and fro, or else creep.
        agreement = (move * last).sum() / jnp.maximum((last**2).sum(), jnp.finfo(move.dtype).tiny)
        length = jnp.clip(length / jnp.maximum(1 - agreement, 0.67), 0.05, LONGEST_STEP)
        aligned = matmul(matmul(new, old.T), old)
        moved = _orthonormal(aligned + length * (new - aligned))[0]
        size = jnp.linalg.norm(move)
        return _Refinement(passes + 1, jnp.where(size > TOLERANCE, moved, new), move, length, size)

    def unfinished(state: _Refinement) -> jax.Array:
        return (state.passes < MOST_PASSES) & (state.move_size > TOLERANCE)

    zero = jnp.zeros((basis.shape[1],) * 2, basis.dtype)
    one = jnp.ones((), basis.dtype)
    end = iterate(unfinished, step, _Refinement(0, _in_use(basis, k), zero, one, one), lock_step)
    return end.basis, end.move_size <= TOLERANCE


def _bins(rows: int, dim: int, widening: float) -> int:
    return fine_bins(rows, dim, widening * usual_bandwidth(rows, dim))


def log_error(sample: Sample, anchors: Anchors, k: AnyArray) -> jax.Array:
    """Twice the log of the mean leave-one-out error on k indices."""
    usual = usual_bandwidth(sample.present.sum(), k).astype(sample.x.dtype)
    bandwidths = usual * jnp.array(TRIED_BANDWIDTHS, sample.x.dtype)
    errors = left_out_errors(
        sample,
        anchors,
        k,
        bandwidths,
        _bins(len(sample.present), len(sample.x), min(TRIED_BANDWIDTHS)),
    )
    count = anchors.weight.sum()
    error = jnp.linalg.norm(errors, axis=1).sum(axis=1).min() / count
    return 2 * jnp.log(error + EXACT_FIT)


class _DimensionSearch(NamedTuple):
    k: jax.Array  # the next dimension to try
    criteria: jax.Array


def dimension_criteria(
    sample: Sample,
    anchors: Anchors,
    ends: jax.Array,
    most: AnyArray,
    optimism: AnyArray,
    lock_step: bool,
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
        return state.k <= jnp.minimum(jnp.minimum(most, len(ends) - 1), state.criteria.argmin() + 2)

    start = _DimensionSearch(jnp.asarray(0), jnp.full(len(ends), jnp.inf))
    return iterate(unfinished, attempt, start, lock_step, len(ends)).criteria
