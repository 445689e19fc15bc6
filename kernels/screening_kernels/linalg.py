"""Decompositions that are safe under `vmap` on a CPU.

There jaxlib spreads a batch of them over XLA's thread pool and blocks a thread of that same pool until
they finish, so as many concurrent calls as there are cores wait for ever. These go one at a time.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def all_batched(lanes: int, batched: Any, operands: Any) -> Any:
    """The operands of a `custom_vmap` rule, each with the leading batch axis."""

    def with_lanes(array: jax.Array, has_lanes: bool) -> jax.Array:
        return array if has_lanes else jnp.broadcast_to(array, (lanes, *array.shape))

    return jax.tree.map(with_lanes, list(operands), list(batched))


def _singly(decompose: Callable[..., Any]) -> Callable[..., Any]:
    single = jax.custom_batching.custom_vmap(decompose)

    def on_cpu(*operands: jax.Array) -> Any:
        return lax.map(lambda one: single(*one), operands)

    @single.def_vmap
    def rule(lanes: int, batched: list, *operands: jax.Array) -> tuple[Any, Any]:
        every = all_batched(lanes, batched, operands)
        found = lax.platform_dependent(*every, cpu=on_cpu, default=jax.vmap(decompose))
        return found, jax.tree.map(lambda _: True, found)

    return single


@_singly
def solve_positive(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """`matrix⁻¹ right`, or NaN if the matrix is not positive definite."""
    # The transpose of a symmetric matrix is that matrix in the column order that LAPACK wants.
    factor = lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right)


@_singly
def eigh(matrix: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jnp.linalg.eigh(matrix))


@_singly
def thin_svd(matrix: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jnp.linalg.svd(matrix, full_matrices=False))
