"""Marginal scores from a tile's moments, each with a bound on its error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, einsum
from screening_kernels.linalg.pytree import pytree, static
from screening_kernels.marginal.residuals import LEAST_KEPT, Geometry, residualise
from screening_kernels.scan.moments import Moments


class Estimate(NamedTuple):
    """`score` is within `slack` of the truth. Where that cannot be promised, both are NaN."""

    score: jax.Array  # (replicates, q, columns)
    slack: jax.Array  # (replicates, q or 1, columns)


class Exact(NamedTuple):
    """Float64 statistics of (problem, column) pairs; `norm` is 0 for a column that has no score."""

    score: AnyArray
    norm: AnyArray


def in_range(square: jax.Array) -> jax.Array:
    """Whether a sum of squares is clear of overflow, and of terms lost to underflow."""
    limits = jnp.finfo(square.dtype)
    return (square > limits.tiny / limits.eps**2) & (square < limits.max)


def inverse_norm(spread: jax.Array, square: jax.Array) -> jax.Array:
    """1 / √spread, or NaN if too little of the shifted sum of squares is left to trust it."""
    return jnp.where(in_range(square) & (spread > LEAST_KEPT * square), lax.rsqrt(spread), jnp.nan)


@pytree
class Correlation:
    """Partial correlations, from a probe of unit residuals and orthonormal bases.

    The basis spans the covariates or, if `complement`, all that they leave.
    """

    group: AnyArray  # (1, q): each response's row group
    error: AnyArray  # (1, 1): of a cross moment, relative to the shifted norm
    rough_error: AnyArray  # (1, 1): what rounding the responses to bfloat16 adds to `error`
    rounding: AnyArray  # (1, 1): the relative error of a sum
    complement: bool = static()

    def __call__(self, moments: Moments) -> Estimate:
        replicates, groups, columns = moments.square.shape
        along = (moments.basis**2).reshape(replicates, groups, -1, columns).sum(axis=2)
        spread = along if self.complement else moments.square - along
        scale = inverse_norm(spread, moments.square)
        loss = moments.square * scale**2
        slack = self.error[..., None] * jnp.sqrt(loss) + self.rounding[..., None] * loss
        if moments.rounding is not None:
            # Cauchy-Schwarz, for a unit response a that rounds to â and a column d that rounds to d̂:
            # |â·d̂ - a·d| ≤ ‖â - a‖‖d‖ + ‖â‖‖d̂ - d‖, where ‖â‖ < 1.01.
            slack += (
                self.rough_error[..., None] * jnp.sqrt(loss)
                + 1.01 * jnp.sqrt(moments.rounding) * scale
            )
        if groups > 1:
            scale, slack = scale[:, self.group[0]], slack[:, self.group[0]]
        return Estimate(jnp.clip(moments.cross * scale, -1, 1), slack)

    @staticmethod
    def exact(
        columns: AnyArray, responses: AnyArray, geometry: Geometry, resolution: float
    ) -> Exact:
        """Correlate each of (k, n) columns with its own whitened unit residual."""
        xp = columns.__array_namespace__()
        left = residualise(columns[:, None], geometry, resolution, only_length=True)
        length = left.length[:, 0]
        cross = dots(left.vector[:, 0], responses)
        score = cross / xp.where(length > 0, length, xp.inf)
        return Exact(xp.clip(score, -1, 1), length * left.unit[:, 0])


@pytree
class FStatistic:
    """From the partial correlations with each response's C orthonormal contrasts."""

    correlation: Correlation
    ratio: AnyArray  # (replicates, q): of the degrees of freedom below the line to those above

    def __call__(self, moments: Moments) -> Estimate:
        (replicates, _, columns), responses = moments.cross.shape, self.ratio.shape[1]
        contrasts = moments.cross.reshape(replicates, responses, -1, columns)
        length = jnp.sqrt((contrasts**2).sum(axis=2))
        r, slack = self.correlation(moments._replace(cross=length))
        slack *= contrasts.shape[2] ** 0.5
        rest = jnp.where(1 - (r + slack) ** 2 > 30 * slack, 1 - r**2, jnp.nan)
        rest = jnp.where(rest > LEAST_KEPT, rest, jnp.nan)
        ratio = self.ratio[..., None]
        return Estimate(ratio * r**2 / rest, ratio * 1.2 * (2 * r + slack) * slack / rest**2)

    @staticmethod
    def exact(
        columns: AnyArray, responses: AnyArray, geometry: Geometry, resolution: float
    ) -> Exact:
        """Test each of (k, n) columns against its own whitened contrasts (k, C, n)."""
        xp = columns.__array_namespace__()
        left = residualise(columns[:, None], geometry, resolution)
        length, along = left.length[:, 0], dots(left.vector, responses)
        rest = left.vector[:, 0] - einsum("kc,kcn->kn", along, responses)
        above = responses.any(axis=2).sum(axis=1)
        below = (geometry.root > 0).sum(axis=1) - geometry.basis.any(axis=2).sum(axis=1) - above
        within = xp.maximum(dots(rest, rest), (np.finfo(np.float64).eps * length) ** 2)
        score = (
            dots(along, along)
            * below
            / xp.where((length > 0) & (above > 0), within * above, xp.inf)
        )
        return Exact(xp.minimum(score, 1e36), length * left.unit[:, 0])


