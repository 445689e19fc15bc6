"""What a device can do at best, and how much it can hold."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from screening._runtime.memory import machine_memory
from screening._runtime.placement import Placement
from screening._runtime.threads import kernel_settings
from screening_kernels.linalg.products import matmul


class Limits(NamedTuple):
    device: str
    in_numpy: bool
    bandwidth: float  # bytes a second, in reading an array once
    flops: float  # a second, in a float64 matrix product
    room: float  # bytes for X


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


def measure_limits(quick: bool = False) -> Limits:
    """Time a read and a matrix product. A CPU uses BLAS, which is faster than XLA at both."""
    placement = Placement.default()
    in_numpy = placement.shares_memory
    room = min(0.4 * machine_memory(), 0.7 * (placement.free_memory() or np.inf))
    xp = np if in_numpy else jax.numpy
    columns = int(min(room / 4, 2**23 if quick else 2**31)) // 400
    side = 256 if quick else 2048 if in_numpy else 8192
    with kernel_settings():
        X = xp.ones((100, columns), "f4")
        y = xp.ones(100, "f4")
        A = xp.ones((side, side))
        read = (lambda: matmul(y, X)) if in_numpy else X.sum
        best = [
            min(seconds(lambda: jax.block_until_ready(work())) for _ in range(6))  # noqa: B023
            for work in (read, lambda: matmul(A, A))
        ]
    return Limits(placement.name, in_numpy, X.nbytes / best[0], 2 * side**3 / best[1], room)
