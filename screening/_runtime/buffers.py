"""Gets host memory in front of a device, without a copy where the device is the CPU."""

import math

import jax
import numpy as np
from numpy.lib.stride_tricks import as_strided

from screening._runtime.compiling import compiled
from screening._runtime.placement import is_host
from screening._runtime.shards import Device
from screening._runtime.threads import default_device
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.windows import FlatWindow, GridWindow, Shape, Window

# JAX shares a host buffer only if it starts on this boundary, which NumPy's large arrays do not.
ALIGNMENT = 64


def stored(array: AnyArray, by_column: bool) -> AnyArray:
    """A (replicates, rows, columns) array with its axes in the order of memory, and back."""
    return array.swapaxes(1, 2) if by_column else array


def device_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which JAX holds these values."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def can_share(array: np.ndarray) -> bool:
    same_values = array.dtype.kind == "b" or array.dtype == device_dtype(array.dtype)
    return array.flags.c_contiguous and array.flags.aligned and same_values


def share(array: np.ndarray, device: Device) -> tuple[jax.Array, int]:
    """A contiguous array's own memory as a flat CPU array, and the offset of its first value.

    The view takes the whole cache lines of the array's first and last values, and no kernel reads
    the rest of those. So its length, for which programs are compiled, hardly depends on the address.
    """
    flat = array.reshape(-1).view(device_dtype(array.dtype))
    lead = flat.ctypes.data % ALIGNMENT // flat.itemsize
    boundary = as_strided(flat, (lead + 1,), (-flat.itemsize,))[lead:]
    length = lead + flat.size
    length += -length % (ALIGNMENT // flat.itemsize)
    view = as_strided(boundary, (length,), (flat.itemsize,), writeable=False)
    return jax.device_put(view, device, may_alias=True), lead


def on_default_device(arrays: list[np.ndarray]) -> list[jax.Array]:
    """Arrays from `aligned_empty`, committed to JAX's default device, which shares them if it can."""
    return jax.device_put(arrays, default_device(), may_alias=True)


def copy_to(values: AnyArray, dtype: np.dtype, device: Device) -> jax.Array:
    """A copy that no change to `values` reaches. `jnp.array` would hold it twice on the device."""
    if not isinstance(values, np.ndarray):
        return jax.device_put(values, device).astype(dtype)
    if device.platform == "cpu":  # it would share the caller's memory
        return jax.device_put(grown(values, values.shape), device, may_alias=True)
    return jax.device_put(values.astype(dtype, copy=False), device)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def grown(values: AnyArray, shape: tuple[int, ...], dtype: np.dtype | None = None) -> AnyArray:
    """With zeros up to `shape`. A copy on the host may change its `dtype`, and a CPU can share it."""
    if not isinstance(values, np.ndarray):
        return values if values.shape == shape else compiled(_padded, shape=shape)(values)
    larger = aligned_empty(shape, dtype or device_dtype(values.dtype))
    larger[tuple(map(slice, values.shape))] = values
    for axis, size in enumerate(values.shape):
        larger[(slice(None),) * axis + (slice(size, None),)] = 0
    return larger


def to_length(array: np.ndarray, length: int) -> np.ndarray:
    """With zeros at the end of its last axis."""
    return array if array.shape[-1] == length else grown(array, (*array.shape[:-1], length))


def _padded(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.numpy.pad(values, [(0, b - a) for a, b in zip(values.shape, shape, strict=True)])


def _edged(tile: jax.Array, shape: Shape) -> jax.Array:
    """Padded with zeros, but for the rows, which repeat the first."""
    larger = _padded(tile, shape)
    return jax.numpy.where(np.arange(shape[1])[:, None] < tile.shape[1], larger, larger[:, :1])


def flat_strides(shape: tuple[int, ...]) -> Shape:
    return shape[1] * shape[2], shape[2], 1


def staged_window(tile: AnyArray, shape: Shape, by_column: bool, device: Device) -> Window:
    """A window on a copy of `tile`, padded to `shape` with zeros that a scan gives no weight."""
    if not (is_host(device) or isinstance(tile, np.ndarray)):
        there = jax.device_put(tile, device)
        there = there if tile.shape == shape else compiled(_edged, shape=shape)(there)
        return GridWindow(there, np.zeros(3, np.int64), shape, by_column=False)
    dtype = device_dtype(tile.dtype)
    copy = stored(tile, by_column)
    if is_host(device) or tile.shape != shape or tile.dtype != dtype:
        copy = grown(np.asarray(copy), (shape[0], shape[2], shape[1]) if by_column else shape)
        box = stored(copy, by_column)
        # Padded rows are like the real ones, since a shift may be taken from them.
        box[:, tile.shape[1] :] = box[:, :1].copy()
    if is_host(device):
        return FlatWindow(copy.reshape(-1), np.int64(0), shape, by_column, flat_strides(copy.shape))
    return GridWindow(jax.device_put(copy, device), np.zeros(3, np.int64), shape, by_column)
