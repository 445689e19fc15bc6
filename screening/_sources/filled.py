"""A dense X with gaps, read as if each gap held its column's mean."""

import numpy as np

from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._sources.dense import DenseSource
from screening._sources.shards import boxes
from screening._sources.tiling import CELLS_IN_CACHE, CELLS_TO_GPU
from screening_kernels.linalg.products import AnyArray, einsum, precision_of


class FilledSource(DenseSource):
    def __init__(self, gapped: DenseSource, means: np.ndarray) -> None:
        self.gapped, self.means = gapped, means
        self.shape, self.dtype, self.by_column = gapped.shape, means.dtype, gapped.by_column
        self.chunks, self.shards = gapped.chunks, gapped.shards

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        tile = self.gapped.read(replicates, rows, columns)
        return _filled(tile, self.means[replicates, None, columns])

    def stack(self, replicates: np.ndarray) -> AnyArray:
        return _filled(self.gapped.stack(replicates), self.means[replicates, None])

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        return _filled(
            self.gapped.gather(replicates, columns), self.means[replicates, columns, None]
        )

    def sample(self) -> list[AnyArray]:
        return self.gapped.sample()


def _filled(values: AnyArray, means: AnyArray) -> AnyArray:
    xp = values.__array_namespace__()
    return xp.where(xp.isnan(values), means, values)


def fill_gaps(source: DenseSource, weights: np.ndarray, resources: Resources) -> DenseSource:
    """`source` itself if it has no gaps. The means are weighted by `weights`, (replicates or 1, n)."""
    if source.dtype.kind in "biu":
        return source
    replicates, rows, columns = source.shape
    weights = np.broadcast_to(weights, (replicates, rows))
    means = np.zeros((replicates, columns), precision_of(source.dtype))
    most = CELLS_TO_GPU * 16 if source.shards else CELLS_IN_CACHE // 4
    most = min(most, resources.memory.tile_size(32)) // rows
    most = max(most, 1 if source.by_column else 16)

    def find_means(box: tuple[Device, slice, slice]) -> bool:
        _, r, j = box
        tile = source.read(r, slice(None), j)
        gaps = tile.__array_namespace__().isnan(tile)
        if found := bool(gaps.any()):
            means[r, j] = _means(tile, gaps, weights[r])
        return found

    blocks = boxes(resources.placement.shards_of(source, range(replicates)), most // columns, most)
    gapped = any(resources.map(find_means, blocks, "filling gaps"))
    return FilledSource(source, means) if gapped else source


def rounding_of_mean(mean: AnyArray, spread: AnyArray) -> AnyArray:
    """A column's value this near its mean is taken for the mean, as 0.2 is among 0.1 and 0.3.

    Otherwise the order of a sum would decide whether the filled rows tie with it in rank.
    """
    return np.finfo(np.float64).eps * (2 * abs(mean) + 8 * spread)


@np.errstate(invalid="ignore", over="ignore")
def _means(tile: AnyArray, gaps: AnyArray, weights: np.ndarray) -> AnyArray:
    xp = tile.__array_namespace__()
    counted = ~gaps & (weights > 0)[..., None]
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
        if (equal := equal & counted).any():
            value = xp.take_along_axis(tile, equal.argmax(axis=1)[:, None], axis=1)[:, 0]
            mean = xp.where(equal.any(axis=1), value, mean)
    # An infinity is reported where it stands, not where it would have been copied to.
    return xp.where(xp.isfinite(mean), mean, 0)
