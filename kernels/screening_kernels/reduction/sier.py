"""SiER (Luo and Qi 2017), for L penalties at once.

Component k maximises ‖Gᵀα‖² / (αᵀSα + τ ((1 − λ) ‖α‖² + λ ‖α‖₁²)), with scores orthogonal to the earlier.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import leading_vectors, unit
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.reduction.convex import AdmmState, Convex, Rotated, Sparsity, orthonormal_to

MOST_STEPS = 20_000


class Component(NamedTuple):
    admm: AdmmState
    scores: jax.Array  # (L, r): orthonormal to the earlier


class _Iteration(NamedTuple):
    steps: int | jax.Array
    admm: AdmmState
    mix: jax.Array  # (L, q): the unit combination of the responses that is being fitted
    moved: jax.Array  # (L,): the larger of the last changes in α and in the mix


def component(
    X: Rotated, Y: jax.Array, penalty: Sparsity, earlier: jax.Array, tol: AnyArray
) -> Component:
    """The next component. Y is (q, r): the responses over √n, in the coordinates of the scores."""
    convex = Convex.of(X, penalty, earlier)

    def best_mix(scores: jax.Array) -> jax.Array:
        return unit(matmul(scores, Y.T))

    def step(state: _Iteration) -> _Iteration:
        count, admm, mix, _ = state
        admm = convex.step(matmul(mix, Y), admm)
        better = best_mix(admm.scores)
        turn = jnp.linalg.norm(better - mix, axis=1)
        # The ratio is sure to rise only if the convex problem is solved for each mix of the responses.
        mix = jnp.where((admm.moved < turn / (3 + count / 30))[:, None], better, mix)
        return _Iteration(count + 1, admm, mix, jnp.maximum(admm.moved, turn))

    def unfinished(state: _Iteration) -> jax.Array:
        return (state.steps < MOST_STEPS) & (state.moved > tol).any()

    zero = AdmmState.zeros(len(earlier), X)
    start = _Iteration(0, zero, best_mix(leading_scores(convex, Y)), zero.moved + 1)
    end = lax.while_loop(unfinished, step, start)
    scores = orthonormal_to(earlier, X.scores(end.admm.alpha))
    return Component(end.admm._replace(moved=end.moved), scores)


def leading_scores(convex: Convex, Y: jax.Array) -> jax.Array:
    """(L, r): the scores of the best component if the penalty were a ridge."""
    fitted = convex.smooth(Y[:, None], jnp.zeros((), Y.dtype))[1]
    return einsum("lq,qlr->lr", leading_vectors(einsum("qlr,sr->lqs", fitted, Y)), fitted)
