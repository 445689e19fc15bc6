"""A dense X read as the midranks of its columns."""

import jax
import jax.numpy as jnp
import numpy as np

from screening._data.design import Design
from screening._runtime.buffers import device_dtype
from screening._runtime.compiling import compiled
from screening._runtime.shards import Device
from screening._sources.scanning import StagedTiles
from screening._sources.source import Reader, Source
from screening._sources.tiling import MOST_ROWS
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.ranks import midranks as device_midranks

SORTED_CELLS = 2**16
SORTING_BYTES = 32  # on a device, for each value: its copies, its place, and the ends of its tie


class RankSource(Source):
    """Among the rows `used`. The others repeat the first of those."""

    by_column = True
    needs_whole_columns = True

    def __init__(self, design: Design, used: np.ndarray) -> None:
        self.design = design
        self.shape = design.source.shape
        self.used = used
        self._staged = StagedTiles()
        narrow = design.precision == np.float32 and len(used) <= MOST_ROWS
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        self._expansion_bytes = design.source._expansion_bytes + SORTING_BYTES * len(used)

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        whole_columns = self.design._finite_block(replicates, slice(None), columns)
        return self._ranks(whole_columns.mT).mT[:, rows]

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        return self._ranks(self.design._finite_columns(replicates, columns)[None])[0]

    def _expanding(self, device: Device) -> Reader:
        """The values cross in their own form, and are ranked there."""
        read_values = self.design.source._expanding(device)
        ranked = compiled(_ranks_on_device, dtype=self.dtype)
        rows_used = jax.device_put((np.flatnonzero(self.used), self._places_among_used), device)

        def read(replicates: slice, rows: slice, columns: slice) -> jax.Array:
            values = read_values(replicates, slice(0, self.shape[1]), columns)
            if isinstance(values, np.ndarray):
                values = values.astype(device_dtype(values.dtype), copy=False)
            ranks = ranked(jax.device_put(values, device), *rows_used)
            return ranks if rows == slice(0, self.shape[1]) else ranks[:, rows]

        return read

    @property
    def _places_among_used(self) -> np.ndarray:
        return (self.used.cumsum() - 1).clip(0)

    def _ranks(self, values: AnyArray) -> np.ndarray:
        values = np.asarray(values)
        if self.used.all():
            return midranks(values, self.dtype)
        return midranks(values[..., self.used], self.dtype)[..., self._places_among_used]


def _ranks_on_device(
    tile: jax.Array, used: jax.Array, places: jax.Array, dtype: np.dtype
) -> jax.Array:
    """A column that is not finite gets NaNs. A pass then gathers it, and that names the value."""
    columns = tile.mT
    if len(used) < len(places):
        ranks = device_midranks(columns[..., used])[..., places]
    else:
        ranks = device_midranks(columns)
    finite = jnp.isfinite(columns).all(axis=2, keepdims=True)
    return jnp.where(finite, ranks, jnp.nan).astype(dtype).mT


def midranks(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Along the last of three axes, from 0, a few columns at a time so that they stay in cache."""
    ranks = np.empty(values.shape, dtype)
    n = values.shape[2]
    step = max(SORTED_CELLS // n, 1)
    plain = np.tile(np.arange(n, dtype=dtype), step)
    # NumPy's vectorised sort takes no narrower type.
    wide = np.promote_types(values.dtype, np.float32 if values.dtype.kind == "f" else np.int32)
    for r, first in np.ndindex(len(values), -(-values.shape[1] // step)):
        part = slice(first * step, (first + 1) * step)
        some = np.ascontiguousarray(values[r, part], wide)
        order = (np.argsort(some, axis=1) + n * np.arange(len(some))[:, None]).ravel()
        ordered = some.ravel()[order]
        ascending = plain[: some.size]
        starts = np.append(True, ordered[1:] != ordered[:-1])
        starts[::n] = True
        if not starts.all():
            firsts = np.flatnonzero(starts)
            lengths = np.diff(firsts, append=some.size)
            ascending = (ascending[firsts] + (lengths - 1) / 2).astype(dtype).repeat(lengths)
        ranks[r, part].reshape(-1)[order] = ascending
    return ranks
