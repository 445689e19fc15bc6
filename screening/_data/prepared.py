"""`prepare`: a private copy of X on the device, with the statistics that every call would repeat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from screening._core.errors import InputError
from screening._core.types import Missing
from screening._data.design import Design, as_design
from screening._data.problems import allows_gaps
from screening._runtime.buffers import device_dtype, stored
from screening._runtime.memory import check_fits, slices
from screening._runtime.placement import free_memory
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device
from screening._runtime.threads import in_parallel, kernel_settings
from screening._sources.dense import DenseSource
from screening._sources.interactions import ProductSource
from screening._sources.ndarray import HostSource
from screening._sources.resident import ResidentSource
from screening._sources.source import Scan, Source, plain_vectors
from screening._sources.sparse import SparseSource
from screening._sources.tiling import CELLS_IN_CACHE
from screening_kernels.linalg.products import precision_of
from screening_kernels.linalg.pytree import pytree
from screening_kernels.scan.moments import Moments, Place

# The rest is left for working memory.
MOST_OF_FREE_MEMORY = 0.9


def prepare(
    X: Any,
    *,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Design:
    """Copy X to the device and measure its columns once, for repeated calls with other responses.

    Changing X afterwards changes nothing. With `missing="allow"` gaps are kept, and later calls
    need that setting too. The copy is sharded over `devices`, and is not counted in `memory`. It stays
    on the host if it is sparse, or too large for them.

    Args:
        X: (n, m) or (R, n, m), of any kind that `scores` takes.
        missing: "allow" keeps gaps; otherwise a NaN is refused here.
        memory: bytes of working memory for measuring the columns.
        devices: the JAX devices that share the copy; by default where X is, or JAX's default device.
        progress: whether to show a bar on standard error.

    Returns:
        A `Design` that any function takes as X.

    >>> design = prepare(np.eye(5, 8))
    >>> design
    Design(5 x 8, float64)
    """
    design, gaps_allowed = as_design(X), allows_gaps(missing) and missing == "allow"
    resources = design.resources(memory, devices, progress)
    if isinstance(design.source, SparseSource):
        return replace(design, source=design.source.copy())
    if isinstance(design.source, ProductSource):  # it has its own copy of the factors
        return design
    with kernel_settings():
        return resources.placement.locally(lambda: _measured(design, gaps_allowed, resources))


def _measured(design: Design, gaps_allowed: bool, resources: Resources) -> Design:
    source = _copy(design.source, resources)
    design, statistics = replace(design, source=source), _statistics(source, resources)
    own = resources.placement.columns(source.shape[2])
    replicates, columns = np.nonzero(
        ~np.isfinite(statistics[..., own.start : own.stop]).all(axis=1)
    )
    for part in slices(len(columns) * (not gaps_allowed), CELLS_IN_CACHE // source.shape[1]):
        design.finite_columns(replicates[part], own.start + columns[part])
    source.statistics = HostSource(statistics)
    if resources.placement.divides_columns:
        source.local_columns = own
    if source.shards:
        source.statistics = ResidentSource.copied(source.statistics, source.shards)
    return design


def _copy(source: Source, resources: Resources) -> DenseSource:
    shards, dtype = (
        resources.placement.shards_of(source, range(source.shape[0])),
        device_dtype(source.dtype),
    )
    r, j = next(iter(shards.values()))
    size = r.size * source.shape[1] * j.size * dtype.itemsize
    if resources.placement.shares_memory:
        check_fits(size * len(shards), "a copy of X", "pass it without prepare")
    if (
        len(shards) > 1
        or resources.placement.divides_columns
        or not resources.placement.shares_memory
    ):
        if resident := _on_devices(source, shards, size):
            return resident
        if resources.placement.divides_columns:
            raise InputError("X is too large for these devices; pass it without prepare")
        check_fits(size * len(shards), "a copy of X", "pass it without prepare")
    values = np.asarray(source.read(*[slice(None)] * 3))
    copy = stored(np.empty(stored(values, source.by_column).shape, dtype), source.by_column)
    axis = int(np.argmax(np.abs(copy.strides) * (np.array(copy.shape) > 1)))
    ours, theirs = copy.swapaxes(0, axis), values.swapaxes(0, axis)
    parts = slices(len(ours), CELLS_IN_CACHE // ours[0].size)
    in_parallel(lambda part: np.copyto(ours[part], theirs[part]), parts)
    return HostSource(copy)


def _on_devices(source: Source, shards: dict[Device, Block], size: int) -> ResidentSource | None:
    """None if some device has no room for `size` bytes. Not every allocator can say so beforehand."""
    if any(
        free is not None and size >= MOST_OF_FREE_MEMORY * free for free in map(free_memory, shards)
    ):
        return None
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


def _statistics(source: DenseSource, resources: Resources) -> np.ndarray:
    replicates, rows, columns = source.shape
    statistics = np.zeros((replicates, 3, columns), precision_of(source.dtype))

    def keep(block: Block, stacked: jax.Array) -> None:
        block.write(statistics, stacked)

    probe = plain_vectors(np.empty((1, 0, rows), statistics.dtype))
    source.scan(Scan(probe, _Stacked(), range(replicates)), keep, resources)
    return statistics
