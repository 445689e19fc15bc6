"""Derivatives of a lasso's solution, from its stationarity on its support (the implicit function theorem).

Nothing is differentiated through the solver. Near a solution the support and its signs stay the same, so
the derivative is exact except where a column is about to enter or leave.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.decompositions import solve_positive
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.glm import Response


class Objective(NamedTuple):
    """All that the solutions at L penalties depend on."""

    X: jax.Array  # (n, m)
    response: Response
    l1: jax.Array  # (L,)
    l2: jax.Array  # (L,)


class Coefficients(NamedTuple):
    """The solutions at those penalties, of which each field leads with L."""

    values: jax.Array  # (S,), in X's units
    free: jax.Array  # (c,), beside the columns less their means if those are centred
    mean: jax.Array  # (S,)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(
    scaling: Scaling, family: Family, objective: Objective, slots: jax.Array, found: Coefficients
) -> Coefficients:
    """What was `found` on the columns in `slots` (L, S), now as a function of the objective."""
    return found


@differentiable.defjvp
def _tangents(
    scaling: Scaling, primals: tuple, tangents: tuple
) -> tuple[Coefficients, Coefficients]:
    family, objective, slots, _ = primals
    change = tangents[1]
    found = differentiable(scaling, *primals)

    def at_one(each: tuple) -> Coefficients:
        slots, solution, levels, level_changes = each
        given = objective.X[:, slots].T, objective.response, *levels
        changes = change.X[:, slots].T, change.response, *level_changes
        return _tangent(scaling, family, solution, given, changes)

    return found, lax.map(at_one, (slots, found, objective[2:], change[2:]))


def _tangent(
    scaling: Scaling, family: Family, solution: Coefficients, given: tuple, changes: tuple
) -> Coefficients:
    """For one solution, `given` its columns (S, n), its response and the two levels of its penalty."""
    size = len(solution.values)
    active = solution.values != 0

    def standardised(
        columns: jax.Array, response: Response, *_: jax.Array
    ) -> tuple[jax.Array, ...]:
        # A constant column has no derivative, so any other stands in for those that are not used.
        used = jnp.where(
            active[:, None], columns, jnp.arange(columns.shape[1], dtype=columns.dtype)
        )
        return tuple(standardise(used, response.weights, scaling, by_column=True))

    def gradient(
        unknowns: jax.Array, columns: jax.Array, response: Response, l1: jax.Array, l2: jax.Array
    ) -> jax.Array:
        """Of the objective, in the standardised coefficients and the free ones. The solution is its zero."""
        values = standardised(columns, response)[0] * active[:, None]
        design = jnp.concatenate([values, response.basis])
        residual = response.residual(family, matmul(unknowns, design))
        penalty = l1 * jnp.sign(solution.values) + l2 * unknowns[:size]
        return jnp.zeros_like(unknowns).at[:size].set(penalty) - matmul(
            design, response.weights * residual
        )

    (_, _, gain), (_, mean_change, gain_change) = jax.jvp(standardised, given, changes)
    coef = solution.values / gain
    unknowns = jnp.concatenate([coef, solution.free])
    hessian = jax.jacfwd(gradient)(unknowns, *given)
    # An unused slot has a row of zeros, and copies of a column that share a coefficient have equal rows.
    diagonal = jnp.diagonal(hessian)
    hessian += jnp.diag(jnp.where(diagonal > 0, 10 * jnp.finfo(diagonal.dtype).eps * diagonal, 1))
    move = -lax.custom_linear_solve(
        partial(matmul, hessian),
        jax.jvp(partial(gradient, unknowns), given, changes)[1],
        lambda _, right: solve_positive(lax.stop_gradient(hessian), right),
        symmetric=True,
    )
    values = jnp.where(active, move[:size] * gain + coef * gain_change, 0)
    return Coefficients(values, move[size:], jnp.where(active, mean_change, 0))
