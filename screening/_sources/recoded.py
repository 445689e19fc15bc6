"""Views of a stored matrix: turned, or with the numbers that stand for "missing" read as NaN."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from screening._runtime.buffers import device_dtype
from screening._runtime.compiling import compiled
from screening._runtime.shards import Device
from screening._sources.chunked import Store
from screening._sources.source import Reader, Source, View
from screening_kernels.linalg.products import precision_of

if TYPE_CHECKING:
    import h5py
    import zarr

T = TypeVar("T")

NEARBY_ENTRIES = 2**17


def without_codes(values: ArrayLike, codes: np.ndarray) -> np.ndarray:
    """A floating-point copy with NaN for each code."""
    values = np.asarray(values)
    if values.dtype.kind == "f":
        # A code such as -9.99 was rounded when it was stored.
        with np.errstate(over="ignore"):
            codes = codes.astype(values.dtype)
    recoded = values.astype(precision_of(values.dtype))
    for code in codes:
        recoded[values == code] = np.nan
    return recoded


class RecodedSource(View):
    """A dense X whose codes become NaN a tile at a time."""

    def __init__(self, stored: Source, codes: np.ndarray) -> None:
        super().__init__(stored, precision_of(stored.dtype))
        self.codes = codes

    def read(self, replicates: slice, rows: slice, columns: slice) -> np.ndarray:
        return without_codes(self.base._read_box(replicates, rows, columns), self.codes)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return without_codes(self.base.gather(replicates, columns), self.codes)

    def _expanding(self, device: Device) -> Reader:
        """Narrow integers cross as they are stored."""
        if self.base.dtype.itemsize >= self.dtype.itemsize or self.base.dtype.kind == "f":
            return self._read_box

        def read(*box: slice) -> jax.Array:
            values = self.base._read_box(*box)
            sent = jax.device_put(np.asarray(values, device_dtype(values.dtype)), device)
            return compiled(_without_integer_codes)(sent, self.codes)

        return read


def _without_integer_codes(values: jax.Array, codes: jax.Array) -> jax.Array:
    coded = (values[..., None] == codes).any(axis=-1)
    return jax.numpy.where(coded, np.nan, values.astype(precision_of(values.dtype)))


class TurnedArray:
    """An HDF5 or Zarr array with its last two axes exchanged, as `ChunkedSource` reads it."""

    def __init__(self, array: "h5py.Dataset | zarr.Array") -> None:
        self.array = array
        self.dtype = array.dtype
        self.shape = _turned(array.shape)
        self.chunks = _turned(array.chunks or (1, array.shape[-1]))

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self.array[_turned(box)]).mT


def _turned(axes: tuple[T, ...]) -> tuple[T, ...]:
    return (*axes[:-2], axes[-1], axes[-2])


class StoredSparse:
    """Compressed rows or columns in an HDF5 or Zarr group, as `SparseSource` reads them.

    AnnData and 10x both keep SciPy's `data`, `indices` and `indptr`. Unlike AnnData's own class,
    this one needs no attributes on the group, and can be turned and recoded.
    """

    def __init__(
        self,
        group: Mapping[str, Store],
        form: str,
        shape: tuple[int, int],
        codes: np.ndarray | None = None,
    ) -> None:
        self.group = group
        self.format = form
        self.shape = shape
        self.codes = codes
        self.data = group["data"]
        self.indices = group["indices"]
        self.starts = group["indptr"][:].astype(np.int64)
        self.dtype = self.data.dtype if codes is None else precision_of(self.data.dtype)
        lines, self.length = shape if form == "csr" else shape[::-1]
        if (
            self.starts.shape != (lines + 1,)
            or self.starts[0] != 0
            or (np.diff(self.starts) < 0).any()
            or self.starts[-1] > min(self.data.shape[0], self.indices.shape[0])
        ):
            raise ValueError(f"its indptr does not fit a {form} matrix of shape {shape}")

    def to_memory(self) -> sparse.sparray:
        whole = slice(0, len(self.starts) - 1)
        return self[whole if self.format == "csr" else (slice(None), whole)]

    def __getitem__(self, key: slice | tuple[slice, slice | np.ndarray]) -> sparse.sparray:
        """`[rows]` of compressed rows, or `[:, columns]` of compressed columns, in rising order."""
        if isinstance(key, slice):
            return self._lines(key.start, key.stop)
        columns = key[1]
        if isinstance(columns, slice):
            return self._lines(columns.start, columns.stop).T
        # Columns that lie close together are read at once, since they share chunks.
        blocks = self.starts[columns] // NEARBY_ENTRIES
        groups = np.split(columns, np.flatnonzero(np.diff(blocks)) + 1) if len(columns) else []
        parts = [self._lines(near[0], near[-1] + 1)[near - near[0]] for near in groups]
        return sparse.vstack(parts or [self._lines(0, 0)], "csr").T

    def _lines(self, first: int, end: int) -> sparse.csr_array:
        starts = self.starts[first : end + 1]
        entries = slice(int(starts[0]), int(starts[-1]))
        values = self.data[entries]
        if self.codes is not None:
            values = without_codes(values, self.codes)
        parts = values, self.indices[entries], starts - starts[0]
        lines = sparse.csr_array(parts, shape=(end - first, self.length))
        lines.check_format()
        return lines