@pytree
class InnerProduct:
    """Xᵀv on X as given, from a probe of v / `unit`. Without weights, there is no slack."""

    unit: AnyArray  # (replicates, q): the size of v
    total: AnyArray  # (replicates, q): the sum of v / unit
    reach: AnyArray  # (replicates, q): the largest cross moment of a column of unit mean square
    rounding: AnyArray  # (1, 1): the relative error of a sum

    def __call__(self, moments: Moments) -> Estimate:
        unit = self.unit[..., None]
        offset = moments.shift * self.total[..., None]
        score = (moments.cross + offset) * unit
        if not moments.square.shape[1]:
            return Estimate(score, jnp.zeros_like(score))
        size = jnp.sqrt(moments.square) * self.reach[..., None] + jnp.abs(offset)
        slack = self.rounding[..., None] * size * unit
        sound = in_range(moments.square) & jnp.isfinite(score + slack)
        return Estimate(jnp.where(sound, score, jnp.nan), jnp.where(sound, slack, jnp.nan))

    @staticmethod
    def exact(
        columns: AnyArray, responses: AnyArray, geometry: Geometry, resolution: float
    ) -> Exact:
        """Multiply each of (k, n) columns by its own v."""
        score = dots(columns.astype(responses.dtype), responses)
        return Exact(score, score.__array_namespace__().ones_like(score))


Scorer = Correlation | FStatistic | InnerProduct


def pearson(X: jax.Array, y: jax.Array) -> jax.Array:
    """The correlation of each column of X (n, m) with y: (m,) for y (n,), (q, m) for y (n, q).

    A constant column or response scores 0. No argument is static; the precision is the inputs'.

    >>> pearson(jnp.array([[1.0, 5.0], [2.0, 5.0], [4.0, 5.0]]), jnp.array([-2.0, -4.0, -8.0])).round(3)
    Array([-1.,  0.], dtype=float32)
    """
    dtype = jnp.result_type(X, y, jnp.float32)
    return jnp.clip(
        einsum("n...,nm->...m", _unit_columns(y, dtype), _unit_columns(X, dtype)), -1, 1
    )


def _unit_columns(x: jax.Array, dtype: jnp.dtype) -> jax.Array:
    d = jnp.asarray(x, dtype)
    d = d - d[0]
    largest = jnp.abs(d).max(axis=0)
    d = d / jnp.where(largest > 0, largest, 1)
    d = d - d.mean(axis=0)
    return d * lax.rsqrt(jnp.where(largest > 0, (d * d).sum(axis=0), 1))
