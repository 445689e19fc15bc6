"""Sparse penalties, as functions of a coefficient's size and of their slope `l1` at zero."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import AnyArray
from screening_kernels.linalg.pytree import pytree


@pytree
class Lasso:
    convex: ClassVar[bool] = True

    def value(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return l1 * size

    def slope(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return l1

    def curvature(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return jnp.zeros_like(size)


@pytree
class SCAD:
    gamma: AnyArray
    convex: ClassVar[bool] = False

    def value(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        size = jnp.minimum(size, self.gamma * l1)
        return l1 * size - jnp.maximum(size - l1, 0) ** 2 / (2 * (self.gamma - 1))

    def slope(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return jnp.clip((self.gamma * l1 - size) / (self.gamma - 1), 0, l1)

    def curvature(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return ((l1 < size) & (size < self.gamma * l1)) / (1 - self.gamma)


@pytree
class MCP:
    gamma: AnyArray
    convex: ClassVar[bool] = False

    def value(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        size = jnp.minimum(size, self.gamma * l1)
        return l1 * size - size**2 / (2 * self.gamma)

    def slope(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return jnp.maximum(l1 - size / self.gamma, 0)

    def curvature(self, size: jax.Array, l1: jax.Array) -> jax.Array:
        return (size < self.gamma * l1) / -self.gamma


Shape = Lasso | SCAD | MCP


class Penalty(NamedTuple):
    """`shape(|w|, l1) + l2 w² / 2` for each coefficient of a working set."""

    shape: Shape
    l1: jax.Array
    l2: jax.Array

    def value(self, w: jax.Array) -> jax.Array:
        return (self.shape.value(jnp.abs(w), self.l1) + self.l2 * w**2 / 2).sum(axis=-1)

    def slope(self, w: jax.Array) -> jax.Array:
        return self.shape.slope(jnp.abs(w), self.l1)

    def strain(self, w: jax.Array, pull: jax.Array) -> jax.Array:
        """The largest net pull over l1, which is at most 1 at a solution."""
        return (jnp.abs(pull - self.l2 * w) / self.l1).max()

    def gap(
        self,
        w: jax.Array,
        pull: jax.Array,
        outside: jax.Array | float,
        misfit: Callable[[jax.Array], jax.Array],
    ) -> jax.Array:
        """The duality gap, or for a non-convex shape the largest violation of stationarity over l1.

        `pull` is minus the loss's gradient, and `outside` bounds |pull| / l1 off the working set.
        The dual point is the residual times s, and `misfit(s)` is the loss's share of the gap.
        """
        net = pull - self.l2 * w
        if not self.shape.convex:
            off = jnp.where(
                w == 0, jnp.abs(net) - self.l1, jnp.abs(net - jnp.sign(w) * self.slope(w))
            )
            return jnp.maximum(jnp.maximum((off / self.l1).max(), outside - 1), 0)
        s = 1 / jnp.maximum(jnp.maximum(self.strain(w, pull), outside), 1)
        slackness = self.l1 * jnp.abs(w) - s * w * net + self.l2 * ((1 - s) * w) ** 2 / 2
        return misfit(s) + slackness.sum()
