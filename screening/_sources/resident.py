"""X in the memory of one device or several, where it stays."""

from collections.abc import Callable
from operator import attrgetter
from typing import Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial

from screening._core.errors import InputError
from screening._runtime.buffers import copy_to, device_dtype
from screening._runtime.compiling import compiled, fetched, padded
from screening._runtime.placement import BADLY_SHARDED, shares_memory
from screening._runtime.shards import Block, Device, Shards, Span
from screening._runtime.threads import kernel_settings
from screening._sources.source import Source
from screening_kernels.linalg.products import AnyArray
from screening_kernels.scan.windows import GridWindow, Window, stored_values


class ResidentSource(Source):
    """A piece stays (n, m) or (R, n, m) as it came, because adding an axis outside `jit` would copy it."""

    on_device = True
    is_dense_array = True
    _shards: Shards

    def __init__(
        self, shape: tuple[int, int, int], shards: Shards, pieces: list[jax.Array]
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(pieces[0].dtype)
        self._shards = shards
        self.pieces = dict(zip(shards, pieces, strict=True))

    @classmethod
    def of(cls, X: jax.Array) -> Self | None:
        """None if X is sharded in another way than by columns or replicates, and cannot be resharded."""
        shape = (len(X) if X.ndim == 3 else 1, X.shape[-2], X.shape[-1])
        piece = (1, *X.sharding.shard_shape(X.shape))[-3:]
        if piece[1] < shape[1] or (piece[0] < shape[0] and piece[2] < shape[2]):
            return cls._by_columns(X)
        shards: Shards = {}
        pieces = []
        for shard in X.addressable_shards:
            r, _, j = (part.start or 0 for part in (slice(0), *shard.index)[-3:])
            held = Block(Span.of(r, r + piece[0]), Span.of(j, j + piece[2]))
            if held not in shards.values():
                shards[shard.device] = held
                pieces.append(shard.data)
        return cls(shape, shards, pieces)

    @classmethod
    def _by_columns(cls, X: jax.Array) -> Self | None:
        devices = sorted(X.sharding.device_set, key=attrgetter("id"))
        if X.shape[-1] % len(devices) or not X.is_fully_addressable:
            return None
        last_axis = PartitionSpec(*[None] * (X.ndim - 1), "columns")
        return cls.of(jax.device_put(X, NamedSharding(Mesh(devices, ("columns",)), last_axis)))

    @classmethod
    def copied(cls, source: Source, shards: Shards) -> Self:
        def piece(device: Device, held: Block) -> jax.Array:
            r, j = (slice(span.start, span.start + span.size) for span in held)
            values = source._reader_for(device)(r, slice(0, source.shape[1]), j)
            return copy_to(values, device_dtype(source.dtype), device)

        pieces = jax.block_until_ready([piece(*shard) for shard in shards.items()])
        return cls(source.shape, shards, pieces)

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        """On the device that holds it, or on the host if it takes several."""
        wanted = range(self.shape[0])[replicates], range(self.shape[2])[columns]
        i = range(self.shape[1])[rows]
        parts = {}
        for device, held in self._shards.items():
            r, j = map(Span.within, held, wanted)
            if r.length and j.length:
                origin = np.array([r.local.start, i.start, j.local.start])
                box = GridWindow(self.pieces[device], origin, (r.length, len(i), j.length), False)
                parts[r.first, j.first] = compiled(stored_values)(box)
        if len(parts) == 1:
            return parts.popitem()[1]
        values = np.empty((len(wanted[0]), len(i), len(wanted[1])), self.dtype)
        self._check_whole(sum(part.size for part in parts.values()) == values.size)
        for (r0, j0), part in fetched(parts).items():
            r0 -= replicates.start
            j0 -= columns.start
            values[r0 : r0 + len(part), :, j0 : j0 + part.shape[2]] = part
        return values

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        """On the device that holds them, or on the host if it takes several."""
        parts = []
        for device, held in self._shards.items():
            here = np.flatnonzero(held.owns(replicates, columns))
            whole = len(here) == len(columns)
            if whole or len(here):
                picks = here if whole else np.resize(here, padded(max(len(here), 64), 1))
                places = (
                    replicates[picks] - held.replicates.start,
                    columns[picks] - held.columns.start,
                )
                parts.append((here, compiled(_gather)(self.pieces[device], *places)))
            if whole:
                return parts[0][1]
        values = np.empty((len(columns), self.shape[1]), self.dtype)
        self._check_whole(sum(len(here) for here, _ in parts) == len(columns))
        for here, part in fetched(parts):
            values[here] = part[: len(here)]
        return values

    def _stack(self, replicates: np.ndarray) -> AnyArray:
        held = self._among_replicates(replicates)
        return super()._stack(replicates) if held is None else compiled(_replicates)(*held)

    def _among_replicates(self, replicates: np.ndarray) -> tuple[jax.Array, np.ndarray] | None:
        for device, (r, j) in self._shards.items():
            if r.owns(replicates).all() and j.length == self.shape[2]:
                return self.pieces[device], replicates - r.start
        return None

    @property
    def _holds_whole_replicates(self) -> bool:
        return all(held.columns.length == self.shape[2] for held in self._shards.values())

    def _deferred_stack(self, replicates: np.ndarray) -> Callable[[], AnyArray]:
        held = self._among_replicates(replicates)
        return super()._deferred_stack(replicates) if held is None else Partial(_replicates, *held)

    @staticmethod
    def _check_whole(whole: bool) -> None:
        if not whole:
            raise InputError(
                "some of these columns of X are on other hosts; pass X whole to this call, "
                "as an array or a file"
            )

    def _is_readable_in_place(self, shards: Shards) -> bool:
        return shards.keys() == self._shards.keys()

    def _windows(self, device: Device) -> Callable[[Span, Span, Span], Window]:
        piece = self.pieces[device]
        held = self._shards[device]

        def window(r: Span, i: Span, j: Span) -> Window:
            origin = np.array([r.start - held[0].start, i.start, j.start - held[1].start])
            return GridWindow(piece, origin, (r.size, i.size, j.size), by_column=False)

        return window


def _replicates(piece: jax.Array, replicates: jax.Array) -> jax.Array:
    stack = piece.reshape(-1, *piece.shape[-2:])
    # Picking the only replicate would copy it.
    return stack if len(stack) == len(replicates) == 1 else stack[replicates]


def _gather(piece: jax.Array, replicates: jax.Array, columns: jax.Array) -> jax.Array:
    return piece[:, columns].T if piece.ndim == 2 else piece[replicates, :, columns]


def source_of(X: jax.Array) -> ResidentSource | None:
    """None for an array that is best read as NumPy's."""
    if X.is_fully_replicated and shares_memory(X.devices()):
        return None
    with kernel_settings():
        source = ResidentSource.of(X)
    if X.is_fully_addressable or X.is_fully_replicated:
        return source
    if source is None or X.ndim == 3:
        raise InputError(BADLY_SHARDED)
    spans = [shard.columns for shard in source._shards.values()]
    source._local_columns = range(min(s.first for s in spans), max(s.end for s in spans))
    return source
