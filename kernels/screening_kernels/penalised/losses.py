"""The losses of generalised linear models with canonical links, as functions of the predictor η.

Each is half a unit deviance: `divergence(y, η)`, which is 0 at a perfect fit. With y moved to another
point of its range it is also the Fenchel-Young gap, so one formula serves the fit and its certificate.
`guess(y)` is a predictor to start from.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy

from screening_kernels.linalg.pytree import pytree


@pytree
class Gaussian:
    quadratic: ClassVar[bool] = True

    def guess(self, y: jax.Array) -> jax.Array:
        return y

    def mean(self, eta: jax.Array) -> jax.Array:
        return eta

    def variance(self, eta: jax.Array) -> jax.Array:
        return jnp.ones_like(eta)

    def divergence(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (y - eta) ** 2 / 2


@pytree
class Binomial:
    quadratic: ClassVar[bool] = False

    def guess(self, y: jax.Array) -> jax.Array:
        return 4 * y - 2

    def mean(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta)

    def variance(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta)

    def divergence(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        surprise = jnp.log1p(jnp.exp(-jnp.abs(eta))) + jnp.where(eta > 0, 1 - y, y) * jnp.abs(eta)
        return surprise + xlogy(y, y) + xlogy(1 - y, 1 - y)


@pytree
class Poisson:
    quadratic: ClassVar[bool] = False

    def guess(self, y: jax.Array) -> jax.Array:
        return jnp.log(y + 0.1)

    def mean(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def variance(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def divergence(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Written about log y, so that large counts do not cancel.
        excess = eta - jnp.log(jnp.where(y == 0, 1, y))
        return jnp.where(y == 0, jnp.exp(eta), y * (jnp.expm1(excess) - excess))


Loss = Gaussian | Binomial | Poisson
LOSSES: dict[str, Loss] = {"gaussian": Gaussian(), "binomial": Binomial(), "poisson": Poisson()}
