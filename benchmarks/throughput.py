"""Screening throughput as m grows from a thousand to ten million."""

from collections.abc import Iterator
from functools import partial

from benchmarks import resident, screens
from benchmarks.harness import Case
from benchmarks.machine import Machine
from benchmarks.screens import Problem

K = 100


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    n = 1000 if machine.has_gpu else 100
    # A peer on the host makes a centred copy; on a GPU only ours and the read hold X twice, briefly.
    room = 0.8 * machine.device_memory if machine.has_gpu else machine.memory / 3
    for m in (10**power for power in range(3, 5 if quick else 8)):
        if 4 * n * m > room:
            continue
        work = {"million columns": m / 1e6, "GB": 4 * n * m / 1e9}
        if machine.has_gpu:
            yield Case(
                f"throughput: {n:,} x {m:,} on the GPU, top {K}",
                partial(Problem.drawn, n, m, K, copies=max(m // 10**6, 1)),
                [resident.SCREEN, resident.TORCH, resident.READ],
                Problem.check,
                work,
                {"one read": 0.8, "PyTorch": 2} if m == 10**7 else {},
                one_at_a_time=True,
            )
        else:
            yield Case(
                f"throughput: {n:,} x {m:,}, top {K}",
                partial(Problem.drawn, n, m, K),
                [screens.SCREEN, screens.SKLEARN, screens.NUMPY, screens.READ],
                Problem.check,
                work,
            )
