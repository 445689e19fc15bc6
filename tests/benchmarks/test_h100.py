"""The parts of `python -m benchmarks h100` that need no CUDA compiler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.h100.calls import Call, Sizes, uncalled
from benchmarks.h100.capture import captured
from benchmarks.h100.structure import Array, Program
from screening._runtime.compiling import compiled, fetched


def looping(X, v):
    def add_quarter(i, total):
        return total + jnp.sin(lax.dynamic_slice_in_dim(X, 16 * i, 16, axis=1))

    total = lax.fori_loop(0, 4, add_quarter, jnp.zeros((8, 16)))
    v = lax.while_loop(lambda v: v[0] < 9, jnp.exp, v)
    return total, jnp.sort(v), lax.cond(v[1] > 0, lambda: jnp.cos(X), lambda: jnp.ones((8, 64)))


def test_a_program_is_read_for_its_loops_branches_and_sorts():
    text = jax.jit(looping).lower(np.ones((8, 64), "f"), np.ones(33, "f")).compile().as_text()
    program = Program(text, Array("f32", 8 * 64))
    least, most = program.structure(min), program.structure(max)
    assert (least.reads, most.reads) == (1, 2)
    assert most.sorts == (33,)
    assert len(most.open_loops) == 1 and most.open_loops[0] >= 2
    assert most.kernels >= 4 + most.open_loops[0] + 2


def column_norms(X):
    return jnp.linalg.norm(X, axis=0)[:7]


def checked_norms(X, y):
    assert (fetched(compiled(column_norms)(X)) > 0).all()


def refusing(X, y):
    checked_norms(X, y)
    assert len(X) < 10


@pytest.mark.parametrize(("run", "shape"), [(checked_norms, (1000, 10**6)), (refusing, (4, 9))])
def test_a_call_is_captured_at_full_size_if_it_accepts_the_rehearsed_results(run, shape):
    sizes = Sizes((1000, 10**6), (4, 9))
    found = captured(Call("norms", "", sizes, run), sizes.full, in_earnest=False)
    (launch,) = found.traffic.programs
    assert found.shape == launch.program.in_avals[0].shape == shape
    assert (found.traffic.waits, found.traffic.to_host, found.traffic.to_device) == (1, 28, 0)


def test_a_function_of_x_and_y_needs_no_entry():
    assert "spls" not in uncalled() and "open_design" in uncalled()
