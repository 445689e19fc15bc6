"""SiER (Luo and Qi 2017), for L penalties at once.

Component k maximises ‖Gᵀα‖² / (αᵀSα + τ ((1 − λ) ‖α‖² + λ ‖α‖₁²)), with scores orthogonal to the earlier.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import leading_vectors, unit
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.convex import Convex, Rotated, Sparsity, Split, orthonormal_to

MOST_STEPS = 20_000


class Component(NamedTuple):
    split: Split
    scores: jax.Array  # (L, r): orthonormal to the earlier


def component(
    X: Rotated, Y: jax.Array, penalty: Sparsity, earlier: jax.Array, tol: AnyArray
) -> Component:
    """Y is (q, r): the responses over √n, in the coordinates of the scores."""
    convex = Convex.of(X, penalty, earlier)

    def best_mix(scores: jax.Array) -> jax.Array:
        return unit(matmul(scores, Y.T))

    def step(state: tuple) -> tuple:
        count, split, mix, _ = state
        split = convex.step(matmul(mix, Y), split)
        better = best_mix(split.scores)
        turn = jnp.linalg.norm(better - mix, axis=1)
        # The ratio is sure to rise only if the convex problem is solved for each mix of the responses.
        mix = jnp.where((split.moved < turn / (3 + count / 30))[:, None], better, mix)
        return count + 1, split, mix, jnp.maximum(split.moved, turn)

    def unfinished(state: tuple) -> jax.Array:
        return (state[0] < MOST_STEPS) & (state[3] > tol).any()

    start = Split.zeros(len(earlier), X)
    _, split, _, moved = lax.while_loop(
        unfinished, step, (0, start, best_mix(leading_scores(convex, Y)), start.moved + 1)
    )
    return Component(split._replace(moved=moved), orthonormal_to(earlier, X.scores(split.alpha)))


def leading_scores(convex: Convex, Y: jax.Array) -> jax.Array:
    """(L, r): those of the best component if the penalty were a ridge."""
    fitted = convex.smooth(Y[:, None], jnp.zeros((), Y.dtype))[1]
    return einsum("lq,qlr->lr", leading_vectors(einsum("qlr,sr->lqs", fitted, Y)), fitted)
