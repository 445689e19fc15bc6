"""Model-free measures of dependence, of columns x (n, w) with responses y (q, n), as (q, w).

Columns are the lanes of every vector operation. A constant one gets NaN. `order` (q, n) sorts y.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import dots
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.scan.windows import precision_of

# Rows that one step of a loop takes, so that it reads and writes its totals less often.
UNROLLED = 8


def _standard(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In float64, since these measures are small differences of large sums; and 1, or NaN if constant."""
    z, _, gain = standardise(
        x, jnp.full(len(x), 1 / len(x), jnp.float64), Scaling(True, True), False
    )
    return z, jnp.where(gain > 0, 1, jnp.nan)


def sirs(x: jax.Array, y: jax.Array, order: jax.Array) -> jax.Array:
    """The mean over j of (Σᵢ zᵢ [yᵢ < yⱼ] / n)², for standardised z (Zhu, Li, Li and Zhu 2011)."""
    (z, defined), n = _standard(x), len(x)

    def step(state: tuple, row: tuple) -> tuple[tuple, None]:
        below, total = state
        return (below + z[row[0]], total + row[1] * below**2), None

    def of_response(response: tuple[jax.Array, jax.Array]) -> jax.Array:
        ordered = response[0][response[1]]
        # Tied rows all see the sum that stands before the first of them.
        counts = jnp.zeros(n).at[jnp.searchsorted(ordered, ordered)].add(1)
        return lax.scan(step, (jnp.zeros_like(z[0]),) * 2, (response[1], counts))[0][1] / n**3

    return lax.map(of_response, (y, order)) * defined


def distance_correlation(
    x: jax.Array, x_order: jax.Array | None, y: jax.Array, order: jax.Array
) -> jax.Array:
    """Székely's, from the V-statistics, in O(n √n) for each column. `x_order` (w, n) sorts the columns.

    The work is Σᵢⱼ |xᵢ − xⱼ| |yᵢ − yⱼ|. Rows are cut into blocks by y. Pairs within a block are summed
    outright, and the others in one sweep up each column, which keeps a count and a sum for each block.
    """
    (z, defined), n = _standard(x), len(x)
    rows = jnp.argsort(z, axis=0) if x_order is None else x_order.T
    ordered = jnp.take_along_axis(z, rows, axis=0, mode="promise_in_bounds")
    spreads = _distance_sums(ordered)
    size = UNROLLED * math.ceil(2 * math.sqrt(n) / UNROLLED)

    def of_response(response: tuple[jax.Array, jax.Array]) -> jax.Array:
        v, order = _standard(response[0][:, None])[0][:, 0], response[1]
        rank = jnp.zeros(n, jnp.int32).at[order].set(jnp.arange(n, dtype=jnp.int32))
        sums = _distance_sums(v[order, None])
        blocks = jnp.pad(order, (0, -n % size)).reshape(-1, size)
        real = (jnp.arange(blocks.size) < n).reshape(blocks.shape)
        gaps = jnp.abs(v[blocks][:, None] - v[blocks][..., None]) * (
            real[:, None] & real[..., None]
        )
        own = sums[rank, 0]
        outside = own - gaps.sum(axis=2).ravel()[rank]
        table = jnp.stack([v, rank // size, outside, own], axis=1)
        across, mixed = _sweep(ordered, spreads, rows, table, len(blocks))
        joint = _centred(_within(z[blocks], gaps) + across, mixed, spreads, sums)
        scale = jnp.sqrt(_variance(spreads) * _variance(sums))
        return jnp.sqrt(jnp.clip(joint / scale, 0, 1))

    return lax.map(of_response, (y, order)) * defined


def _distance_sums(ordered: jax.Array) -> jax.Array:
    """Σᵢ |xᵢ − xⱼ| for each row j of sorted columns that sum to zero."""

    def step(below: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return below + row[0], row[1] * row[0] - 2 * below

    n = len(ordered)
    return lax.scan(step, jnp.zeros_like(ordered[0]), (ordered, 2.0 * jnp.arange(n) - n))[1]


def _centred(pairs: Any, mixed: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """The squared distance covariance, from the sum over pairs and that over rows of their two sums."""
    n = len(first)
    return pairs / n**2 - 2 * mixed / n**3 + first.sum(axis=0) * second.sum(axis=0) / float(n) ** 4


def _variance(sums: jax.Array) -> jax.Array:
    return _centred(2.0 * len(sums) ** 2, dots(sums.T, sums.T), sums, sums)


def _within(x: jax.Array, gaps: jax.Array) -> jax.Array:
    """For blocks x (K, b, w), and the distances (K, b, b) of their responses."""

    def of_block(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        x = block[0]

        def step(total: jax.Array, some: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            for row, gap in zip(*some, strict=True):
                total += jnp.abs(x - row) * gap[:, None]
            return total, None

        steps = (a.reshape(-1, UNROLLED, a.shape[1]) for a in block)
        return lax.scan(step, jnp.zeros_like(x), tuple(steps))[0].sum(axis=0)

    return lax.map(of_block, (x, gaps)).sum(axis=0)


def _sweep(
    ordered: jax.Array, spreads: jax.Array, rows: jax.Array, table: jax.Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """The sum over pairs in different blocks, and Σⱼ of the product of row j's two sums of distances."""
    blocks = jnp.arange(count, dtype=ordered.dtype)[:, None]

    def step(state: tuple, row: tuple) -> tuple[tuple, None]:
        (counts, sums, across, mixed), (x, spread, number) = state, row
        y, block, outside, own = table.at[number].get(mode="promise_in_bounds").T
        terms = jnp.sign(block - blocks) * (y * counts - sums)
        below, here = sum(terms[1:], terms[0]), block == blocks
        return (
            counts + here,
            sums + here * y,
            across + 2 * x * (2 * below - outside),
            mixed + spread * own,
        ), None

    tables, totals = (jnp.zeros((count, ordered.shape[1])),) * 2, (jnp.zeros_like(ordered[0]),) * 2
    return lax.scan(step, (*tables, *totals), (ordered, spreads, rows))[0][2:]


def of_function(
    function: Callable[[jax.Array, jax.Array], Any], x: jax.Array, y: jax.Array
) -> jax.Array:
    """A caller's measure of a column and a response. It is infinite where that is not finite."""
    dtype = precision_of(x.dtype)
    with jax.default_matmul_precision("highest"):
        each = jax.vmap(
            lambda column, response: jnp.asarray(function(column, response), dtype), (1, None)
        )
        found = lax.map(lambda response: each(x.astype(dtype), response), y.astype(dtype))
    return jnp.where((x == x[0]).all(axis=0), jnp.nan, jnp.where(jnp.isnan(found), jnp.inf, found))
