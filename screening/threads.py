"""A thread for each core, because XLA runs a loop on one."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_thread = threading.local()
_limit_lock = threading.Lock()
_limits: list[Any] = []


@cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "screening", lambda: setattr(_thread, "serial", True))


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def own_settings() -> Iterator[None]:
    """JAX's settings as the kernels need them, whatever the caller's are. They hold in this thread only."""
    if getattr(_thread, "settled", False):
        yield
        return
    with (
        _flagged("settled", True),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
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


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Map over the threads, under `own_settings`. The first error ends it."""

    def run(item: T) -> U:
        with own_settings():
            return work(item)

    items = list(items)
    if len(items) == 1 or getattr(_thread, "serial", False):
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
