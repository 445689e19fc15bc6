"""Sparse directions for a nonlinear link: MAVE's local planes, alternating with the convex step.

MAVE's loss in the basis has a curvature near S ⊗ κ, where κ is the mean outer product of the slopes.
Put that in its place, and the direction step is a penalised regression on X of a working response:
each index plus κ⁻¹ times the loss's negative gradient in it. So every round and lane shares one
decomposition of X.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_in_lanes
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.basis_step import IndexLoss, PlaneSums
from screening_kernels.reduction.bins import points_of
from screening_kernels.reduction.convex import AdmmState, Convex, Rotated, Sparsity, orthonormal_to
from screening_kernels.reduction.local import Anchors, Sample, over_anchors

# A round takes this share of the new working response, since the true curvature varies between rows.
# The share falls in later rounds, which averages out a swing between two supports.
DAMPING = 0.85
STEPS_PER_ROUND = 10


class Directions(NamedTuple):
    alpha: AnyArray  # (L, d, p)
    scores: AnyArray  # (L, d, r): orthonormal
    moved: jax.Array  # (L,): in the last round


class _Round(NamedTuple):
    rounds: int | jax.Array
    scores: jax.Array  # (L, d, r)
    targets: jax.Array  # (L, d, r): the damped working responses
    states: AdmmState  # of each direction, along a leading axis
    moved: jax.Array  # (L,)


class _Direction(NamedTuple):
    """One direction's share of a round."""

    k: jax.Array
    target: jax.Array  # (L, r)
    noise: jax.Array  # (L,): the standard error of the target
    admm: AdmmState


def localise(
    X: Rotated,
    sample: Sample,
    anchors: Anchors,
    penalty: Sparsity,
    start: jax.Array,
    bandwidth: AnyArray,
    tol: AnyArray,
    most: AnyArray,
    bins: int = 0,
) -> Directions:
    """Alternate the two steps from the orthonormal scores `start` (L, d, r), for up to `most` rounds.

    `sample.x` (r, n) is X's left singular vectors. `penalty.l1` is in standard errors of a column's
    product with the working response. `bins` is as in `points_of`.
    """
    left, y, present = sample
    lanes, d, _ = start.shape
    root = jnp.sqrt(present.sum())

    def loss_at(index: jax.Array) -> IndexLoss:
        points = points_of(index, present, bins)
        planes = points.steady_planes(sample._replace(x=index))

        def terms(tile: Anchors) -> tuple[PlaneSums, None]:
            weights = points.neighbourhoods(points.at(tile.rows), d)(bandwidth)
            return PlaneSums.of(planes(weights), weights, tile.weight), None

        sums = over_anchors(terms, anchors, len(points.counts))[0]
        negative_gradient, curvature = sums.loss(points, index, y)
        return IndexLoss(negative_gradient, curvature.sum(axis=2))

    def working(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The working responses (L, d, r), and their standard errors (L, d)."""
        negative_gradient, kappa = lax.map(loss_at, matmul(scores, left) * root)
        kappa += (
            jnp.eye(d, dtype=y.dtype) * (1e-3 * jnp.trace(kappa, 0, 1, 2) + 1e-20)[:, None, None]
        )
        step = jnp.moveaxis(
            solve_in_lanes(jnp.moveaxis(jnp.concatenate([kappa, negative_gradient], 2), 0, -1)),
            -1,
            0,
        )
        return scores + einsum("ldn,rn->ldr", step, left) * root, jnp.linalg.norm(step, axis=2)

    def column(earlier: jax.Array, direction: _Direction) -> tuple[jax.Array, AdmmState]:
        k, target, noise, admm = direction
        convex = Convex.of(X, penalty._replace(l1=penalty.l1 * noise[:, None]), earlier)
        admm = lax.fori_loop(0, STEPS_PER_ROUND, lambda _, s: convex.step(target, s), admm)
        # A direction that the penalty empties keeps its target, so that it can come back.
        scores = jnp.where(admm.alpha.any(axis=1, keepdims=True), X.scores(admm.alpha), target)
        return earlier.at[:, k].set(orthonormal_to(earlier, scores)), admm

    def round_(state: _Round) -> _Round:
        count, scores, targets, states, _ = state
        new, noise = working(scores)
        share = jnp.where(count == 0, 1, DAMPING / (1 + (count / 20) ** 2))
        targets += share.astype(y.dtype) * (new - targets)
        each = _Direction(jnp.arange(d), targets.swapaxes(0, 1), noise.T, states)
        found, states = lax.scan(column, jnp.zeros_like(scores), each)
        apart = found - matmul(einsum("lar,lbr->lab", found, scores), scores)
        moved = jnp.linalg.norm(apart, axis=(1, 2))
        return _Round(count + 1, found, targets, states, moved)

    nothing = jax.tree.map(lambda a: jnp.broadcast_to(a, (d, *a.shape)), AdmmState.zeros(lanes, X))
    begin = _Round(0, start, start, nothing, jnp.full(lanes, jnp.inf, y.dtype))
    end = lax.while_loop(lambda s: (s.rounds < most) & (s.moved > tol).any(), round_, begin)
    return Directions(end.states.alpha.swapaxes(0, 1), end.scores, end.moved)
