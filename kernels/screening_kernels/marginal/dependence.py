"""Model-free measures of dependence, of columns x (n, w) with responses y (q, n), as (q, w).

Every step works on all the columns at once. A constant one gets NaN. `order` (q, n) sorts y.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import dots
from screening_kernels.linalg.standardise import Scaling, standardise

# Rows that one step of a loop takes, so that it reads and writes its totals less often.
UNROLLED = 8


def _standard(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In float64, since these measures are small differences of large sums; and 1, or NaN if constant."""
    z, _, gain = standardise(
        x, jnp.full(len(x), 1 / len(x), jnp.float64), Scaling(True, True), False
    )
    return z, jnp.where(gain > 0, 1, jnp.nan)


class _RunningSums(NamedTuple):
    """The state of `sirs` as it goes up the sorted rows. Each field is (w,)."""

    below: jax.Array  # the sum of the rows so far
    total: jax.Array  # of the squares of those sums


def sirs(x: jax.Array, y: jax.Array, order: jax.Array) -> jax.Array:
    """The mean over j of (Σᵢ zᵢ [yᵢ < yⱼ] / n)², for standardised z (Zhu, Li, Li and Zhu 2011)."""
    z, defined = _standard(x)
    n = len(x)

    def step(sums: _RunningSums, row: tuple[jax.Array, jax.Array]) -> tuple[_RunningSums, None]:
        number, count = row
        return _RunningSums(sums.below + z[number], sums.total + count * sums.below**2), None

    def of_response(response: tuple[jax.Array, jax.Array]) -> jax.Array:
        values, rows = response
        ordered = values[rows]
        # Tied rows all see the sum that stands before the first of them.
        counts = jnp.zeros(n).at[jnp.searchsorted(ordered, ordered)].add(1)
        zeros = jnp.zeros_like(z[0])
        sums, _ = lax.scan(step, _RunningSums(zeros, zeros), (rows, counts))
        return sums.total / n**3

    return lax.map(of_response, (y, order)) * defined


def distance_correlation(
    x: jax.Array, x_order: jax.Array | None, y: jax.Array, order: jax.Array
) -> jax.Array:
    """Székely's, from the V-statistics, in O(n √n) for each column. `x_order` (w, n) sorts the columns.

    The work is Σᵢⱼ |xᵢ − xⱼ| |yᵢ − yⱼ|. Rows are cut into blocks by y. Pairs within a block are summed
    outright, and the others in one sweep up each column, which keeps a count and a sum for each block.
    """
    z, defined = _standard(x)
    n = len(x)
    rows = jnp.argsort(z, axis=0) if x_order is None else x_order.T
    ordered = jnp.take_along_axis(z, rows, axis=0, mode="promise_in_bounds")
    x_sums = _distance_sums(ordered)
    size = UNROLLED * math.ceil(2 * math.sqrt(n) / UNROLLED)

    def of_response(response: tuple[jax.Array, jax.Array]) -> jax.Array:
        values, y_order = response
        v = _standard(values[:, None])[0][:, 0]
        rank = jnp.zeros(n, jnp.int32).at[y_order].set(jnp.arange(n, dtype=jnp.int32))
        y_sums = _distance_sums(v[y_order, None])
        blocks = jnp.pad(y_order, (0, -n % size)).reshape(-1, size)
        real = (jnp.arange(blocks.size) < n).reshape(blocks.shape)
        distances = jnp.abs(v[blocks][:, None] - v[blocks][..., None])
        distances *= real[:, None] & real[..., None]
        to_all = y_sums[rank, 0]
        to_other_blocks = to_all - distances.sum(axis=2).ravel()[rank]
        table = jnp.stack([v, rank // size, to_other_blocks, to_all], axis=1)
        swept = _sweep(ordered, x_sums, rows, table, len(blocks))
        pairs = _within(z[blocks], distances) + swept.across
        covariance = _distance_covariance(pairs, swept.mixed, x_sums, y_sums)
        scale = jnp.sqrt(_distance_variance(x_sums) * _distance_variance(y_sums))
        return jnp.sqrt(jnp.clip(covariance / scale, 0, 1))

    return lax.map(of_response, (y, order)) * defined


def _distance_sums(ordered: jax.Array) -> jax.Array:
    """Σᵢ |xᵢ − xⱼ| for each row j of sorted columns that sum to zero."""

    def step(below: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, excess_below = row
        return below + values, excess_below * values - 2 * below

    n = len(ordered)
    return lax.scan(step, jnp.zeros_like(ordered[0]), (ordered, 2.0 * jnp.arange(n) - n))[1]


def _distance_covariance(
    pairs: jax.Array | float, mixed: jax.Array, first: jax.Array, second: jax.Array
) -> jax.Array:
    """Its square, from the sum over pairs and the sum over rows of their two sums of distances."""
    n = len(first)
    return pairs / n**2 - 2 * mixed / n**3 + first.sum(axis=0) * second.sum(axis=0) / float(n) ** 4


def _distance_variance(sums: jax.Array) -> jax.Array:
    return _distance_covariance(2.0 * len(sums) ** 2, dots(sums.T, sums.T), sums, sums)


def _within(x: jax.Array, distances: jax.Array) -> jax.Array:
    """The sum over pairs in one block, for blocks x (K, b, w) and their responses' distances (K, b, b)."""

    def of_block(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        values, _ = block

        def step(total: jax.Array, some: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            for row, distance in zip(*some, strict=True):
                total += jnp.abs(values - row) * distance[:, None]
            return total, None

        steps = (array.reshape(-1, UNROLLED, array.shape[1]) for array in block)
        return lax.scan(step, jnp.zeros_like(values), tuple(steps))[0].sum(axis=0)

    return lax.map(of_block, (x, distances)).sum(axis=0)


class _Sweep(NamedTuple):
    """The state of a sweep up the sorted columns."""

    counts: jax.Array  # (blocks, w): of the rows so far in each block
    sums: jax.Array  # (blocks, w): of their responses
    across: jax.Array  # (w,): the sum over pairs in different blocks
    mixed: jax.Array  # (w,): the sum over rows of the product of their two sums of distances


def _sweep(
    ordered: jax.Array, x_sums: jax.Array, rows: jax.Array, table: jax.Array, count: int
) -> _Sweep:
    """`table` has each row's response, its block, and its distances to other blocks and to all rows."""
    blocks = jnp.arange(count, dtype=ordered.dtype)[:, None]

    def step(state: _Sweep, row: tuple[jax.Array, ...]) -> tuple[_Sweep, None]:
        x, x_sum, number = row
        y, block, to_other_blocks, to_all = table.at[number].get(mode="promise_in_bounds").T
        terms = jnp.sign(block - blocks) * (y * state.counts - state.sums)
        below = sum(terms[1:], terms[0])
        here = block == blocks
        return _Sweep(
            state.counts + here,
            state.sums + here * y,
            state.across + 2 * x * (2 * below - to_other_blocks),
            state.mixed + x_sum * to_all,
        ), None

    by_block = jnp.zeros((count, ordered.shape[1]))
    total = jnp.zeros_like(ordered[0])
    return lax.scan(step, _Sweep(by_block, by_block, total, total), (ordered, x_sums, rows))[0]
