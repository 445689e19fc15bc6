"""One of the two processes of `test_hosts`. It saves what each call gave, and then the second dies."""

import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import screening
from screening._runtime.hosts import Hosts
from tests import tour

STACKED = ("screen", "lasso", "mave")


class Watched:
    """A store that notes the columns that are read."""

    def __init__(self, X):
        self.X, self.shape, self.dtype, self.chunks = X, X.shape, X.dtype, (len(X), 1000)
        self.seen = np.zeros(X.shape[1], bool)

    def __getitem__(self, box):
        self.seen[box[1]] = True
        return self.X[box]


def study(**options):
    def model(key):
        return (jax.random.uniform(key, (3,)),)  # its bits do not depend on how it is compiled

    return screening.simulate(model, lambda z: {"z": z}, replicates=50, **options).values["z"]


def interactions(**options):
    X, y = tour.wide()
    X[3, 2] = np.nan
    return screening.scores(screening.interactions(X[:, :9]), y, missing="allow", **options)


def fails_in_the_second(index):
    class LocalError(OSError):
        """No pickle could hold it."""

    if index:
        raise LocalError("the disk is gone")


def seen_from_another_thread(hosts):
    with ThreadPoolExecutor(1) as pool:
        return hosts.apart, pool.submit(lambda: hosts.apart).result()


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except Exception as error:
        return type(error).__name__, str(error)


def main(index, address, folder):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)  # nearly all the time is compiling
    jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
    (X, y), devices = tour.wide(), jax.devices()
    store, own = Watched(X), np.split(X, 2, axis=1)[index]
    # What the hosts exchange is the same with one device each, and that compiles half as much.
    one_each = devices[::2]
    found = {
        name: call(store, y, devices=devices if name in ("screen", "lasso") else one_each)
        for name, call in tour.WIDE.items()
        if name != "ridge"
    }
    with jax.enable_x64(True):
        columns = NamedSharding(Mesh(devices, ("d",)), PartitionSpec(None, "d"))
        whole = jax.make_array_from_process_local_data(columns, own)
    found |= {("sharded", name): tour.WIDE[name](whole, y) for name in ("screen", "lasso", "ridge")}
    found["prepared"] = tour.WIDE["screen"](screening.prepare(store, devices=devices), y)
    found |= {
        ("stack", name): tour.ANY_SHAPE[name](*tour.stack(), devices=one_each) for name in STACKED
    }
    store = Watched(X)  # afresh, since a prediction reads all that it needs
    for fit in (screening.screen, partial(screening.sis, max_rounds=2), screening.ridge_path):
        fit(store, y, devices=one_each)
    screening.lasso_path(store, y, ratios=tour.RATIOS, tol=1e-10, devices=devices)
    found["seen"], found["study"] = store.seen.copy(), study(devices=devices)
    found["another y"] = outcome(screening.screen, X, y + index, devices=devices)
    found["another k"] = outcome(screening.screen, X, y, 3 + index, devices=devices)
    found["another X"] = outcome(screening.screen, own, y, devices=devices)
    found["another store"] = outcome(screening.prepare, Watched(own), devices=devices)
    found["interactions"] = interactions(devices=one_each)
    hosts = Hosts(2, index)
    found["local error"] = outcome(hosts.each, lambda: fails_in_the_second(index))
    found["not data"] = outcome(hosts.each, lambda: index and threading.Lock())
    found["apart"] = hosts.each(lambda: seen_from_another_thread(hosts))
    X[3, 23_456] = np.nan
    found["gap"] = outcome(screening.screen, X, y, devices=devices)
    found["filled"] = screening.scores(X, y, missing="allow", devices=one_each)
    Path(folder, str(index)).write_bytes(pickle.dumps(found))
    if index:
        Watched.__getitem__ = lambda *_: os._exit(1)
    Path(folder, "lost").write_bytes(
        pickle.dumps(outcome(screening.screen, store, y, devices=devices))
    )
    os._exit(0)  # JAX would wait for the other process's heartbeat to time out


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
