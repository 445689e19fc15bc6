"""Firth's (1993) fit, which is finite even where some columns predict the response perfectly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import eigh
from screening_kernels.linalg.products import einsum, matmul
from screening_kernels.penalised.glm import Response, backtrack
from screening_kernels.penalised.losses import Loss

MOST_STEPS = 200
SETTLED = 1e-7


class Scoring(NamedTuple):
    coef: jax.Array
    moved: jax.Array  # the last step's largest change of the predictor
    steps: jax.Array


def firth(response: Response, *, loss: Loss) -> jax.Array:
    """The basis's coefficients that maximise the likelihood times the root of the information's determinant.

    Each row of positive weight counts, on average, as one observation.
    """
    y, weights, basis = response
    rows = jnp.count_nonzero(weights)
    # A zero vector of the basis gets unit information, so that its coefficient stays 0.
    unused = jnp.diag(~basis.any(axis=1))

    def information(coef: jax.Array) -> tuple[jax.Array, ...]:
        curvature = weights * loss.variance(matmul(coef, basis))
        return eigh(einsum("an,bn->ab", basis * curvature, basis) + unused)

    def objective(coef: jax.Array) -> jax.Array:
        determinant = jnp.log(information(coef)[0]).sum()
        return response.loss(loss, matmul(coef, basis)) - determinant / (2 * rows)

    def step(state: Scoring) -> Scoring:
        eta = matmul(state.coef, basis)
        values, vectors = information(state.coef)
        inverse = matmul(vectors / values, vectors.T)
        spread = (basis * matmul(inverse, basis)).sum(axis=0)
        third_cumulant = jax.jvp(loss.variance, (eta,), (jnp.ones_like(eta),))[1]
        residual = y - loss.mean(eta) + spread * third_cumulant / (2 * rows)
        move = matmul(inverse, matmul(basis, weights * residual))
        before = objective(state.coef)
        # `backtrack` takes a positive objective.
        t = backtrack(loss, lambda t: 1 + objective(state.coef + t * move) - before, jnp.ones(()))
        moved = jnp.abs(t * matmul(move, basis)).max()
        return Scoring(state.coef + t * move, moved, state.steps + 1)

    first = Scoring(jnp.zeros(len(basis)), jnp.ones(()), jnp.zeros((), int))
    return lax.while_loop(lambda s: (s.steps < MOST_STEPS) & (s.moved > SETTLED), step, first).coef
