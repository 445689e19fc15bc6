"""What a call may use: a memory budget, devices and hosts, and how it shows progress."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Real
from typing import Any, Self, TypeVar

import jax

from screening._core.errors import InputError
from screening._runtime.forecast import Forecast
from screening._runtime.hosts import Hosts
from screening._runtime.quotas import memory_quota
from screening._runtime.threads import check_not_forked, cores, in_parallel, workers

T = TypeVar("T")
U = TypeVar("U")
Device = Any

CPU_MEMORY_PER_CORE = 128 * 2**20
SHARE_OF_FREE_MEMORY = 0.25
LEAST_DEFAULT_MEMORY = 2**24
# A list of this many blocks already takes seconds and a gigabyte.
MOST_BLOCKS = 2**22
# The platforms whose memory is the host's. Tests empty it, to take a GPU's route on a CPU.
HOST_PLATFORMS = {"cpu"}


@dataclass(frozen=True)
class Resources:
    memory: int
    devices: tuple[Device, ...]  # this process's
    progress: bool
    hosts: Hosts = field(default_factory=Hosts)
    forecast: Forecast = field(default_factory=Forecast, compare=False)
    repeats: int = 1  # how often the loops around this work will still do it, counting this time

    @classmethod
    def of(
        cls,
        memory: float | None,
        devices: Sequence[Device] | None,
        progress: bool,
        everywhere: bool = False,
    ) -> Self:
        """Check a caller's settings and fill in the defaults. X may be `everywhere`: on every host."""
        check_not_forked()
        if devices is None:
            devices = [default_device()]
        if not (
            isinstance(devices, list | tuple)
            and all(isinstance(device, jax.Device) for device in devices)
            and len({device.platform for device in devices}) == 1
        ):
            raise InputError(
                f"devices is {devices!r}; pass a list of JAX devices of one kind, such as jax.devices()"
            )
        named = {device.process_index for device in devices}
        index, count = jax.process_index(), jax.process_count()
        if named != {index} and len(named) < count:
            raise InputError(
                f"devices belong to the processes {sorted(named)} of {count}; pass jax.devices() in "
                "every process, or this process's own jax.local_devices()"
            )
        own = tuple(dict.fromkeys(device for device in devices if device.process_index == index))
        if memory is None:
            memory = min(map(_default_memory, own))
        if not isinstance(memory, Real) or not 1 <= memory < float("inf"):
            raise InputError(
                f"memory is {memory!r}; pass a positive number of bytes, such as 2**30"
            )
        if everywhere or len(named) > 1:
            hosts = Hosts(count, index)
            budgets, counts = zip(*hosts.each(lambda: (memory, len(own))), strict=True)
            if len(set(counts)) > 1:
                raise InputError(f"the processes have {counts} devices; give each as many")
            return cls(int(min(budgets)), own, progress and not index, hosts)
        return cls(int(memory), own, progress)

    @property
    def on_cpu(self) -> bool:
        return is_host(self.devices[0])

    def alone(self) -> Self:
        """For work that every host does whole."""
        return replace(self, hosts=Hosts())

    def map(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`in_parallel`, with a progress bar if one was asked for, or else a forecast if it is long."""
        if not self.progress:
            timer = self.forecast.timer(label, len(items) * self.repeats, workers())
            return in_parallel(work, items, timer)
        from tqdm import tqdm

        with tqdm(total=len(items), desc=label, unit="block", leave=False) as bar:
            return in_parallel(work, items, bar.update)

    def in_turn(self, items: Sequence[T], label: str) -> Iterator[tuple[T, Self]]:
        """For a loop over passes of one size: each item, and the resources for its pass.

        The forecast then covers the whole loop, whether its passes are long or many.
        """
        timer = self.forecast.timer(label, len(items) * self.repeats, 1)
        for done, item in enumerate(items):
            yield item, replace(self, repeats=len(items) * self.repeats - done)
            timer()

    def deal(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`map`, for small problems whose results every host needs."""
        return self.hosts.dealt(lambda some: self.map(work, some, label), items)


def is_host(device: Device) -> bool:
    return device.platform in HOST_PLATFORMS


def default_device() -> Device:
    """The device that JAX would use, which honours `jax.default_device`."""
    check_not_forked()
    chosen = jax.default_device.value  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _default_memory(device: Device) -> int:
    free = free_memory(device)
    if free is None:
        return int(min(CPU_MEMORY_PER_CORE * cores(), SHARE_OF_FREE_MEMORY * machine_memory()))
    return max(int(SHARE_OF_FREE_MEMORY * free), LEAST_DEFAULT_MEMORY)


def free_memory(device: Device) -> int | None:
    """None for a device that has no memory of its own, or whose allocator does not say how much.

    The limit is optional, and `cuda_async` gives 0 unless it preallocates.
    """
    stats = device.memory_stats() or {}
    limit = stats.get("bytes_limit", 0)
    return max(limit - stats.get("bytes_in_use", 0), 0) if limit > 0 else None


def slices(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in block_starts(length, size)]


def block_starts(length: int, size: int) -> range:
    """Where the blocks of an axis start. Work with too many even to list is refused at once."""
    starts = range(0, length, size)
    if len(starts) > MOST_BLOCKS:
        raise InputError(
            f"this would take {len(starts):,} blocks of {size:,}, and the limit is {MOST_BLOCKS:,}; "
            "screen X first, ask for less, or allow more memory"
        )
    return starts


@cache
def machine_memory() -> float:
    """The machine's bytes, or fewer if a container's quota says so."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_quota())


def check_fits(size: int, what: str, advice: str) -> None:
    """Refuse at once an array of more bytes than the machine has."""
    if size > (total := machine_memory()):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f} GB; {advice}"
        )
