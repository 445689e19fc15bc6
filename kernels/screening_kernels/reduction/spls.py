"""Sparse partial least squares (Chun and Keleş 2010), for L thresholds at once.

X (r, p) and Y (q, r) may be any matrices with the cross-products of the centred data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.decompositions import leading_vectors, unit
from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul

MOST_ROUNDS = 100
# What is left of Xᵀ Y below this share of it is rounding.
EXHAUSTED = 1e-11


class Partial(NamedTuple):
    """A partial least squares fit for each threshold, with room for K components."""

    weights: AnyArray  # (L, K, p): X times each has unit length, or it is zero
    loadings: AnyArray  # (L, K, q)
    scores: AnyArray  # (L, K, r)
    active: AnyArray  # (L, p)

    @classmethod
    def empty(cls, lanes: int, most: int, X: AnyArray, Y: AnyArray) -> "Partial":
        r, p = X.shape
        q = len(Y)
        weights, loadings, scores = (np.zeros((lanes, most, size)) for size in (p, q, r))
        return cls(weights, loadings, scores, np.zeros((lanes, p), bool))


def extend(X: jax.Array, Y: jax.Array, eta: jax.Array, fit: Partial, k: AnyArray) -> Partial:
    """From the fit with k − 1 components, that with k: choose more columns, and refit on all chosen."""
    cross = matmul(Y, X)
    left = matmul(Y - einsum("lkq,lkr->lqr", fit.loadings, fit.scores), X)
    active = fit.active | entering(left, jnp.abs(cross).max(), eta)
    return _simpls(
        X, Y, cross * active[:, None], jax.tree.map(jnp.zeros_like, fit)._replace(active=active), k
    )


def entering(left: jax.Array, largest: AnyArray, eta: jax.Array) -> jax.Array:
    """(L, p): the columns that each threshold chooses, from what is `left` (L, q, p) of Yᵀ X.

    That began with this `largest` entry. One table (1, q, p) may serve all the thresholds.
    """
    left *= jnp.abs(left) > EXHAUSTED * largest
    if left.shape[1] == 1:
        sizes = jnp.abs(left[:, 0])
        return sizes > eta[:, None] * sizes.max(axis=1, keepdims=True)
    return _sparse_direction(jnp.broadcast_to(left, (len(eta), *left.shape[1:])), eta[:, None]) != 0


class _PowerIteration(NamedTuple):
    steps: int | jax.Array
    direction: jax.Array  # (L, p)
    moved: float | jax.Array


def _sparse_direction(cross: jax.Array, eta: jax.Array) -> jax.Array:
    """(L, p): the leading direction of the cross-products (L, q, p), soft-thresholded at each step."""

    def shrunk(v: jax.Array) -> jax.Array:
        limit = eta * jnp.abs(v).max(axis=1, keepdims=True)
        return unit(v - jnp.clip(v, -limit, limit))

    gram = einsum("lqp,lsp->lqs", cross, cross)

    def step(state: _PowerIteration) -> _PowerIteration:
        c = state.direction
        new = shrunk(
            einsum("lq,lqp->lp", unit(dots(gram, dots(cross, c[:, None])[:, None])), cross)
        )
        return _PowerIteration(state.steps + 1, new, jnp.abs(new - c).max())

    def unfinished(state: _PowerIteration) -> jax.Array:
        return jnp.logical_and(state.steps < MOST_ROUNDS, state.moved > 1e-7)

    # A constant start fails only if the responses' sums over the columns are all zero.
    start = 1 + 1e-9 * jnp.cos(jnp.arange(cross.shape[2])) * jnp.ones_like(eta)
    return lax.while_loop(unfinished, step, _PowerIteration(0, start, jnp.inf)).direction


class _Deflation(NamedTuple):
    fit: Partial
    cross: jax.Array  # (L, q, p): what is left of Yᵀ X
    removed: jax.Array  # (L, K, p): the orthonormal loadings that were projected out of it


def _simpls(X: jax.Array, Y: jax.Array, cross: jax.Array, fit: Partial, k: AnyArray) -> Partial:
    """Fill an empty fit with k components on its active columns, by SIMPLS (de Jong 1993)."""
    least = EXHAUSTED * jnp.linalg.norm(cross, axis=(1, 2))[:, None]

    def add(j: jax.Array, state: _Deflation) -> _Deflation:
        fit, cross, removed = state
        weight = einsum("lq,lqp->lp", leading_vectors(einsum("lqp,lsp->lqs", cross, cross)), cross)
        weight *= jnp.linalg.norm(weight, axis=1, keepdims=True) > least
        score = einsum("lp,rp->lr", weight, X)
        length = jnp.linalg.norm(score, axis=1, keepdims=True)
        weight = weight / jnp.where(length > 0, length, 1)
        score = unit(score)
        loading = matmul(score, X) * fit.active
        for _ in range(2):
            loading = unit(loading - einsum("lk,lkp->lp", dots(removed, loading[:, None]), removed))
        cross -= dots(cross, loading[:, None])[..., None] * loading[:, None]
        fit = fit._replace(
            weights=fit.weights.at[:, j].set(weight),
            loadings=fit.loadings.at[:, j].set(matmul(score, Y.T)),
            scores=fit.scores.at[:, j].set(score),
        )
        return _Deflation(fit, cross, removed.at[:, j].set(loading))

    return lax.fori_loop(0, k, add, _Deflation(fit, cross, jnp.zeros_like(fit.weights))).fit
