"""A peer's loop over many problems, on every core. adelie's environment imports this too."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

# Forked workers inherit the work, so nothing large is pickled on the way in.
_work: list[Callable[[int], Any]] = []


def _run(problem: int) -> Any:
    return _work[0](problem)


def on_all_cores(work: Callable[[int], Any], count: int) -> list[Any]:
    if count == 1:
        return [work(0)]
    _work[:], cores = [work], os.cpu_count() or 1
    with (
        threadpool_limits(1),
        ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool,
    ):
        return list(pool.map(_run, range(count), chunksize=max(count // (4 * cores), 1)))
