"""What the package finds in its process, and what it leaves there."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import screening
from screening._runtime import memory, placement, quotas, resources, threads
from tests import tour

DEVICES = jax.devices("cpu")
SETTINGS = {
    "mesh": lambda: jax.set_mesh(jax.make_mesh((2,), ("own",), devices=DEVICES[2:])),
    "rank promotion": lambda: jax.numpy_rank_promotion("raise"),
    "dtype promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "transfer guard": lambda: jax.transfer_guard("disallow_explicit"),
    "x64": lambda: jax.enable_x64(True),
    "no jit": jax.disable_jit,
    "debug NaNs": lambda: jax.debug_nans(True),
    "debug infinities": lambda: jax.debug_infs(True),
}


@pytest.mark.parametrize("name", ["screen", "sirs", "ridge", "lasso"])
def test_a_callers_jax_settings_change_nothing(name):
    X, y = tour.stack()
    call = tour.ANY_SHAPE[name]
    expected = call(X, y)
    for setting in SETTINGS.values():
        with setting():
            for devices in (None, DEVICES):
                tour.assert_same(call(X, y, devices=devices), expected)


def test_a_callers_jax_settings_change_no_study():
    def best():
        model = screening.models.gillard_zhigljavsky(beta=2.0)
        study = screening.simulate(
            model, lambda X, y: {"best": screening.screen(X, y, 1).indices}, replicates=3
        )
        return study.values["best"].tolist()

    expected = best()
    for name in SETTINGS.keys() - {"x64"}:  # which rightly changes the draws
        with SETTINGS[name]():
            assert best() == expected, name


def test_threads_see_the_callers_default_device_and_context():
    variable = ContextVar("variable")
    variable.set("the caller's")
    with jax.default_device(DEVICES[2]):
        seen = threads.in_parallel(lambda _: (placement.default_device(), variable.get()), range(4))
    assert set(seen) == {(DEVICES[2], "the caller's")}


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def set_blas_threads(count):
    """From a thread that ends, and so does not keep the right to set it."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, count, "blas").result()


def test_the_limit_on_blas_is_lifted_when_the_first_thread_to_set_it_is_not_the_last_to_leave(
    request,
):
    with threads.one_blas_thread():  # this loads every BLAS
        pass
    request.addfinalizer(partial(set_blas_threads, max(blas_threads(), default=1)))
    set_blas_threads(2)
    before = blas_threads()
    if before <= {1}:
        pytest.skip("BLAS has one thread in any case")
    limits = [threads.one_blas_thread(), threads.one_blas_thread()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for pool, limit in zip((first, second), limits, strict=True):
            pool.submit(limit.__enter__).result()
            assert pool.submit(blas_threads).result() == {1}
        for pool, limit in zip((first, second), limits, strict=True):
            pool.submit(limit.__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1):  # neither thread has kept the right to set it
            assert blas_threads() == {1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn():
    data = tour.stack()
    screening.screen(*data)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(RuntimeError, match="spawn"),
    ):
        pool.apply_async(screening.screen, data).get(60)


GROUPS = {
    "version 2, limited above the process's group": {
        "self": "0::/job/step\n",
        "job/cpu.max": "50000 100000\n",
        "job/memory.max": "268435456\n",
        "job/step/cpu.max": "max 100000\n",
        "job/step/memory.max": "max\n",
    },
    "version 1, with the group mounted as the root": {
        "self": "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n3:cpuset:/\n0::/\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": "268435456\n",
    },
}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(quotas, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(quotas, "MOUNT", tmp_path)
    for module in (placement, memory):
        monkeypatch.setattr(module, "machine_memory", memory.machine_memory.__wrapped__)
    return write


@pytest.mark.parametrize("files", GROUPS.values(), ids=GROUPS)
def test_a_containers_quotas_bound_the_cores_and_the_memory(cgroups, files):
    cgroups(files)
    assert threads.cores.__wrapped__() == 1
    assert resources.Resources.of(None, DEVICES[:1], False).memory.total == 2**26
    with pytest.raises(screening.InputError, match=r"has 0\.3 GB"):
        screening.scores(np.broadcast_to(np.arange(4.0)[:, None], (4, 10**8)), np.arange(4))


def test_without_a_quota_there_is_no_bound(cgroups):
    assert quotas.cpu_quota() == quotas.memory_quota() == np.inf
    cgroups({"self": "1:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"})
    assert quotas.cpu_quota() == np.inf


@pytest.mark.parametrize(
    ("stats", "free"),
    [
        ({"bytes_limit": 0, "bytes_in_use": 512}, None),
        ({"bytes_in_use": 512}, None),
        ({"bytes_limit": 512, "bytes_in_use": 512}, 0),
        ({"bytes_limit": 2**30, "bytes_in_use": 2**29}, 2**29),
    ],
)
def test_any_allocator_gives_a_usable_budget(stats, free):
    device = SimpleNamespace(memory_stats=lambda: stats)
    assert placement.free_memory(device) == free
    assert placement._default_memory(device) >= 2**24
