"""Sparse directions for a nonlinear link: MAVE's local planes, alternating with the convex step.

MAVE's loss in the basis has a curvature near S ⊗ κ, where κ is the mean outer product of the slopes.
Put that in its place, and the direction step is a penalised regression on X of a working response:
each index plus κ⁻¹ times the force on it. So every round and lane shares one decomposition of X.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_in_lanes
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.basis_step import Pull, pull_of
from screening_kernels.reduction.convex import Convex, Rotated, Sparsity, Split, orthonormal_to
from screening_kernels.reduction.local import (
    Anchors,
    Sample,
    neighbourhoods,
    over_anchors,
    steady_planes,
)

# A round takes this share of the new working response, since the true curvature varies between rows.
# The share falls in later rounds, which averages out a swing between two supports.
DAMPING = 0.85
STEPS_PER_ROUND = 10


class Directions(NamedTuple):
    alpha: AnyArray  # (L, d, p)
    scores: AnyArray  # (L, d, r): orthonormal
    moved: jax.Array  # (L,): in the last round


def localise(
    X: Rotated,
    sample: Sample,
    anchors: Anchors,
    penalty: Sparsity,
    start: jax.Array,
    bandwidth: AnyArray,
    tol: AnyArray,
    most: AnyArray,
) -> Directions:
    """From orthonormal scores `start` (L, d, r). `sample.x` (r, n) is X's left singular vectors.

    `penalty.l1` is in standard errors of a column's product with the working response.
    """
    (left, y, present), (lanes, d, _) = sample, start.shape
    root = jnp.sqrt(present.sum())

    def pull_on(index: jax.Array) -> Pull:
        def terms(tile: Anchors) -> tuple[Pull, None]:
            weights = neighbourhoods(index, index[:, tile.rows], present > 0, d)(bandwidth)
            return pull_of(
                steady_planes(sample._replace(x=index), weights), weights, tile.weight, index, y
            ), None

        force, stiffness = over_anchors(terms, anchors, len(present))[0]
        return Pull(force, stiffness.sum(axis=2))

    def working(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The working responses (L, d, r), and their standard errors (L, d)."""
        force, kappa = lax.map(pull_on, matmul(scores, left) * root)
        kappa += (
            jnp.eye(d, dtype=y.dtype) * (1e-3 * jnp.trace(kappa, 0, 1, 2) + 1e-20)[:, None, None]
        )
        step = jnp.moveaxis(
            solve_in_lanes(jnp.moveaxis(jnp.concatenate([kappa, force], 2), 0, -1)), -1, 0
        )
        return scores + einsum("ldn,rn->ldr", step, left) * root, jnp.linalg.norm(step, axis=2)

    def column(earlier: jax.Array, own: tuple) -> tuple[jax.Array, Split]:
        k, target, noise, split = own
        convex = Convex.of(X, penalty._replace(l1=penalty.l1 * noise[:, None]), earlier)
        split = lax.fori_loop(0, STEPS_PER_ROUND, lambda _, s: convex.step(target, s), split)
        # A direction that the penalty empties keeps its target, so that it can come back.
        scores = jnp.where(split.alpha.any(axis=1, keepdims=True), X.scores(split.alpha), target)
        return earlier.at[:, k].set(orthonormal_to(earlier, scores)), split

    def round_(state: tuple) -> tuple:
        count, scores, targets, splits, _ = state
        new, noise = working(scores)
        share = jnp.where(count == 0, 1, DAMPING / (1 + (count / 20) ** 2))
        targets += share.astype(y.dtype) * (new - targets)
        each = jnp.arange(d), targets.swapaxes(0, 1), noise.T, splits
        found, splits = lax.scan(column, jnp.zeros_like(scores), each)
        apart = found - matmul(einsum("lar,lbr->lab", found, scores), scores)
        moved = jnp.linalg.norm(apart, axis=(1, 2))
        return count + 1, found, targets, splits, moved

    nothing = jax.tree.map(lambda a: jnp.broadcast_to(a, (d, *a.shape)), Split.zeros(lanes, X))
    begin = 0, start, start, nothing, jnp.full(lanes, jnp.inf, y.dtype)
    _, scores, _, splits, moved = lax.while_loop(
        lambda s: (s[0] < most) & (s[4] > tol).any(), round_, begin
    )
    return Directions(splits.alpha.swapaxes(0, 1), scores, moved)
