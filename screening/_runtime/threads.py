"""A thread for each core, because XLA runs a loop on one, and the state that those threads need."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from itertools import islice
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from screening._runtime.quotas import cpu_quota
from screening._runtime.shards import Device

T = TypeVar("T")
U = TypeVar("U")

# Enough to keep every core busy, while a pass of millions of blocks still starts at once.
MOST_QUEUED = 4096

_thread = threading.local()
_limit_lock = threading.Lock()


@cache
def cores() -> int:
    """Those that the process may run on, or fewer if a container's quota says so."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cpu_quota()))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "screening", lambda: setattr(_thread, "serial", True))


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _first_to_compute() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """Call before using JAX, which in a forked child would wait for its parent's threads for ever."""
    if _first_to_compute() != os.getpid():
        raise RuntimeError(
            "this process was forked after its parent had used screening, and JAX cannot run after "
            'a fork; start workers with spawn, as in multiprocessing.get_context("spawn")'
        )


def default_device() -> Device:
    """The device that JAX would use, which honours `jax.default_device`."""
    check_not_forked()
    chosen = jax.default_device.value  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


@contextmanager
def kernel_settings() -> Iterator[None]:
    """JAX's settings as the kernels need them, whatever the caller's are. They hold in this thread only."""
    if getattr(_thread, "settled", False):
        yield
        return
    with (
        _flagged("settled", True),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
        # The kernels mark a doubtful value with a NaN, and an absent bound with an infinity.
        jax.debug_nans(False),
        jax.debug_infs(False),
        nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),
    ):
        yield


def serially(serial: bool = True) -> AbstractContextManager[None]:
    """Whether this thread's `in_parallel` does its items itself, in order."""
    return _flagged("serial", serial)


@contextmanager
def _flagged(name: str, value: bool) -> Iterator[None]:
    before = getattr(_thread, name, False)
    setattr(_thread, name, value)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def workers() -> int:
    """How many items this thread's `in_parallel` does at a time."""
    return 1 if getattr(_thread, "serial", False) else cores()


def in_parallel(
    work: Callable[[T], U], items: Iterable[T], after_each: Callable[[], object] = lambda: None
) -> list[U]:
    """Map over the threads, under `kernel_settings`. The first error ends it.

    The work sees the caller's context variables and default device. `after_each` is called in the
    caller's thread, as each result arrives.
    """
    device = jax.default_device.value  # type: ignore[attr-defined]
    results: list[U] = []

    def run(item: T) -> U:
        with kernel_settings(), jax.default_device(device):
            return work(item)

    items = items if isinstance(items, Sequence) else list(items)
    if len(items) == 1 or workers() == 1:
        for item in items:
            results.append(run(item))
            after_each()
        return results
    unqueued = iter(items)
    queued: deque[Future[U]] = deque()
    try:
        for _ in range(len(items)):
            for item in islice(unqueued, MOST_QUEUED - len(queued)):
                queued.append(_pool().submit(copy_context().run, run, item))
            results.append(queued[0].result())
            queued.popleft()
            after_each()
    except BaseException as error:
        running = [future for future in queued if not future.cancel()]
        wait([] if isinstance(error, KeyboardInterrupt) else running)
        raise
    return results


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX borrows its LAPACK, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """While each core has work of its own, BLAS's threads only get in its way.

    The limit is the whole process's, and threadpoolctl lets only the thread that set it lift it. So a
    call that finds it set leaves it alone, and the call that set it lifts it.
    """
    limit = ExitStack()
    try:
        with _limit_lock:
            if any((library.num_threads or 1) > 1 for library in _blas().lib_controllers):
                limit.enter_context(_blas().limit(limits=1))
        yield
    finally:
        with _limit_lock:
            limit.close()
