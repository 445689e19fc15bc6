"""What a device can do at best, and how much it can hold."""

import statistics
import time
from collections.abc import Callable, Sequence
from datetime import date

import jax
import numpy as np

import screening
from screening._cli.benchmark.record import Limits, Record
from screening._runtime.hardware import hardware, software
from screening._runtime.memory import machine_memory
from screening._runtime.placement import Placement
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings
from screening_kernels.linalg.products import matmul

# This is far beyond a processor's caches and gives every core work, so more would only take longer.
QUICK_CPU_BYTES = 2**30


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The median of up to 15 calls."""
    times = [seconds(work)]
    while len(times) < 15 and sum(times) < budget:
        times.append(seconds(work))
    return statistics.median(times)


def new_record(devices: Sequence[Device], quick: bool, room: float | None = None) -> Record:
    """With no rows yet. The first of the devices must be JAX's default. X may take `room` bytes."""
    versions = {"screening": screening.__version__} | software(devices)
    limits = _measured(devices, quick, room)
    return Record(date.today().isoformat(), hardware(devices), versions, limits)


def _measured(devices: Sequence[Device], quick: bool, room: float | None) -> Limits:
    """Time a read and a matrix product. A CPU uses BLAS, which is faster than XLA at both."""
    placement = Placement(tuple(devices))
    in_numpy = placement.shares_memory
    count = 1 if in_numpy else len(devices)
    # X is drawn and checked on the host, so it must fit there too.
    most = min(0.4 * machine_memory(), 0.7 * count * (placement.free_memory() or np.inf))
    if room is None and quick and in_numpy:
        room = QUICK_CPU_BYTES
    room = min(room or most, most)
    xp = np if in_numpy else jax.numpy
    columns = int(max(min(room / count, 2**31), 2**23)) // 400
    side = (1024 if quick else 2048) if in_numpy else 8192
    with kernel_settings():
        X = xp.ones((100, columns), "f4")
        y = xp.ones(100, "f4")
        A = xp.ones((side, side))
        read = (lambda: matmul(y, X)) if in_numpy else X.sum
        reading, multiplying = (
            min(seconds(lambda: jax.block_until_ready(work())) for _ in range(6))  # noqa: B023
            for work in (read, lambda: matmul(A, A))
        )
    bandwidth = count * X.nbytes / reading
    return Limits(placement.name, in_numpy, bandwidth, count * 2 * side**3 / multiplying, room)
