"""MAVE's direction step: with the local slopes held, its loss is quadratic in the basis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_positive
from screening_kernels.linalg.products import einsum, matmul
from screening_kernels.reduction.local import Fits

LBFGS_MEMORY = 6
LBFGS_STEPS = 60


class Pull(NamedTuple):
    """The loss Σⱼ Σᵢ wᵢⱼ ‖yᵢ − planeⱼ(tᵢ)‖² / 2, as a quadratic in the rows' indices t (d, n)."""

    force: jax.Array  # (d, n): minus its gradient
    stiffness: jax.Array  # (d, d, n): its curvature for each row, with the planes' levels held


def pull_of(
    fits: Fits, weights: jax.Array, totals: jax.Array, index: jax.Array, y: jax.Array
) -> Pull:
    """Each anchor's weights are rescaled to sum to its entry of `totals`."""
    (d, q, count), outer = fits.slope.shape, outer_slopes(fits)
    level = (fits.slope * fits.at(jnp.zeros_like(fits.x))).sum(axis=1)
    terms = jnp.concatenate([a.reshape(-1, count) for a in (fits.slope, outer, level)])
    sums = matmul(terms * totals / jnp.maximum(fits.mass, 1), weights)
    slope, stiffness = sums[: d * q].reshape(d, q, -1), sums[d * q : -d].reshape(d, d, -1)
    return Pull((slope * y).sum(axis=1) - (stiffness * index).sum(axis=1) - sums[-d:], stiffness)


def outer_slopes(fits: Fits) -> jax.Array:
    return (fits.slope[:, None] * fits.slope).sum(axis=2)


class Quadratic(NamedTuple):
    """The loss in a move (d, p) of the basis: ½ Σᵢ (move pᵢ)ᵀ Kᵢ (move pᵢ) − ⟨force, move⟩.

    The points pᵢ are the rows, and with negative Kᵢ the anchors' weighted means, which frees the levels.
    """

    force: jax.Array  # (d, p)
    points: jax.Array  # (p, n + A)
    stiffness: jax.Array  # (d, d, n + A)
    damping: jax.Array


def by_normal_equations(loss: Quadratic) -> jax.Array:
    (d, p), pairs = loss.force.shape, jnp.triu_indices(len(loss.force))
    blocks = lax.map(lambda k: matmul(loss.points * k, loss.points.T), loss.stiffness[pairs])
    hessian = (
        jnp.zeros((d, d, p, p), blocks.dtype).at[pairs].set(blocks).at[pairs[::-1]].set(blocks)
    )
    hessian = hessian.swapaxes(1, 2).reshape(d * p, -1) + loss.damping * jnp.eye(
        d * p, dtype=blocks.dtype
    )
    return solve_positive(hessian, loss.force.ravel()).reshape(d, p)


def by_lbfgs(loss: Quadratic) -> jax.Array:
    """Matrix-free, with exact line searches. Whitened rows leave only each direction's scale to undo."""
    import optax

    scale = lax.rsqrt(jnp.maximum(jnp.diagonal(loss.stiffness.sum(axis=2)), 0) + loss.damping)[
        :, None
    ]

    def curvature(move: jax.Array) -> jax.Array:
        pushes = (loss.stiffness * matmul(scale * move, loss.points)).sum(axis=1)
        return scale * (einsum("dn,pn->dp", pushes, loss.points) + loss.damping * scale * move)

    def step(state: tuple) -> tuple:
        count, move, gradient, memory = state
        direction, memory = lbfgs.update(gradient, memory, move)
        bend = curvature(direction)
        length = (direction * gradient).sum() / (direction * bend).sum()
        return count + 1, move - length * direction, gradient - length * bend, memory

    def unfinished(state: tuple) -> jax.Array:
        return (state[0] < LBFGS_STEPS) & ((state[2] ** 2).sum() > 1e-11 * (first**2).sum())

    lbfgs, first = optax.scale_by_lbfgs(LBFGS_MEMORY), -scale * loss.force
    start = jnp.zeros_like(first)
    with jax.default_matmul_precision("highest"):
        return scale * lax.while_loop(unfinished, step, (0, start, first, lbfgs.init(start)))[1]


SOLVERS = {"normal": by_normal_equations, "lbfgs": by_lbfgs}
