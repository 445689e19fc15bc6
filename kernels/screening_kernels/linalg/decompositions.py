"""Small decompositions, in batches.

Under `vmap` on a CPU, jaxlib spreads LAPACK's calls over XLA's thread pool and blocks a thread of that
same pool until they finish, so as many concurrent calls as there are cores wait for ever. Here they go
one at a time.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import matmul

T = TypeVar("T")

# Larger systems than this are faster one at a time than as the lanes of a vector.
MOST_ELIMINATED = 24
MOST_UNROLLED = 5
SQUARINGS = 16


def all_batched(lanes: int, batched: Sequence[object], operands: Sequence[object]) -> tuple:
    """The operands of a `custom_vmap` rule, each with the leading batch axis."""

    def with_lanes(array: jax.Array, has_lanes: bool) -> jax.Array:
        return array if has_lanes else jnp.broadcast_to(array, (lanes, *array.shape))

    return jax.tree.map(with_lanes, tuple(operands), tuple(batched))


def _singly(decompose: Callable[..., T]) -> Callable[..., T]:
    single = jax.custom_batching.custom_vmap(decompose)

    def on_cpu(*operands: jax.Array) -> T:
        return lax.map(lambda one: single(*one), operands)

    @single.def_vmap
    def rule(lanes: int, batched: list, *operands: jax.Array) -> tuple[T, object]:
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
def inverse_cholesky(matrix: jax.Array) -> jax.Array:
    """L⁻¹, where the matrix is L Lᵀ and L is lower triangular."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


@_singly
def eigh(matrix: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jnp.linalg.eigh(matrix))


@_singly
def thin_svd(matrix: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jnp.linalg.svd(matrix, full_matrices=False))


@_singly
def thin_qr(matrix: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jnp.linalg.qr(matrix))


def solve_in_lanes(systems: jax.Array) -> jax.Array:
    """Positive definite systems (k, k + q, lanes), each a matrix beside its right sides, as (k, q, lanes)."""
    size = len(systems)
    if size > MOST_ELIMINATED:
        each = jnp.moveaxis(systems, -1, 0)
        return jnp.moveaxis(jax.vmap(solve_positive)(each[..., :size], each[..., size:]), 0, -1)

    def eliminate(rest: jax.Array, _: None) -> tuple[jax.Array, None]:
        """Gauss-Jordan on the first row and column, which then go to the back."""
        pivot = rest[0, 1:] / rest[0, 0]
        others = rest[1:, 1:] - rest[1:, :1] * pivot
        return jnp.pad(jnp.concatenate([others, pivot[None]]), ((0, 0), (0, 1), (0, 0))), None

    if size > MOST_UNROLLED:
        return lax.scan(eliminate, systems, length=size)[0][:, : systems.shape[1] - size]
    for _ in range(size):
        systems = lax.optimization_barrier(eliminate(systems, None)[0][:, :-1])
    return systems


def unit(vectors: jax.Array) -> jax.Array:
    length = jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / jnp.where(length > 0, length, 1)


def leading_vectors(matrices: jax.Array) -> jax.Array:
    """A leading eigenvector of each small positive matrix (L, q, q), by squaring it again and again."""

    def square(_: jax.Array, power: jax.Array) -> jax.Array:
        return unit(matmul(power, power).reshape(len(power), -1)).reshape(power.shape)

    power = lax.fori_loop(0, SQUARINGS * (matrices.shape[1] > 1), square, matrices)
    return unit(power[jnp.arange(len(power)), jnp.diagonal(power, 0, 1, 2).argmax(axis=1)])
