"""The contraction of one tile of X against a thin matrix: the inner loop of every pass.

Each body below computes the same sums of d = x - shift. They differ only in the order in which they
walk memory, which is what XLA does not choose well on its own.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.products import AnyArray, einsum, rough_einsum
from screening_kernels.windows import Window

Walk = Literal["stream", "fold", "sweep"]

# Columns that one core streams at a time: a group of their rows stays in its L2 cache.
STRIP_COLUMNS = 8192
STREAM_ROWS = 10
FOLD_SEGMENTS = 32
# One core needs several sequential streams to keep its memory channel busy.
SWEEP_STREAMS = 4
# With more probe vectors than this, a matrix product beats fused sums.
MOST_THIN = 14
CENTRE_ROWS = 8


class Probe(NamedTuple):
    """Row vectors to contract with, each (replicates or 1, count, rows); a count may be 0."""

    responses: AnyArray
    basis: AnyArray
    weights: AnyArray


class Moments(NamedTuple):
    """For d = x - shift: responses · d, basis · d and weights · d², each (replicates, count, columns)."""

    shift: jax.Array
    cross: jax.Array
    basis: jax.Array
    square: jax.Array


class Place(NamedTuple):
    """Where a tile lies. To keep one shape, tiles overlap or overhang, so each owns only a part."""

    numbers: AnyArray  # the bounds of the owned replicates and columns, within the tile

    def owned(self, replicates: int, columns: int) -> jax.Array:
        r, j = jnp.arange(replicates)[:, None], jnp.arange(columns)
        first_r, end_r, first_j, end_j = self.numbers
        return (first_r <= r) & (r < end_r) & (first_j <= j) & (j < end_j)


def tile_moments(
    window: Window, probe: Probe, shift: jax.Array | None, walk: Walk, rough: bool = False
) -> Moments:
    """The moments of a tile in the probe's precision, about `shift` or one of the tile's own.

    Tiles that share their columns and their shift merge by addition. If `rough`, the responses'
    product may be rounded to bfloat16.
    """
    multiplied = _multiplied(probe)
    if rough and shift is None:
        # Near the mean, because the rough product's error grows with the norm of d.
        first, *rest = _top_rows(window, CENTRE_ROWS, probe.weights.dtype)
        shift = first + reduce(add, [row - first for row in rest]) / CENTRE_ROWS
    thin = Probe(*(part[:, :0] if many else part for part, many in zip(probe, multiplied, strict=True)))
    sums: list[jax.Array] = []
    if any(part.shape[1] for part in thin):
        linear = jnp.concatenate(_on_all_replicates(thin[:2]), axis=1)
        shift, sums = _WALKS[walk](window, linear, thin.weights, shift)
    shift = _own_shift(window, shift, probe.weights)
    cross, basis, square = _split(sums, thin, shift)
    d = window.read().astype(shift.dtype) - shift
    return Moments(
        shift,
        _times(probe.responses, d, rough_einsum if rough else einsum) if multiplied[0] else cross,
        _times(probe.basis, d, einsum) if multiplied[1] else basis,
        _times(probe.weights, d * d, einsum) if multiplied[2] else square,
    )


def _multiplied(probe: Probe) -> list[bool]:
    """Which parts of a probe go through a matrix product: the largest, until the rest are thin."""
    counts = [part.shape[1] for part in probe]
    multiplied = [False] * 3
    while sum(counts) > MOST_THIN:
        largest = counts.index(max(counts))
        counts[largest], multiplied[largest] = 0, True
    return multiplied


def _times(vectors: jax.Array, tile: jax.Array, multiply: Callable[..., jax.Array]) -> jax.Array:
    if len(vectors) < len(tile):
        return multiply("pn,rnm->rpm", vectors[0], tile)
    return multiply("rpn,rnm->rpm", vectors, tile)


def typical_value(a: AnyArray, b: AnyArray, c: AnyArray) -> AnyArray:
    """The median of three rows: a shift that one wild row cannot spoil and that adds no rounding."""
    xp = a.__array_namespace__()
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


def _on_all_replicates(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    replicates = max(len(array) for array in arrays)
    return [jnp.broadcast_to(array, (replicates, *array.shape[1:])) for array in arrays]


def _split(sums: Sequence[jax.Array], probe: Probe, shift: jax.Array) -> list[jax.Array]:
    rest = iter(sums)
    return [
        jnp.concatenate([shift[:, :0], *(next(rest) for _ in range(part.shape[1]))], axis=1)
        for part in probe
    ]


def _top_rows(window: Window, count: int, dtype: jnp.dtype) -> list[jax.Array]:
    return [window.cut(1, i % window.shape[1], 1).read().astype(dtype) for i in range(count)]


def _own_shift(window: Window, shift: jax.Array | None, like: jax.Array) -> jax.Array:
    return typical_value(*_top_rows(window, 3, like.dtype)) if shift is None else shift


def _terms(d: jax.Array, linear: jax.Array, weights: jax.Array) -> list[jax.Array]:
    """Each probe vector times a piece of d, before summing over its rows."""
    return [d * linear[:, j, :, None] for j in range(linear.shape[1])] + [
        d * d * weights[:, j, :, None] for j in range(weights.shape[1])
    ]


def _total(pieces: Sequence[list[jax.Array]]) -> list[jax.Array]:
    return [reduce(add, terms) for terms in zip(*pieces, strict=True)]


def _columns(shift: jax.Array | None, start: int | jax.Array, size: int) -> jax.Array | None:
    return None if shift is None else lax.dynamic_slice_in_dim(shift, start, size, 2)


def _stream(
    window: Window, linear: jax.Array, weights: jax.Array, shift: jax.Array | None
) -> tuple[jax.Array, list[jax.Array]]:
    """Wide rows: add a few at a time to running sums, strip by strip."""
    _, rows, columns = window.shape
    count = linear.shape[1] + weights.shape[1]
    strips = next(s for s in range(-(-columns // STRIP_COLUMNS), columns + 1) if columns % s == 0)
    width, steps = columns // strips, -(-rows // STREAM_ROWS)
    vectors = jnp.concatenate([linear, weights], axis=1)
    vectors = jnp.pad(vectors, ((0, 0), (0, 0), (0, steps * STREAM_ROWS - rows)))

    def strip_sums(start: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        strip = window.cut(2, start, width)
        centre = _own_shift(strip, _columns(shift, start, width), linear)

        def add_rows(step: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            first = step * STREAM_ROWS
            group = lax.dynamic_slice_in_dim(vectors, first, STREAM_ROWS, 2, allow_negative_indices=False)
            a, w = jnp.split(group, [linear.shape[1]], axis=1)
            pieces = []
            for i in range(STREAM_ROWS):
                row = strip.cut(1, lax.min(first + i, rows - 1), 1).read().astype(linear.dtype)
                pieces.append(_terms(row - centre, a[..., i : i + 1], w[..., i : i + 1]))
            return _total([sums, _paired(_total(pieces))])

        sums = lax.fori_loop(0, steps, add_rows, _paired([jnp.zeros_like(centre)] * count))
        return centre, _unpaired(sums)

    by_strip = lax.map(strip_sums, jnp.arange(strips) * width)
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, 2).reshape(-1, 1, columns), by_strip)


def _paired(sums: list[jax.Array]) -> list[jax.Array]:
    # A CPU fusion has one output. As a complex number it carries two sums for one read of the rows.
    pairs = [lax.complex(a, b) for a, b in zip(sums[::2], sums[1::2], strict=False)]
    return pairs + sums[2 * len(pairs) :]


def _unpaired(sums: list[jax.Array]) -> list[jax.Array]:
    return [part for s in sums for part in ((s.real, s.imag) if jnp.iscomplexobj(s) else (s,))]


def _fold(
    window: Window, linear: jax.Array, weights: jax.Array, shift: jax.Array | None
) -> tuple[jax.Array, list[jax.Array]]:
    """Short or narrow tiles: add segments of rows elementwise, then sum what little is left."""
    rows = window.shape[1]
    shift = _own_shift(window, shift, linear)
    length = -(-rows // FOLD_SEGMENTS)
    pieces = []
    for first in range(0, rows, length):
        start = min(first, rows - length)
        segment = slice(start, start + length)
        a, w = (v[..., segment] for v in (linear, weights))
        if start < first:
            a, w = (v * (jnp.arange(length) >= first - start) for v in (a, w))
        pieces.append(_terms(window.cut(1, start, length).read().astype(linear.dtype) - shift, a, w))
    return shift, [partial.sum(axis=1, keepdims=True) for partial in _total(pieces)]


def _sweep(
    window: Window, linear: jax.Array, weights: jax.Array, shift: jax.Array | None
) -> tuple[jax.Array, list[jax.Array]]:
    """Contiguous columns: one reduction with all the sums as its outputs, several columns abreast."""
    columns = window.shape[2]
    streams = SWEEP_STREAMS if columns % SWEEP_STREAMS == 0 else 1
    width = columns // streams
    shifts, terms = [], []
    for start in range(0, columns, width):
        x = window.cut(2, start, width).read().astype(linear.dtype)
        centre = _columns(shift, start, width)
        if centre is None:
            centre = typical_value(*(x[:, min(i, x.shape[1] - 1), None] for i in range(3)))
        shifts.append(centre)
        terms += [term.swapaxes(1, 2) for term in _terms(x - centre, linear, weights)]
    zeros = [jnp.zeros((), linear.dtype)] * len(terms)
    sums = lax.reduce(terms, zeros, lambda a, b: list(map(add, a, b)), (2,))
    count = len(sums) // streams
    joined = [jnp.concatenate(sums[j::count], axis=1)[:, None] for j in range(count)]
    return jnp.concatenate(shifts, axis=2), joined


_WALKS = {"stream": _stream, "fold": _fold, "sweep": _sweep}
