"""A dense X with missing values, read as if each held its column's mean."""

from functools import partial

import numpy as np

from screening._runtime.compiling import where_held
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._sources.source import Reader, Source, View
from screening._sources.streaming import BYTES_PER_VALUE, TileRequest
from screening._sources.tiles import Tile
from screening._sources.tiling import CELLS_IN_CACHE, Axis, Cut
from screening_kernels.linalg.products import AnyArray, einsum, precision_of

# Each step on a device's tile is a launch, so its tiles are large.
CELLS_ON_DEVICE = 2**28


class FilledSource(View):
    def __init__(self, incomplete: Source, means: np.ndarray) -> None:
        super().__init__(incomplete, means.dtype)
        self.means = means

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        return self._read_with(self.base._read_box, replicates, rows, columns)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        values = self.base.gather(replicates, columns)
        return _with_means(values, self.means[replicates, columns, None])

    def _expanding(self, device: Device) -> Reader:
        return partial(self._read_with, self.base._expanding(device))

    def _read_with(self, read: Reader, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        return _with_means(read(replicates, rows, columns), self.means[replicates, None, columns])

    def _stack(self, replicates: np.ndarray) -> AnyArray:
        return _with_means(self.base._stack(replicates), self.means[replicates, None])


def _with_means(values: AnyArray, means: AnyArray) -> AnyArray:
    return where_held(_replaced, values)(values, means)


def _replaced(values: AnyArray, means: AnyArray) -> AnyArray:
    xp = values.__array_namespace__()
    return xp.where(xp.isnan(values), means, values)


def fill_missing(source: Source, weights: np.ndarray, resources: Resources) -> Source:
    """`source` itself if it is complete. The means are weighted by `weights`, (replicates or 1, n)."""
    if source.dtype.kind in "biu":
        return source
    replicates, rows, columns = source.shape
    weights = np.broadcast_to(weights, (replicates, rows))
    means = np.zeros((replicates, columns), precision_of(source.dtype))
    incomplete = False

    def find_means(tile: Tile) -> None:
        nonlocal incomplete
        missing = tile.values.__array_namespace__().isnan(tile.values)
        if missing.any():
            incomplete = True
            r = tile.replicates
            means[r, tile.part] = column_means(tile.values, missing, weights[r])

    cut = Cut(
        Axis.COLUMNS,
        line_bytes=BYTES_PER_VALUE * rows,
        best_lines=(CELLS_ON_DEVICE if source.on_device else CELLS_IN_CACHE // 4) // rows,
        least_lines=1 if source.by_column else 16,
    )
    request = TileRequest(range(replicates), cut, "filling missing values", resources)
    source._map_tiles(request, find_means)
    return FilledSource(source, means) if incomplete else source


def rounding_of_mean(mean: AnyArray, spread: AnyArray) -> AnyArray:
    """A column's value this near its mean is taken for the mean, as 0.2 is among 0.1 and 0.3.

    Otherwise the order of a sum would decide whether the filled rows tie with it in rank.
    """
    return np.finfo(np.float64).eps * (2 * abs(mean) + 8 * spread)


@np.errstate(invalid="ignore", over="ignore")
def column_means(tile: AnyArray, missing: AnyArray, weights: AnyArray) -> AnyArray:
    """(R, w), in float64, of the values of a tile (R, n, w) that are not `missing`."""
    xp = tile.__array_namespace__()
    counted = ~missing & (weights > 0)[..., None]
    # About a value of its own, the mean of a constant column is exactly that constant.
    shift = xp.take_along_axis(tile, counted.argmax(axis=1)[:, None], axis=1).astype(np.float64)
    shift = xp.where(xp.isfinite(shift), shift, 0)
    shifted = xp.where(counted, tile - shift, 0)
    total = einsum("rn,rnm->rm", weights, shifted)
    share = einsum("rn,rnm->rm", weights, counted)
    offset = total / xp.where(share > 0, share, 1)
    mean = shift[:, 0] + offset
    if precision_of(tile.dtype) == np.float64:
        spread = xp.maximum(shifted.max(axis=1), -shifted.min(axis=1))
        rounding = rounding_of_mean(mean, spread)
        equal = (shifted >= (offset - rounding)[:, None]) & (
            shifted <= (offset + rounding)[:, None]
        )
        equal &= counted
        if xp is not np or equal.any():
            value = xp.take_along_axis(tile, equal.argmax(axis=1)[:, None], axis=1)[:, 0]
            mean = xp.where(equal.any(axis=1), value, mean)
    # An infinity is reported where it stands, not where it would have been copied to.
    return xp.where(xp.isfinite(mean), mean, 0)
