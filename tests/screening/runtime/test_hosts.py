"""Two real processes on loopback, each with two devices."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import screening
from tests import tour
from tests.screening.runtime import host

ROOT = Path(__file__).parents[3]


def run(folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "kernels")))}
    commands = ([sys.executable, host.__file__, str(i), address, folder] for i in range(2))
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [process.wait(400) for process in processes] == [0, 1]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / name).read_bytes()) for name in ("0", "1", "lost")]


def test_two_processes(tmp_path):
    *both, lost = run(tmp_path)
    (X, y), half = tour.wide(), tour.COLUMNS // 2
    expected = {name: tour.expected(tour.wide, name) for name in tour.WIDE}
    expected |= {("sharded", name): expected[name] for name in ("screen", "lasso", "ridge")}
    expected |= {("stack", name): tour.expected(tour.stack, name) for name in host.STACKED}
    expected["prepared"] = expected["screen"]
    del expected["ridge"]
    X[3, 23_456] = np.nan
    for index, found in enumerate(both):
        for name, arrays in expected.items():
            tour.assert_same(found[name], arrays)
        # Every process reads the first chunk, by which they tell that they have the same X.
        own = np.union1d(np.arange(1000), index * half + np.arange(half))
        assert_array_equal(np.flatnonzero(found["seen"]), own)
        assert_allclose(found["interactions"], host.interactions(), atol=1e-9)
        assert found["apart"] == [(True, False)] * 2
        assert_array_equal(found["study"], host.study(devices=jax.devices("cpu")[:1]))
        assert_allclose(found["filled"], screening.scores(X, y, missing="allow"), atol=1e-9)
        for name, kind, words in [
            ("another y", "InputError", "same call"),
            ("another k", "InputError", "same call"),
            ("another X", "InputError", "X is not the same"),
            ("another store", "InputError", "X is not the same"),
            ("gap", "NotFiniteError", "column 23456"),
            ("local error", ["OSError", "LocalError"][index], "the disk is gone"),
            ("not data", "TypeError", "only arrays"),
        ]:
            assert found[name][0] == kind, name
            assert words in found[name][1]
    assert lost[0] == "ConnectionError"
