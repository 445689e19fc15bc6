"""What a call may use: a memory budget, devices and hosts, and how it shows progress."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self, TypeVar

import jax

from screening.errors import InputError
from screening.hosts import Hosts
from screening.threads import cores, in_parallel

T = TypeVar("T")
U = TypeVar("U")
Device = Any

CPU_MEMORY_PER_CORE = 128 * 2**20
SHARE_OF_FREE_DEVICE_MEMORY = 0.25
# The platforms whose memory is the host's. Tests empty it, to take a GPU's route on a CPU.
HOST_PLATFORMS = {"cpu"}


@dataclass(frozen=True)
class Resources:
    memory: int
    devices: tuple[Device, ...]  # this process's
    progress: bool
    hosts: Hosts = field(default_factory=Hosts)

    @classmethod
    def of(
        cls,
        memory: float | None,
        devices: Sequence[Device] | None,
        progress: bool,
        everywhere: bool = False,
    ) -> Self:
        """Check a caller's settings and fill in the defaults. X may be `everywhere`: on every host."""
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

    def map(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`in_parallel`, with a progress bar on standard error if one was asked for."""
        if not self.progress:
            return in_parallel(work, items)
        from tqdm import tqdm

        with tqdm(total=len(items), desc=label, unit="block", leave=False) as bar:

            def counted(item: T) -> U:
                result = work(item)
                bar.update()
                return result

            return in_parallel(counted, items)

    def deal(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`map`, for small problems whose results every host needs."""
        return self.hosts.dealt(lambda some: self.map(work, some, label), items)


def is_host(device: Device) -> bool:
    return device.platform in HOST_PLATFORMS


def default_device() -> Device:
    """The device that JAX would use, which honours `jax.default_device`."""
    chosen = jax.default_device.value  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _default_memory(device: Device) -> int:
    free = free_memory(device)
    return (
        CPU_MEMORY_PER_CORE * cores() if free is None else int(SHARE_OF_FREE_DEVICE_MEMORY * free)
    )


def free_memory(device: Device) -> int | None:
    """None for a device that has no memory of its own."""
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None


def slices(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def machine_memory() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check_fits(size: int, what: str, advice: str) -> None:
    """Refuse at once an array of more bytes than the machine has."""
    if size > (total := machine_memory()):
        raise InputError(
            f"{what} would take {size / 1e9:,.0f} GB, and this machine has {total / 1e9:,.0f} GB; {advice}"
        )
