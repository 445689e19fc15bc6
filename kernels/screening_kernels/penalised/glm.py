"""A response with its unpenalised columns: the loss, its local quadratic model, and the null model."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_positive
from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.penalised.losses import Loss

MOST_NULL_STEPS = 40


class Response(NamedTuple):
    y: AnyArray  # (n,)
    weights: AnyArray  # (n,), summing to 1
    basis: AnyArray  # (c, n): the unpenalised columns, orthonormal under the weights, or zero

    def loss(self, loss: Loss, eta: jax.Array) -> jax.Array:
        return jnp.where(self.weights > 0, self.weights * loss.divergence(self.y, eta), 0).sum()


class Local(NamedTuple):
    """The quadratic model of the loss about a predictor."""

    response: Response
    residual: jax.Array
    variance: jax.Array
    curvature: jax.Array
    inverse: jax.Array  # of the basis's Gram matrix under the curvature

    @classmethod
    def at(cls, loss: Loss, response: Response, eta: jax.Array) -> "Local":
        eta = jnp.where(response.weights > 0, eta, 0)
        variance, basis = loss.variance(eta), response.basis
        curvature, inverse = response.weights * variance, jnp.eye(len(basis), dtype=eta.dtype)
        if not loss.quadratic:
            gram, limits = einsum("an,bn->ab", basis * curvature, basis), jnp.finfo(eta.dtype)
            gram += (10 * limits.eps * jnp.trace(gram) + jnp.sqrt(limits.tiny)) * inverse
            inverse = 1 / gram if len(basis) == 1 else solve_positive(gram, inverse)
        return cls(response, response.y - loss.mean(eta), variance, curvature, inverse)

    def regress(self, columns: jax.Array) -> jax.Array:
        """The (S, c) coefficients of (S, n) columns on the basis."""
        along = einsum("sn,cn->sc", columns, self.response.basis * self.curvature)
        return matmul(along, self.inverse)

    def free_step(self) -> jax.Array:
        """Newton's step for the basis's coefficients alone."""
        pull = matmul(self.response.basis, self.response.weights * self.residual)
        return matmul(self.inverse, pull)

    def dual(self) -> jax.Array:
        """The residual, projected off the basis in the way that keeps it in the loss's dual domain."""
        return self.residual - self.variance * matmul(self.free_step(), self.response.basis)


class Null(NamedTuple):
    """The fit of the unpenalised columns alone."""

    free: AnyArray  # (c,)
    loss: AnyArray
    dual: AnyArray  # (n,), weighted
    diverging: AnyArray  # whether some coefficient grows without end


def null_model(loss: Loss, response: Response) -> Null:
    def step(state: tuple) -> tuple:
        count, free, _ = state
        eta = matmul(free, response.basis)
        move = Local.at(loss, response, eta).free_step()
        shift = matmul(move, response.basis)
        t = backtrack(
            loss, lambda t: response.loss(loss, eta + t * shift), response.loss(loss, eta)
        )
        return count + 1, free + t * move, jnp.abs(t * shift).max()

    def unsettled(state: tuple) -> jax.Array:
        return (state[0] < MOST_NULL_STEPS) & (state[2] > jnp.sqrt(jnp.finfo(free.dtype).eps))

    free, count = matmul(response.basis, response.weights * loss.guess(response.y)), 0
    if not loss.quadratic:
        count, free, _ = lax.while_loop(unsettled, step, (0, free, jnp.ones((), free.dtype)))
    eta = matmul(free, response.basis)
    dual = response.weights * Local.at(loss, response, eta).dual()
    return Null(free, response.loss(loss, eta), dual, jnp.asarray(count >= MOST_NULL_STEPS))


def backtrack(
    loss: Loss, objective: Callable[[jax.Array], jax.Array], before: jax.Array
) -> jax.Array:
    """The longest step of 1, 1/2, 1/4, ... that does not raise the objective, or else 0."""
    ceiling, one = before * (1 + 100 * jnp.finfo(before.dtype).eps), jnp.ones_like(before)
    if loss.quadratic:
        return one * (objective(one) <= ceiling)

    def too_long(t: jax.Array) -> jax.Array:
        return (t > 0) & ~(objective(t) <= ceiling)

    return lax.while_loop(too_long, lambda t: t / 2 * (t > 2**-60), one)
