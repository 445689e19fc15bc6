"""Runs a kernel of one matrix on whole replicates of X, in one launch for each device that holds any.

Matrices on the host that fit in `memory` are sent whole, as many at a time as do.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening._runtime.buffers import grown
from screening._runtime.compiling import MOST_LANES, compiled, concatenated, fetched, padded
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Span
from screening._sources.filled_later import FilledWindow
from screening._sources.source import Source
from screening._sources.streaming import BYTES_PER_VALUE, EVERYTHING
from screening._sources.tiling import Axis, Cut, Tiling, equal_size, shared_size, tiled
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.windows import GridWindow, Window

T = TypeVar("T")


class Launched(NamedTuple, Generic[T]):
    """The results of some launches, still on their devices. Arrays lead with replicates and variants."""

    parts: list[T]
    owned: list[slice]  # of the replicates of each part

    def joined(self) -> T:
        """On the host, in the order of the replicates."""
        pairs = zip(fetched(self.parts), self.owned, strict=True)
        parts = [jax.tree.map(lambda a, r=r: a[r], part) for part, r in pairs]
        return parts[0] if len(parts) == 1 else concatenated(parts)


@dataclass(frozen=True)
class WholeMatrices:
    """Some replicates of X. A kernel gets each as a `Window`, with `tile_cells` to work through it."""

    source: Source
    replicates: range
    resources: Resources
    tiling: Tiling
    height: int  # to which the rows are padded with zeros

    @classmethod
    def of(
        cls, source: Source, replicates: range, height: int, resources: Resources
    ) -> Self | None:
        """None if X should be streamed: on a CPU, if it is large and on the host, or if it is divided."""
        count, rows, columns = source.shape
        placement = resources.placement
        line_bytes = BYTES_PER_VALUE * height
        if not placement.prefers_batches:  # BLAS forms a Gram matrix with half of XLA's work
            return None
        if source.on_device:
            every = len(replicates) * columns
            cut = Cut(Axis.COLUMNS, line_bytes, every, lambda length, _: length, least_lines=every)
        elif (source.is_dense_array or count > 1) and columns <= resources.memory.tile_size(
            line_bytes
        ):
            most = padded(len(replicates), 1) * columns
            cut = Cut(Axis.COLUMNS, line_bytes, most, lambda length, _: length, shared_size)
        else:
            return None
        tiling = tiled(source, replicates, cut, resources)
        if tiling.lines.length < columns or placement.divides_columns:
            return None
        if source.on_device and not (
            height == rows and _in_place(source)._is_readable_in_place(tiling.shards)
        ):
            return None
        return cls(source, replicates, resources, tiling, height)

    def launch(
        self, kernel: Callable[..., T], operands: tuple, beside: int, **static: Hashable
    ) -> Launched[T]:
        """`map`, keeping the results where they are."""
        found: dict[Span, T] = {}
        self.map(kernel, operands, beside, found.__setitem__, **static)
        spans = sorted(found, key=lambda span: span.first)
        return Launched([found[span] for span in spans], [span.local for span in spans])

    def map(
        self,
        kernel: Callable[..., T],
        operands: tuple,
        beside: int,
        consume: Callable[[Span, T], object],
        **static: Hashable,
    ) -> None:
        """Call `kernel(X, *operands, tile_cells, **static)` for each replicate and variant.

        Args:
            kernel: a function of one matrix.
            operands: arrays that lead with (replicates or 1, variants or 1).
            beside: how many values the kernel makes for each matrix, beside its tiles.
            consume: takes some replicates, counted from the first, and their results.
            static: the kernel's other arguments.
        """
        affordable = self.resources.memory.tile_size(BYTES_PER_VALUE, in_flight=2)
        cells = 1 << min(self.resources.placement.tile_cells, affordable).bit_length() - 1
        size = self.height * self._width + beside
        together = min(cells // size, MOST_LANES)
        program = compiled(
            _on_each,
            of_one=kernel,
            together=max(together, 1),
            tile_cells=cells,
            options=tuple(static.items()),
        )

        def run(block: Block) -> None:
            span = block.replicates.moved(-self.replicates.start)
            weights = jax.tree.map(partial(_part, block.replicates), self.source._fill_weights)
            own = jax.tree.map(partial(_part, span), operands)
            found = program(self._window(block), weights, own)
            # A copy of X is freed only when its launch ends.
            consume(span, found if self.source.on_device else jax.block_until_ready(found))

        self.tiling.map(run, "multiplying X", self.resources)

    @property
    def at_once(self) -> int:
        """How many replicates a launch takes."""
        return self.tiling.replicates.size

    @property
    def _width(self) -> int:
        """A wide copy gets columns of zeros, so that nearby sizes share compiled code."""
        _, rows, columns = self.source.shape
        return columns if self.source.on_device or rows > columns else padded(columns, 8)

    def _window(self, block: Block) -> Window:
        r, j = block
        if self.source.on_device:
            shards = self.tiling.shards.items()
            device = next(
                device
                for device, held in shards
                if r.first in range(held.replicates.first, held.replicates.end)
            )
            return _in_place(self.source)._windows(device)(r, Span.of(0, self.height), j)
        values = self.source._read_box(slice(r.start, r.end), EVERYTHING, EVERYTHING)
        shape = r.size, self.height, self._width
        return GridWindow(grown(values, shape), np.zeros(3, np.int64), shape, by_column=False)


def _in_place(source: Source) -> Source:
    return source if source._fill_weights is None else source._unfilled()


def _part(replicates: Span, array: np.ndarray) -> np.ndarray:
    """A span that overhangs the array repeats the array's nearest entry."""
    if len(array) == 1 or (replicates.start, replicates.size) == (0, len(array)):
        return array
    return array.take(replicates.start + np.arange(replicates.size), axis=0, mode="clip")


def _on_each(
    X: Window,
    fill_weights: jax.Array | None,
    operands: tuple,
    of_one: Callable[..., T],
    together: int,
    tile_cells: int,
    options: tuple[tuple[str, Hashable], ...],
) -> T:
    shape = X.shape[0], max(array.shape[1] for array in jax.tree.leaves(operands))
    count = shape[0] * shape[1]

    def one(number: AnyArray) -> T:
        r, variant = divmod(number, shape[1])

        def own(array: jax.Array) -> jax.Array:
            return array[r if len(array) > 1 else 0, variant if array.shape[1] > 1 else 0]

        matrix = X.cut(0, r, 1) if shape[0] > 1 else X
        if fill_weights is not None:
            matrix = FilledWindow.of(matrix, own(fill_weights[:, None]), tile_cells)
        return of_one(matrix, *jax.tree.map(own, operands), tile_cells=tile_cells, **dict(options))

    if count == 1:
        return jax.tree.map(lambda array: array[None, None], one(0))
    size = equal_size(count, together)
    # The last batch is filled up, so that no second program is compiled for it.
    numbers = jnp.arange(count + -count % size).clip(max=count - 1)
    if size == 1:
        found = lax.map(one, numbers)
    elif size == count:
        found = jax.vmap(one)(numbers)
    else:
        batches = lax.map(jax.vmap(one), numbers.reshape(-1, size))
        found = jax.tree.map(lambda array: lax.collapse(array, 0, 2), batches)
    return jax.tree.map(lambda array: array[:count].reshape(*shape, *array.shape[1:]), found)
