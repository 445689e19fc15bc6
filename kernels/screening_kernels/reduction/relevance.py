"""Scores that shortlist columns for a model with an unknown link. z is standardised columns (n, w)."""

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import matmul


def _explained(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """How much of each unit vector (q, n) a column and its absolute value explain."""
    rows = present.sum()
    size = jnp.abs(z)
    along = matmul(vectors, z)
    across = matmul(jnp.vstack([vectors, present]), size)
    # The bend is |z| less its mean and its slope on z, whose sum of squares is `rows` or 0.
    mean = across[-1] / rows
    slope = matmul(present, size * z) / rows
    bent = across[:-1] - mean * matmul(vectors, present)[:, None] - slope * along
    left = (mean > 0) - mean**2 - slope**2
    # A column of two values has no bend, only rounding.
    return (along**2 + bent**2 / jnp.where(left > 1e-10, left, jnp.inf)) / rows


def curved(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """How much a column and its absolute value explain of all the vectors together."""
    return _explained(z, vectors, present).sum(axis=0)


def most_curved(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """The most that a column and its absolute value explain of any one vector."""
    return _explained(z, vectors, present).max(axis=0)


def length(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """Each column's norm, without squares that could leave the range."""
    largest = jnp.abs(z).max(axis=0, keepdims=True)
    return largest[0] * jnp.linalg.norm(z / jnp.where(largest > 0, largest, 1), axis=0)


def linear(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """A column's largest product with any of the vectors."""
    return jnp.abs(matmul(vectors, z)).max(axis=0)
