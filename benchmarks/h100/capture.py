"""Finds the programs that a call launches at full size, by a GPU's route, on a CPU.

A CPU would take minutes over each call. So the call is first *rehearsed* on a small X. It is then
made on a full-sized X that takes no memory, and each launch is answered with what the same program
gave in the rehearsal. The host's code runs as it would, but the device does no work. A program that
the rehearsal did not launch is run if it is small, and otherwise answered with zeros.
"""

import math
import mmap
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple
from unittest.mock import patch

import jax
import numpy as np
from jax import device_put  # bound now, so that the answers do not count as the call's traffic

from benchmarks.h100.calls import Call, Shape
from benchmarks.h100.target import USABLE_MEMORY
from benchmarks.traffic import Launch, Runner, Traffic, watching
from screening._cli.benchmark.scaling import random_design
from screening._runtime import placement
from screening._runtime.memory import check_fits

# A larger result stays on the device in any sane call, so it is answered with zeros.
MOST_ANSWERED_BYTES = 2**28
# A host that launches this many times more than it did in the rehearsal is lost.
MOST_REPEATS = 200
MOST_RUN_VALUES = 2**21

Answers = dict[str, list[list[jax.Array]]]


class Captured(NamedTuple):
    traffic: Traffic
    shape: Shape  # of X
    memory: int  # the call's default
    origin: str  # of the results that the host saw


def captured(call: Call, shape: Shape, in_earnest: bool) -> Captured:
    """The call's traffic if X has this shape, or else, if that cannot be had, on a small X."""
    free = USABLE_MEMORY - 4 * math.prod(shape)
    with (
        patch.object(placement, "HOST_PLATFORMS", set()),
        patch.object(placement, "free_memory", lambda device: free),
        warnings.catch_warnings(action="ignore"),
    ):
        memory = placement.Placement.default().default_memory()
        if in_earnest:
            check_fits(12 * math.prod(shape), "running this call", "leave out --run")
            return Captured(_watched(call, *_drawn(shape)), shape, memory, "computed")
        rehearsal, answers = _rehearsed(call)
        try:
            traffic = _replayed(call, shape, answers)
        except Exception as error:  # Answers that are not this X's can upset the host in any way.
            origin = f"refused at full size ({error!r}), so **this X is small**; try --run"
            return Captured(rehearsal, call.sizes.small, memory, origin)
        return Captured(traffic, shape, memory, "those of a small rehearsal")


def _rehearsed(call: Call) -> tuple[Traffic, Answers]:
    answers: Answers = defaultdict(list)

    def rehearse(launch: Launch, _: Sequence, run: Callable[[], list]) -> list[jax.Array]:
        results = run()
        answers[launch.name].append(results)
        return results

    return _watched(call, *_drawn(call.sizes.small), rehearse), answers


def _replayed(call: Call, shape: Shape, answers: Answers) -> Traffic:
    counts: Counter[str] = Counter()
    most = MOST_REPEATS * sum(map(len, answers.values()))

    def answer(launch: Launch, _: Sequence, run: Callable[[], list]) -> list[jax.Array]:
        counts[launch.name] += 1
        if counts.total() > most:
            raise RuntimeError("the call does not end")
        assert launch.program
        wanted = launch.program.out_avals
        if alike := [a for a in answers.get(launch.name, ()) if _kinds(a) == _kinds(wanted)]:
            known = alike[min(counts[launch.name], len(alike)) - 1]
            return [_enlarged(small, full.shape) for small, full in zip(known, wanted, strict=True)]
        if sum(array.size for array in (*launch.program.in_avals, *wanted)) <= MOST_RUN_VALUES:
            return run()
        return [_hollow(full.shape, full.dtype) for full in wanted]

    y = np.random.default_rng(0).standard_normal(shape[:-1])
    return _watched(call, _hollow(shape, np.dtype(np.float32)), y, answer)


def _watched(call: Call, X: jax.Array, y: np.ndarray, *runner: Runner) -> Traffic:
    with watching(*runner) as traffic:
        call.run(X, y)
    return traffic


def _drawn(shape: Shape) -> tuple[jax.Array, np.ndarray]:
    X = random_design(shape)
    y = 2.0 * X[..., 0] + X[..., 1] + 0.5 * X[..., 1] ** 2 + 0.5 * random_design(shape[:-1], 1)
    return device_put(X), y.astype(float)


def _kinds(arrays: Sequence) -> list[tuple[np.dtype, int]]:
    return [(array.dtype, array.ndim) for array in arrays]


def _hollow(shape: Shape, dtype: np.dtype) -> jax.Array:
    """Zeros, in pages that cannot be written, and for which the system therefore sets nothing aside."""
    size = max(math.prod(shape) * dtype.itemsize, 1)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    with jax.enable_x64(True):
        return device_put(np.ndarray(shape, dtype, pages), may_alias=True)


def _enlarged(small: jax.Array, shape: Shape) -> jax.Array:
    """Repeated along each axis, or cut."""
    if small.shape == shape:
        return device_put(small, may_alias=False)
    if math.prod(shape) * small.dtype.itemsize > MOST_ANSWERED_BYTES:
        return _hollow(shape, small.dtype)
    places = (np.arange(size) % old for size, old in zip(shape, small.shape, strict=True))
    with jax.enable_x64(True):
        values = np.asarray(memoryview(small))  # type: ignore[arg-type]  # unseen by the count
        return device_put(values[np.ix_(*places)])
