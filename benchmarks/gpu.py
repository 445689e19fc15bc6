"""The targets for an H100. Without a GPU only `--quick` runs them, to try the harness."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import screening
from benchmarks import pytorch, scaling, screens
from benchmarks.harness import OURS, Case, Contender, Skip
from benchmarks.machine import Machine
from benchmarks.screens import Call, Problem
from screening._cli.benchmark.jobs import JOBS


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    if not (machine.has_gpu or quick):
        return
    shrink, torch = 1000 if quick else 1, pytorch.BASELINES
    m, case = 10**6 // shrink, partial(scaling.case, "gpu", machine=machine)
    widest = (
        10 * m
        if quick
        else min(10 * m, int(0.7 * min(machine.device_memory, machine.memory)) // 4000)
    )
    for columns in (max(m // 10, 1000), m):
        shape = 1, 1000, columns
        yield case(JOBS["screen"], shape, peers=[torch["screen"], READ], targets={pytorch.NAME: 1})
    targets = {READ.name: 0.85, pytorch.NAME: 2}
    yield case(JOBS["screen"], (1, 1000, widest), peers=[torch["screen"], READ], targets=targets)
    yield case(JOBS["lasso"], (1, 1000, m), peers=[], most_seconds=0.15)
    count = 2**16 // shrink
    yield case(
        JOBS["lasso"], (count, 20, 1000), peers=[torch["lasso"]], most_seconds=count / 300_000
    )
    yield case(JOBS["mave"], (count // 16, 200, 10), peers=[], most_seconds=count // 16 / 5000)
    yield Case(
        f"gpu: screen, 1,000 x {m:,}, 1,024 responses, top 100 each",
        partial(Problem.drawn, 1000, max(m, 1024), 100, 1024),
        [
            Contender(OURS, _resident),
            Contender(pytorch.NAME, lambda p: pytorch.top_k(p.X[None], p.Y[None], p.k)),
        ],
        Problem.check,
        targets={pytorch.NAME: 2},
        one_at_a_time=True,
    )
    yield Case(
        f"gpu: screen, 1,000 x {m:,} from host memory",
        partial(Problem.drawn, 1000, m, 1000),
        [screens.SCREEN, screens.SKLEARN, TRANSFER],
        Problem.check,
        {"GB": 4e3 * m / 1e9},
        {TRANSFER.name: 0.7},
        one_at_a_time=True,
    )


def _resident(problem: Problem) -> Call:
    import jax

    X, screen = jax.device_put(problem.X).block_until_ready(), screening.screen
    return lambda: screen(X, problem.Y, problem.k).indices


def _read(data: tuple[Any, Any]) -> Call:
    import jax

    X, total = jax.device_put(data[0]), jax.jit(jax.numpy.sum)
    return lambda: total(X).block_until_ready()


def _transfer(problem: Problem) -> Call:
    """The bus's own rate: from pinned memory, which a user's array is not in."""
    import jax

    if jax.default_backend() == "cpu":
        raise Skip("there is no GPU")
    gpu = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    pinned = jax.device_put(problem.X, gpu.with_memory_kind("pinned_host"))
    return lambda: jax.device_put(pinned, gpu.with_memory_kind("device")).block_until_ready()


READ = Contender("one read", _read, floor=True)
TRANSFER = Contender("pinned transfer", _transfer, floor=True)
