"""Where a call runs: its devices, and the hosts that share it.

The layers above say what they want done, and never ask which devices or how many hosts there are.
Where the best way to compute differs by device, they read a property that names the difference.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np

from screening._core.errors import InputError
from screening._runtime.compiling import Program, fetched, padded
from screening._runtime.hosts import Hosts, checksum
from screening._runtime.memory import MemoryPlan, machine_memory, slices
from screening._runtime.processor import multiplies_bfloat16
from screening._runtime.shards import (
    Device,
    Located,
    Shards,
    even_shards,
    even_spans,
    narrowed_shards,
)
from screening._runtime.threads import (
    check_not_forked,
    cores,
    default_device,
    kernel_settings,
    serially,
)
from screening_kernels.linalg.products import AnyArray

T = TypeVar("T")

# The platforms whose memory is the host's. Tests empty it, to take a GPU's route on a CPU.
HOST_PLATFORMS = {"cpu"}

CPU_MEMORY_PER_CORE = 128 * 2**20
SHARE_OF_FREE_MEMORY = 0.25
LEAST_DEFAULT_MEMORY = 2**24
# The float64 values that stay in a core's cache, and those that keep an accelerator busy.
CACHED_CELLS = 2**18
ACCELERATOR_CELLS = 2**26
# A core solves this many small problems in the lanes of its vectors, and takes a few such batches.
VECTOR_LANES = 16
VECTOR_BATCHES = 4

BADLY_SHARDED = (
    "across hosts, X must be one matrix, sharded so that each process holds one run of its columns; "
    "pass the replicates that a process holds as its own array, with devices=jax.local_devices()"
)


class Launch(NamedTuple):
    """One call of a batched program, in which each device takes some of the problems."""

    devices: tuple[Device, ...]
    problems: list[np.ndarray]  # of each device; some may be empty
    size: int  # that each device's are padded to, to share compiled code

    def run(self, program: Program[T], operands: Sequence[tuple]) -> list[T]:
        """The result for each list of `problems`, given its operands, as NumPy arrays."""
        return fetched(program.on(self.devices, operands))


@dataclass(frozen=True)
class Placement:
    """This process's devices, and its place among the hosts. Only the runtime reads those fields."""

    devices: tuple[Device, ...]
    hosts: Hosts = field(default_factory=Hosts)

    @classmethod
    def default(cls) -> Self:
        """On the device that JAX would use in this thread."""
        return cls((default_device(),))

    @classmethod
    def of(cls, devices: Sequence[Device] | None, X: Located | None) -> Self:
        """Check a caller's `devices`. By default the work goes to where X is."""
        check_not_forked()
        if devices is None:
            devices = list(X._shards) if X and X._shards else [default_device()]
        if not (
            isinstance(devices, list | tuple)
            and all(isinstance(device, jax.Device) for device in devices)
            and len({device.platform for device in devices}) == 1
        ):
            raise InputError(
                f"devices is {devices!r}; pass a list of JAX devices of one kind, such as jax.devices()"
            )
        named = {device.process_index for device in devices}
        index = jax.process_index()
        count = jax.process_count()
        if named != {index} and len(named) < count:
            raise InputError(
                f"devices belong to the processes {sorted(named)} of {count}; pass jax.devices() in "
                "every process, or this process's own jax.local_devices()"
            )
        local = tuple(dict.fromkeys(device for device in devices if device.process_index == index))
        if len(named) > 1 or (X and X._local_columns):
            return cls(local, Hosts(count, index))
        return cls(local)

    def as_default(self) -> AbstractContextManager[object]:
        """A context in which JAX uses the first of these devices, unless told otherwise."""
        return jax.default_device(self.devices[0])

    def agreed_memory(self, memory: float) -> MemoryPlan:
        """The least of the hosts' budgets, so that they all cut their work alike."""
        budgets, counts = zip(*self.hosts.each(lambda: (memory, len(self.devices))), strict=True)
        if len(set(counts)) > 1:
            raise InputError(f"the processes have {counts} devices; give each as many")
        return MemoryPlan(int(min(budgets)))

    def default_memory(self) -> int:
        """The bytes of working memory for a caller who names none."""
        return min(map(_default_memory, self.devices))

    def dividing(self, X: Located, batched: bool) -> Self:
        """With the columns of one matrix divided among the hosts. Each host reads a stack whole."""
        hosts = self.hosts
        if not hosts.together:
            return self
        columns = X.shape[2]
        if local := X._local_columns:
            if sum(hosts.each(lambda: len(local))) != columns:
                raise InputError(BADLY_SHARDED)
            return replace(self, hosts=replace(hosts, columns=local))
        # Matrices may only share a shape, as when each host was given just its columns.
        if len(set(hosts.each(lambda: checksum((X.shape, fetched(X._sample())))))) > 1:
            raise InputError(
                "X is not the same in every process; give each the whole of X, or join their columns "
                "with jax.make_array_from_process_local_data"
            )
        if batched or columns < hosts.count**2:
            return self
        span = even_spans(range(columns), hosts.count)[hosts.index]
        return replace(self, hosts=replace(hosts, columns=range(span.first, span.end)))

    # What differs by device.

    @property
    def name(self) -> str:
        """The kind of device, for a report."""
        return f"CPU, {cores()} cores" if self.shares_memory else self.devices[0].device_kind

    @property
    def shares_memory(self) -> bool:
        """Whether NumPy and the device read each other's arrays in place, so either may do a step."""
        return shares_memory(self.devices)

    @property
    def prefers_batches(self) -> bool:
        """Whether small problems go faster as one batched program than on a thread each."""
        return not self.shares_memory

    @property
    def fast_scalar_loops(self) -> bool:
        """Whether a compiled loop of tiny steps, such as a sweep over coordinates, runs well."""
        return self.shares_memory

    @property
    def fast_bfloat16(self) -> bool:
        """Whether a matrix product is quicker in bfloat16 than in float32."""
        return not self.shares_memory or multiplies_bfloat16()

    @property
    def vector_lanes(self) -> int | None:
        """How many iterative solvers should advance in lock step, or None for all of a batch."""
        return VECTOR_LANES if self.shares_memory else None

    @property
    def tile_cells(self) -> int:
        """The values in a float64 tile that is read several times."""
        return CACHED_CELLS if self.shares_memory else ACCELERATOR_CELLS

    @property
    def batches_per_launch(self) -> int:
        """Into how many equal parts a launch divides its batch."""
        return len(self.devices)

    def tiles_in_flight(self, copied: bool) -> int:
        """How many tiles of a scan share one memory, if they are or are not `copied` to the device."""
        if self.shares_memory:
            return cores() * len(self.devices)
        # One block is computed while the host reads the results of another.
        return cores() if copied else 2

    def free_memory(self) -> int | None:
        """The least that any of the devices has free, or None if none can say."""
        known = [free for free in map(free_memory, self.devices) if free is not None]
        return min(known, default=None)

    def for_products(self, array: AnyArray, dtype: type | None = None) -> AnyArray:
        """The array where it is multiplied fastest. BLAS does half of XLA's work on a Gram matrix."""
        if self.shares_memory:
            return np.asarray(array, dtype)
        there = jax.numpy.asarray(array)  # It crosses in its own type, which may be narrower.
        return there.astype(dtype or there.dtype)

    # Work on the columns of X, which the hosts may have divided.

    @property
    def divides_columns(self) -> bool:
        """Whether a pass covers only `columns`, so that other columns must be sent for."""
        return self.hosts.columns is not None

    def columns(self, count: int) -> range:
        """Those that a pass covers here, of a matrix with `count` columns."""
        return self.hosts.columns or range(count)

    def add_up(self, work: Callable[[], object], *tables: np.ndarray, about: object = None) -> None:
        """Run a pass that fills zeros of `tables`. In the end they have every column's part.

        `about` is a tree of the arrays that define the work, which must be the same everywhere.
        """
        self.hosts.add_up(work, *tables, about=about)

    def collect(self, work: Callable[[], T], about: object = None) -> list[T]:
        """The results of `work` on each part into which the columns are divided, in their order."""
        return self.hosts.each(work, about) if self.hosts.in_step else [work()]

    def total(self, part: AnyArray) -> AnyArray:
        """A sum over all the columns, from its `part` over those that a pass covers here."""
        first, *others = self.collect(lambda: part)
        return sum(others, first)

    def locally(self, work: Callable[[], T]) -> T:
        """The result of `work` on the columns that are here. Only an error is shared."""
        found: list[T] = []
        self.hosts.each(lambda: found.append(work()))
        return found[0]

    @property
    def results_stay_here(self) -> bool:
        """Whether no result goes to another process, so that one may hold more than arrays."""
        return self.hosts.count == 1

    @property
    def reads_collectively(self) -> bool:
        """Whether a read of X made now must `collect` the columns that are elsewhere."""
        return self.hosts.in_step

    def reading_whole_rows(self) -> AbstractContextManager[None]:
        """A context for parallel work that reads any columns, which all must then do in one order."""
        return serially() if self.hosts.in_step else nullcontext()

    def check_same_call(self, facts: object) -> None:
        """Refuse a call whose `facts`, a tree of arrays, are not the same everywhere."""
        if self.hosts.count > 1:
            self.hosts.each(tuple, about=facts)

    def shards_of(self, X: Located, replicates: range) -> Shards:
        """The part of these replicates that each device works on. All have one shape."""
        if X._shards and X._shards.keys() == set(self.devices):
            return narrowed_shards(X._shards, replicates)
        return even_shards(self.devices, replicates, self.columns(X.shape[2]))

    def gather_size(self, X: Located, memory: MemoryPlan, cell_bytes: int) -> int:
        """How many values of X to gather and work on at a time."""
        if X._shards and not self.shares_memory:
            return min(ACCELERATOR_CELLS, memory.tile_size(cell_bytes, in_flight=2))
        return min(CACHED_CELLS, memory.tile_size(cell_bytes))

    # Small problems.

    def even_panel(self, count: int) -> int:
        """The most of `count` problems that a panel may take, if all are to have a panel to work on."""
        return -(-count // (1 if self.divides_columns else self.hosts.count))

    def launches(
        self,
        X: Located,
        problems: np.ndarray,
        replicates: np.ndarray,
        panel: tuple[range, int],
        affordable: int,
        lock_step: int,
    ) -> list[Launch]:
        """Group problems of one shape into launches of a few sizes.

        Args:
            X: the matrix that they read.
            problems: their numbers.
            replicates: the replicate of each.
            panel: the replicates of the panel that they come from, and its number of problems.
            affordable: how many fit in memory.
            lock_step: how many can usually advance together, or 0 if that would not pay.
        """
        devices, shares = self._shares(X, problems, replicates, *panel)
        longest = max(map(len, shares))
        if self.prefers_batches:
            size = min(1 << affordable.bit_length() - 1, padded(longest, 1))
        else:
            threads = 1 if self.hosts.in_step else cores()
            each = min(lock_step // max(threads, len(devices)), affordable // len(devices))
            sizes = (VECTOR_LANES * VECTOR_BATCHES, VECTOR_LANES)
            size = next((size for size in sizes if size <= each), 1)
        return [
            Launch(devices, [share[part] for share in shares], size)
            for part in slices(longest, size)
        ]

    def _shares(
        self, X: Located, problems: np.ndarray, replicates: np.ndarray, panel: range, count: int
    ) -> tuple[tuple[Device, ...], list[np.ndarray]]:
        """A replicate stays on the device that holds it. The problems of one matrix are split evenly."""
        devices = self.devices[:count]
        if len(devices) == 1:
            return devices, [problems]
        shards = self.shards_of(X, panel)
        if not X._shards or len({shard.columns for shard in shards.values()}) > 1:
            return devices, np.array_split(problems, len(devices))
        return tuple(shards), [problems[r.owns(replicates)] for r, _ in shards.values()]


def beside_columns(
    X: Located, replicates: np.ndarray, columns: np.ndarray, operands: T
) -> Iterator[tuple[np.ndarray, T | None]]:
    """Divide work on gathered columns by where they lie, and send its `operands` there.

    Yields:
        The places of some of the columns in the list, and the operands on their device. Those are
        None where NumPy should do the work, as it does sooner for a few columns.
    """
    if not X._shards:
        yield np.arange(len(columns)), None
        return
    for device, shard in X._shards.items():
        places = np.flatnonzero(shard.owns(replicates, columns))
        with kernel_settings():
            many = len(places) * X.shape[1] > CACHED_CELLS
            sent = jax.device_put(operands, device) if many else None
        yield places, sent


def shares_memory(devices: Iterable[Device]) -> bool:
    """Whether these devices and NumPy read each other's arrays in place."""
    return all(map(is_host, devices))


def is_host(device: Device) -> bool:
    return device.platform in HOST_PLATFORMS


def free_memory(device: Device) -> int | None:
    """None for a device that has no memory of its own, or whose allocator does not say how much.

    The limit is optional, and `cuda_async` gives 0 unless it preallocates.
    """
    stats = device.memory_stats() or {}
    limit = stats.get("bytes_limit", 0)
    return max(limit - stats.get("bytes_in_use", 0), 0) if limit > 0 else None


def _default_memory(device: Device) -> int:
    free = free_memory(device)
    if free is None:
        return int(min(CPU_MEMORY_PER_CORE * cores(), SHARE_OF_FREE_MEMORY * machine_memory()))
    return max(int(SHARE_OF_FREE_MEMORY * free), LEAST_DEFAULT_MEMORY)
