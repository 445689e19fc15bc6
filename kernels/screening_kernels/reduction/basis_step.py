"""MAVE's direction step: with the local slopes held, its loss is quadratic in the basis."""

from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_positive
from screening_kernels.linalg.products import einsum, matmul
from screening_kernels.reduction.bins import Points
from screening_kernels.reduction.local import Fits
from screening_kernels.reduction.loops import iterate

if TYPE_CHECKING:
    import optax

SOLVERS = ("normal", "lbfgs")
LBFGS_MEMORY = 6
LBFGS_STEPS = 60


class IndexLoss(NamedTuple):
    """The loss Σⱼ Σᵢ wᵢⱼ ‖yᵢ − planeⱼ(tᵢ)‖² / 2, as a quadratic in the rows' indices t (d, n)."""

    negative_gradient: jax.Array  # (d, n)
    curvature: jax.Array  # (d, d, n): for each row, with the planes' intercepts held


class PlaneSums(NamedTuple):
    """For each of G points, weighted sums over the anchors of what their planes make of it."""

    slope: jax.Array  # (d, q, G)
    curvature: jax.Array  # (d, d, G)
    level: jax.Array  # (d, G)

    @classmethod
    def of(cls, fits: Fits, weights: jax.Array, totals: jax.Array) -> Self:
        """Each anchor's weights (A, G) are rescaled to sum to its entry of `totals`."""
        d, q, count = fits.slope.shape
        level = (fits.slope * fits.at(jnp.zeros_like(fits.x))).sum(axis=1)
        terms = [a.reshape(-1, count) for a in (fits.slope, outer_slopes(fits), level)]
        sums = matmul(jnp.concatenate(terms) * totals / jnp.maximum(fits.mass, 1), weights)
        return cls(sums[: d * q].reshape(d, q, -1), sums[d * q : -d].reshape(d, d, -1), sums[-d:])

    def loss(self, points: Points, index: jax.Array, y: jax.Array) -> IndexLoss:
        """The loss of those planes on the rows."""
        slope, curvature, level = map(points.by_row, self)
        return IndexLoss(
            (slope * y).sum(axis=1) - (curvature * index).sum(axis=1) - level, curvature
        )


def outer_slopes(fits: Fits) -> jax.Array:
    """(d, d, A): each anchor's slopes times their transpose."""
    return (fits.slope[:, None] * fits.slope).sum(axis=2)


class Quadratic(NamedTuple):
    """The loss in a move (d, p) of the basis: ½ Σᵢ (move pᵢ)ᵀ Kᵢ (move pᵢ) − ⟨g, move⟩.

    g is the negative gradient, and Kᵢ the curvature at the point pᵢ. The points are the rows and then
    the anchors' weighted means. Those have a negative Kᵢ, which lets the planes' intercepts move too.
    """

    negative_gradient: jax.Array  # (d, p)
    points: jax.Array  # (p, n + A)
    curvature: jax.Array  # (d, d, n + A)
    damping: jax.Array


def by_normal_equations(loss: Quadratic) -> jax.Array:
    """The move (d, p) that minimises the loss, from its Hessian."""
    d, p = loss.negative_gradient.shape
    pairs = jnp.triu_indices(len(loss.negative_gradient))
    blocks = lax.map(lambda k: matmul(loss.points * k, loss.points.T), loss.curvature[pairs])
    hessian = (
        jnp.zeros((d, d, p, p), blocks.dtype).at[pairs].set(blocks).at[pairs[::-1]].set(blocks)
    )
    hessian = hessian.swapaxes(1, 2).reshape(d * p, -1) + loss.damping * jnp.eye(
        d * p, dtype=blocks.dtype
    )
    return solve_positive(hessian, loss.negative_gradient.ravel()).reshape(d, p)


class _LbfgsState(NamedTuple):
    steps: int | jax.Array
    move: jax.Array  # (d, p)
    gradient: jax.Array  # (d, p)
    memory: "optax.OptState"


def by_lbfgs(loss: Quadratic, lock_step: bool) -> jax.Array:
    """The same move, by L-BFGS with exact line searches, which never forms the Hessian.

    The columns are whitened, so scaling each direction is the only preconditioning needed.
    """
    import optax

    diagonal = jnp.maximum(jnp.diagonal(loss.curvature.sum(axis=2)), 0)
    scale = lax.rsqrt(diagonal + loss.damping)[:, None]

    def hessian_times(move: jax.Array) -> jax.Array:
        weighted = (loss.curvature * matmul(scale * move, loss.points)).sum(axis=1)
        return scale * (einsum("dn,pn->dp", weighted, loss.points) + loss.damping * scale * move)

    def step(state: _LbfgsState) -> _LbfgsState:
        steps, move, gradient, memory = state
        direction, memory = lbfgs.update(gradient, memory, move)
        product = hessian_times(direction)
        length = (direction * gradient).sum() / (direction * product).sum()
        return _LbfgsState(
            steps + 1, move - length * direction, gradient - length * product, memory
        )

    def unfinished(state: _LbfgsState) -> jax.Array:
        return (state.steps < LBFGS_STEPS) & ((state.gradient**2).sum() > 1e-11 * (first**2).sum())

    lbfgs = optax.scale_by_lbfgs(LBFGS_MEMORY)
    first = -scale * loss.negative_gradient
    zero = jnp.zeros_like(first)
    start = _LbfgsState(0, zero, first, lbfgs.init(zero))
    with jax.default_matmul_precision("highest"):
        return scale * iterate(unfinished, step, start, lock_step).move


def best_move(loss: Quadratic, solver: str, lock_step: bool) -> jax.Array:
    """By one of `SOLVERS`."""
    return by_lbfgs(loss, lock_step) if solver == "lbfgs" else by_normal_equations(loss)
