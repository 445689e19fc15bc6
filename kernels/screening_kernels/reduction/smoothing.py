"""Predicts responses from a few indices of unit variance, by a plane and local planes on its residuals."""

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, einsum
from screening_kernels.reduction.bins import points_of
from screening_kernels.reduction.local import Anchors, Sample, fit_planes, over_anchors

# A prediction may pass the responses' range by this share of it.
OVERSHOOT = 0.25
# How far past the data, in standard deviations beyond one bandwidth, a fit keeps its slope.
BEYOND = 0.5
# The ridge penalty on the local slopes, which weighs as much as this many rows one bandwidth away.
RIDGE = 0.08


def smooth(
    sample: Sample,
    points: jax.Array,
    left_out: jax.Array | None,
    k: AnyArray,
    bandwidths: jax.Array,
    bins: int = 0,
) -> jax.Array:
    """Predictions (H, q, A) at the points (d, A), for each of H bandwidths.

    `left_out` (A,) is a row that each point's fit must not use. `bins` is as in `points_of`.

    Past the data a fit goes on for a bandwidth and `BEYOND`, and is then level. An infinite bandwidth
    gives the plane.
    """
    index, y, present = sample
    plane = fit_planes(index, y, present[None], 0.0)

    def linear(points: jax.Array) -> jax.Array:
        return plane.y + einsum("dq,da->qa", plane.slope[..., 0], points - plane.x)

    def extent(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        low, high = (
            jnp.where(present > 0, s * values, jnp.inf).min(axis=1, keepdims=True) for s in (1, -1)
        )
        return low, -high

    def predict(tile: tuple[jax.Array, jax.Array | None]) -> tuple[None, jax.Array]:
        points, left_out = tile
        weights = rows.neighbourhoods(jnp.clip(points, first, last), k, left_out)

        def at(h: jax.Array) -> jax.Array:
            near = jnp.clip(points, first - h - BEYOND, last + h + BEYOND)
            fits = planes(weights(h), RIDGE * jnp.minimum(h, 1) ** 2, left_out=left_out)
            return linear(near) + fits.at(near)

        return None, lax.map(at, bandwidths)

    rows = points_of(index, present, bins)
    planes = rows.planes(index, y - linear(index))
    first, last = extent(index)
    low, high = extent(y)
    margin = OVERSHOOT * (high - low)
    return jnp.clip(
        over_anchors(predict, (points, left_out), len(rows.counts))[1], low - margin, high + margin
    )


def left_out_errors(
    sample: Sample, anchors: Anchors, k: AnyArray, bandwidths: jax.Array, bins: int = 0
) -> jax.Array:
    """The leave-one-out errors (H, q, A) at the anchors, which may or may not be among the rows present."""
    rows = anchors.rows
    return (
        sample.y[:, rows] - smooth(sample, sample.x[:, rows], rows, k, bandwidths, bins)
    ) * anchors.weight


def lane_errors(
    sample: Sample, anchors: Anchors, bandwidths: jax.Array, lanes: AnyArray | None, bins: int = 0
) -> jax.Array:
    """(L, H, q, A): `left_out_errors` for each of L sets of indices, `sample.x` (L, d, n).

    If `lanes` is given, only that many are fitted, so that one program serves any number up to L.
    """
    room, d, _ = sample.x.shape

    def fill(lane: jax.Array, table: jax.Array) -> jax.Array:
        one = sample._replace(x=sample.x[lane])
        return table.at[lane].set(left_out_errors(one, anchors, d, bandwidths, bins))

    shape = room, len(bandwidths), len(sample.y), len(anchors.rows)
    return lax.fori_loop(
        0, room if lanes is None else lanes, fill, jnp.zeros(shape, sample.y.dtype)
    )
