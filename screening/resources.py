"""What a call may use: a memory budget, devices and threads, and how it shows progress."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, Self, TypeVar

import jax
from threadpoolctl import ThreadpoolController

from screening.errors import InputError

T = TypeVar("T")
U = TypeVar("U")
Device = Any

CPU_MEMORY_PER_CORE = 128 * 2**20
SHARE_OF_FREE_DEVICE_MEMORY = 0.25

_worker = threading.local()
_limit_lock = threading.Lock()
_limits: list[Any] = []


@dataclass(frozen=True)
class Resources:
    memory: int
    devices: tuple[Device, ...]
    progress: bool

    @classmethod
    def of(cls, memory: float | None, devices: Sequence[Device] | None, progress: bool) -> Self:
        """Check a caller's settings and fill in the defaults."""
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
        if memory is None:
            memory = _default_memory(devices[0])
        if not isinstance(memory, Real) or not 1 <= memory < float("inf"):
            raise InputError(
                f"memory is {memory!r}; pass a positive number of bytes, such as 2**30"
            )
        return cls(int(memory), tuple(devices), progress)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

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


def default_device() -> Device:
    """The device that JAX would use, which honours `jax.default_device`."""
    chosen = jax.default_device.value  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _default_memory(device: Device) -> int:
    stats = device.memory_stats()
    if not stats:
        return CPU_MEMORY_PER_CORE * cores()
    return int(SHARE_OF_FREE_DEVICE_MEMORY * (stats["bytes_limit"] - stats["bytes_in_use"]))


@cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "screening", lambda: setattr(_worker, "busy", True))


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Map over a thread for each core, because XLA runs a loop on one. The first error ends it."""

    def run(item: T) -> U:
        with jax.enable_x64(True):  # the setting is per thread
            return work(item)

    items = list(items)
    if len(items) == 1 or hasattr(_worker, "busy"):
        return [run(item) for item in items]
    futures = [_pool().submit(run, item) for item in items]
    try:
        return [future.result() for future in futures]
    except BaseException as error:
        running = [future for future in futures if not future.cancel()]
        wait([] if isinstance(error, KeyboardInterrupt) else running)
        raise


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX borrows its LAPACK, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """While each core has work of its own, BLAS's threads only get in its way.

    The limit is the whole process's, so the last of any concurrent calls to leave lifts it.
    """
    with _limit_lock:
        _limits.append(None if _limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _limit_lock:
            if first := _limits.pop():
                first.restore_original_limits()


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
