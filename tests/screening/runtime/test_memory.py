import tracemalloc

import jax
import numpy as np
import pytest

from screening import open_design, screen
from screening._runtime.buffers import share


@pytest.mark.parametrize("offset", [0, 1, 15])
def test_a_cpu_reads_any_array_or_memory_map_in_place(tmp_path, offset):
    np.save(tmp_path / "X.npy", np.ones((50, 50), np.float32))
    for array in (np.ones(2500, np.float32), open_design(tmp_path / "X.npy").source.array):
        array = array.reshape(-1)[offset:]
        data, lead = share(array, jax.devices("cpu")[0])
        assert data.unsafe_buffer_pointer() + 4 * lead == array.ctypes.data


@pytest.mark.parametrize("rule", [{"k": 5}, {"fdr": 0.2}], ids=["k", "fdr"])
def test_the_table_of_many_responses_is_never_held(rng, rule):
    X, Y = rng.standard_normal((12, 12_000), np.float32), rng.standard_normal((12, 1500))
    budget = 2**24  # the table would take 72 MB
    screen(X, Y, **rule, memory=budget)
    tracemalloc.start()
    screen(X, Y, **rule, memory=budget)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget
