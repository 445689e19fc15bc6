"""`prepare`: a private copy of X on the device, with the statistics that every call would repeat."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from screening.design import Design, as_design
from screening.errors import InputError
from screening.inputs import Missing, allows_gaps
from screening.resources import Device, Resources, check_fits, in_parallel, slices
from screening.sources.buffers import device_dtype, stored
from screening.sources.dense import DenseSource
from screening.sources.host import HostSource
from screening.sources.products import ProductSource
from screening.sources.resident import ResidentSource
from screening.sources.source import Block, Scan, plain_probe
from screening.sources.sparse import SparseSource
from screening.sources.tiling import CELLS_IN_CACHE
from screening_kernels.moments import Moments, Place
from screening_kernels.pytree import pytree
from screening_kernels.windows import precision_of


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
    need that setting too. The copy goes to the first of `devices` and is not counted in `memory`.
    A sparse X stays sparse, on the host.

    >>> design = prepare(np.eye(5, 8))
    >>> design
    Design(5 x 8, float64)
    """
    design, gaps_allowed = as_design(X), allows_gaps(missing) and missing == "allow"
    resources = design.resources(memory, devices, progress)
    resources = replace(resources, devices=resources.devices[:1])
    if isinstance(design.source, SparseSource):
        return replace(design, source=design.source.copy())
    if isinstance(design.source, ProductSource):  # it has its own copy of the factors
        return design
    check_fits(
        math.prod(design.shape) * design.dtype.itemsize, "a copy of X", "pass it without prepare"
    )
    with jax.enable_x64(True):
        source = _copy(design, resources)
        design, statistics = replace(design, source=source), _statistics(source, resources)
        replicates, columns = np.nonzero(~np.isfinite(statistics).all(axis=1))
        if not gaps_allowed:
            for part in slices(len(columns), CELLS_IN_CACHE // design.source.shape[1]):
                design.finite_columns(replicates[part], columns[part])
        source.statistics = _copy(Design(HostSource(statistics), batched=True), resources)
    return design


def _copy(design: Design, resources: Resources) -> DenseSource:
    source, device = design.source, resources.devices[0]
    everything = source.read(*[slice(None)] * 3) if source.home is None else source.array  # type: ignore[attr-defined]
    dtype = device_dtype(source.dtype)
    if resources.on_cpu:
        values = np.asarray(everything).reshape(source.shape)
        copy = stored(np.empty(stored(values, source.by_column).shape, dtype), source.by_column)
        axis = int(np.argmax(np.abs(copy.strides) * (np.array(copy.shape) > 1)))
        ours, theirs = copy.swapaxes(0, axis), values.swapaxes(0, axis)
        parts = slices(len(ours), CELLS_IN_CACHE // ours[0].size)
        in_parallel(lambda part: np.copyto(ours[part], theirs[part]), parts)
        return HostSource(copy)
    size, stats = everything.size * dtype.itemsize, device.memory_stats()
    if stats and size > stats["bytes_limit"] - stats["bytes_in_use"]:
        raise InputError(
            f"X takes {size / 1e9:.1f} GB, more than is free on {device}; pass it without prepare"
        )
    return ResidentSource(
        jnp.array(everything, dtype, copy=True, device=device).block_until_ready()
    )


@pytree
class _Stacked:
    def __call__(self, moments: Moments, place: Place) -> jax.Array:
        return jnp.concatenate([moments.shift, moments.basis, moments.square], axis=1)


def _statistics(source: DenseSource, resources: Resources) -> np.ndarray:
    replicates, rows, columns = source.shape
    statistics = np.empty((replicates, 3, columns), precision_of(source.dtype))

    def keep(block: Block, stacked: jax.Array) -> None:
        block.write(statistics, stacked)

    probe = plain_probe(np.empty((1, 0, rows), statistics.dtype))
    source.scan(Scan(probe, _Stacked(), range(replicates)), keep, resources)
    return statistics
