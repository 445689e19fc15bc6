"""A private dense copy of X, on the devices if it fits, with the statistics that scans would repeat."""

import jax
import jax.numpy as jnp
import numpy as np

from screening._core.errors import InputError
from screening._runtime.buffers import device_dtype, stored
from screening._runtime.memory import check_fits, slices
from screening._runtime.placement import Placement
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Shards
from screening._runtime.threads import in_parallel
from screening._sources.ndarray import HostSource
from screening._sources.resident import ResidentSource
from screening._sources.scanning import Scan, plain_vectors
from screening._sources.source import Source
from screening._sources.tiling import CELLS_IN_CACHE
from screening_kernels.linalg.products import precision_of
from screening_kernels.linalg.pytree import pytree
from screening_kernels.scan.moments import Moments, Place

# The rest is left for working memory.
MOST_OF_FREE_MEMORY = 0.9


def measured_copy(source: Source, resources: Resources) -> tuple[Source, np.ndarray, np.ndarray]:
    """The copy, and the replicates and columns in it whose statistics are not finite."""
    placement = resources.placement
    copy = _copy(source, placement)
    statistics = _statistics(copy, resources)
    copy._statistics = HostSource(statistics)
    if copy._shards:
        copy._statistics = ResidentSource.copied(copy._statistics, copy._shards)
    here = placement.columns(source.shape[2])
    if placement.divides_columns:
        copy._local_columns = here
    finite = np.isfinite(statistics[..., here.start : here.stop]).all(axis=1)
    replicates, columns = np.nonzero(~finite)
    return copy, replicates, here.start + columns


def _copy(source: Source, placement: Placement) -> Source:
    shards = placement.shards_of(source, range(source.shape[0]))
    dtype = device_dtype(source.dtype)
    r, j = next(iter(shards.values()))
    size = r.size * source.shape[1] * j.size * dtype.itemsize
    if placement.shares_memory:
        check_fits(size * len(shards), "a copy of X", "pass it without prepare")
    if len(shards) > 1 or placement.divides_columns or not placement.shares_memory:
        free = placement.free_memory()
        has_room = free is None or size < MOST_OF_FREE_MEMORY * free
        if has_room and (resident := _on_devices(source, shards)):
            return resident
        if placement.divides_columns:
            raise InputError("X is too large for these devices; pass it without prepare")
        check_fits(size * len(shards), "a copy of X", "pass it without prepare")
    return HostSource(_in_memory(source, dtype))


def _in_memory(source: Source, dtype: np.dtype) -> np.ndarray:
    """In X's order of memory, with each core copying a part of the outermost axis."""
    values = np.asarray(source._read_box())
    copy = stored(np.empty(stored(values, source.by_column).shape, dtype), source.by_column)
    axis = int(np.argmax(np.abs(copy.strides) * (np.array(copy.shape) > 1)))
    target = copy.swapaxes(0, axis)
    origin = values.swapaxes(0, axis)
    parts = slices(len(target), CELLS_IN_CACHE // target[0].size)
    in_parallel(lambda part: np.copyto(target[part], origin[part]), parts)
    return copy


def _on_devices(source: Source, shards: Shards) -> ResidentSource | None:
    """None if some device has no room. Not every allocator can say so beforehand."""
    try:
        return ResidentSource.copied(source, shards)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            return None
        raise


@pytree
class _Stacked:
    def __call__(self, moments: Moments, place: Place) -> jax.Array:
        return jnp.concatenate([moments.shift, moments.basis, moments.square], axis=1)


def _statistics(source: Source, resources: Resources) -> np.ndarray:
    replicates, rows, columns = source.shape
    statistics = np.zeros((replicates, 3, columns), precision_of(source.dtype))

    def keep(block: Block, stacked: jax.Array) -> None:
        block.write(statistics, stacked)

    vectors = plain_vectors(np.empty((1, 0, rows), statistics.dtype))
    source.scan(Scan(vectors, _Stacked(), range(replicates)), keep, resources)
    return statistics
